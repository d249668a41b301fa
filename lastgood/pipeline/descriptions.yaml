# What each setting of a pipeline file means, by the class of its section. `lastgood schema` prints them,
# and `make reference` writes them into docs/pipeline-file.md.

# What holds of the file as a whole, by heading.
File:
  Name and contents: |
    `HOME/pipelines/NAME.yaml` describes one pipeline. NAME has up to 48 letters, digits, `-` and `_`. It is also the name
    of the MLflow experiment and the registered model, and the prefix of the DAGs. `source.path`, `source.time` and
    `model.target` are enough.

    A pipeline predicts rows, each from its own features, when it has no `source.time`, when its `task` is `classification`,
    or when its recipe is `tabular`. Every other pipeline is a forecast. A version keeps the settings that it was trained
    with, so a change to how it learns takes effect with the next retrain.
  Variables: |
    Any text may hold `${NAME}`, or `${NAME:-default}` for when NAME is unset or empty. Within `[ ]` or `{ }` it needs quotes.
    A value that is only `${NAME:-}` is left out when NAME is unset, and `$${` is a plain `${`. A channel, the heartbeat, a
    database address and an output's path need their variables only when they are used.

    Keep passwords and tokens in the environment. Lastgood masks them as `***` in what it prints, logs and sends, but never
    in exported data. `model` and `checks` refuse a variable that looks like a secret, since they are stored and shown.
    `source.path`, a join's `path` and `source.lookups` refuse a URL other than `s3://bucket/prefix`. A database goes under
    `source.url`.
  Spelling and limits: |
    Only `true`, `false`, `null` and plain numbers are anything but text, so `6:30`, `0012` and `no` need no quotes.
    Durations are written `36h`, `14d`, `13w`, `18mo` and `4q`.

    A mistake names the file, the line, the key and any valid choice that is near, and exits 2. In Airflow it shows as an import
    error, and the other pipelines keep running. A file may have 1 MB, 20 levels and 100,000 values, and may extend 20 files.

Document:
  extends: A file, or a list of files, whose settings are merged under this one's. Paths start from this file's folder.
  source: Where the rows are, and how to read them. See docs/sources.md.
  checks: What a delivery must satisfy before it is published. See docs/sources.md#checks.
  model: What to predict, and how. Without it, the pipeline only ingests. See docs/forecasts.md and docs/rows.md.
  gate: What a version must pass, and who approves it. `false` skips the checks of quality. See docs/gate.md.
  alerts: The limit on errors, the channels, the heartbeat, and what to do on an incident. See docs/alerts.md.
  overrides: A file or table of people's corrections to forecasts, which make the column `final`. See docs/overrides.md.
  outputs: The files and tables that predictions are written to. See docs/outputs.md.
  environments: By name, the settings that are merged over the file when LASTGOOD_ENV names that environment. See docs/environments.md.

Source:
  path: A file, a folder, a glob or s3://bucket/prefix. Paths start from the home. It may be a Delta table's folder.
  url: A database's address, in place of `path`. Keep its password in a variable, as in "${WAREHOUSE_URL}".
  table: The table or view to read from `url`.
  query: A SELECT to run on `url`, in place of `table`. With the parameter `:since`, daily runs fetch only recent rows.
  time: The column that holds each row's time, or several, such as a date and an hour, which are joined by a space.
  time_format: A strptime format, for times that could be read in two ways, such as '%d/%m/%Y', or `excel` for serial numbers. By default it is found from the data.
  time_marks: Whether a time names the start of its step or its end, or the last column of `time` numbers the day's periods. The default is `start`.
  utc_offset: The fixed offset of times that carry none, such as "+00:00", if they are not on the clock of `timezone`.
  timezone: Where days begin, and the clock of times that carry no offset, such as Europe/Berlin.
  frequency: The step between rows, such as 15min, 1h, 1d, 1w, 1mo or 1q. By default it is found from the data.
  delay: How much later than usual a period's targets or labels arrive, such as 2d.
  series: The column or columns that tell series apart.
  key: The columns that identify a row or, with `aggregate`, an event. The default is the series and the time. They are text unless they are features.
  layout: With `wide`, the headers of a file are its series or its times.
  aggregate: Turns a log of events into series. For each column that it makes, how the events of a step are combined.
  strategy: How the files of a log add up. With `append` each holds new events, and with `replace` all of the periods and series that it covers.
  trimmed: What becomes of the earliest events of a log when their file or table loses them. With `keep` they still count, and with `drop` they go.
  absent: What a time with no row means, within a series' life. It is either `zero` or `unknown`.
  label_due: The column that says when each row's label is final. `delay` is added to it.
  default_label: What a row with no label is, once its label is due.
  changed_features: Whether a timed row that comes again with other features takes them, for all columns or by column.
  duplicates: What becomes of two different rows with one key in a delivery. It is halted, or the first or the last counts.
  ready_by: The time of day by which the last day's data has arrived. The daily run starts then.
  schedule: A cron schedule on which to ingest, apart from the daily run, in a DAG named NAME_ingest.
  types: By column, its type, where the cells leave that open, as with codes that look like numbers.
  spellings: Whether categories that differ only in case or spacing are merged, or kept apart.
  decimal: The decimal mark, for numbers that could be read in two ways.
  missing: Codes that stand for an empty number, such as [-999], for all columns or by column.
  encoding: The encoding of text files that are in neither Unicode nor Windows-1252, such as shift_jis.
  sheet: The sheet to read from a workbook. The default is the one with the pipeline's columns.
  max_gap_days: How many days a row may lie from the other rows before its time is taken for a mistake.
  join: By name, further sources whose columns are matched to these rows. A join also takes a source's keys for reading. See docs/sources.md#joins.
  transform: A .sql or .py file beside the pipeline file, which reshapes each delivery before it is checked.
  lookups: By name, files that the transform can read as tables.
  params: By name, values that the transform is given.

Join:
  on: The columns by which its rows are matched to the main source's, besides the time.
  issued: The column that says when each row became known, as for a weather forecast. A prediction uses only what was issued by then.
  windows: With `aggregate`, spans such as 30d, over which the events before each row's own time are combined.

Check:
  column: The column or columns that `min`, `max`, `allowed`, `not_null` and `unique` are about.
  min: The lowest value that is allowed.
  max: The highest value that is allowed.
  allowed: The only values that are allowed.
  not_null: No cell may be empty.
  unique: No two rows may have the same values in these columns.
  min_rows: The fewest rows that are allowed.
  max_rows: The most rows that are allowed.
  sql: A SQL condition that each row must satisfy.
  where: A SQL condition that chooses the rows to check.
  on_failure: Whether a failure holds the rows back, or lets them be published with a warning.

ModelSection:
  target: The column to predict.
  features: Columns of numbers or text that are known ahead, such as prices or a weather forecast. Only listed columns are used.
  past_features: For forecasts, columns that are known only as late as the target, such as footfall.
  available: For forecasts, a column that is 0 or false where demand could not be seen, as in a stock-out.
  recipe: How to learn. It is `forecast`, `tabular`, `plain`, `pretrained`, one that a package adds, or your own as file.py:Class. The default is `forecast` for a forecast, `plain` for `params` with no time and no `estimator`, and otherwise `tabular`. See docs/own-model.md.
  task: Whether the target is a number or a class.
  estimator: A class with `fit` and `predict`, such as lightgbm.LGBMRegressor, or file.py:function. The default is the recipe's own.
  params: The parameters of the estimator or recipe.
  prepare: Your function that makes features from a frame, as file.py:function.
  metric: What versions are compared and scored by. The default is `mae` for numbers, and `log_loss` for classes, or `f1` where there is no time and the recipe is not `tabular`.
  horizon: For forecasts, how much each covers, such as 14d, 13w or 18mo, up to 10 years. The default is one period.
  lead: For forecasts, how long before its first period each is issued. With 1d, tomorrow's is issued this morning.
  quantiles: Quantiles to predict. [0.1, 0.9] adds the columns q10 and q90.
  holidays: For forecasts, the country or region whose holidays matter, such as DE or US-CA.
  totals: For forecasts, the columns to sum series by, or `all`.
  holdout_days: The days on which a version's error is measured. A long horizon lengthens them, and a short history shortens them and says so.
  exclude: Known outages, which are left out of fits, lags, holdouts and thresholds. Each is a day, a span, or `days` with `series`.
  shards: The number of tasks among which the series are split. They still make one version. See docs/scaling.md.
  candidates: Settings that compete in each retrain, each with a `name`. See docs/experiments.md#candidates.
  reasons: For rows, how many of the features that moved each prediction most are named beside it, as reason_1 and so on, up to 10.
  windows: For forecasts, spans to sum over. A duration within the horizon, such as 14d, is each forecast's first days, and `day`, `week`, `month` and `quarter` are the calendar's.
  ensemble: Serve a weighted blend of the candidates, and not the best one.
  decision: For classes, which rows to act on. It takes one of `top`, `threshold` and `costs`.
  schedule: When to retrain, as a cron schedule in the pipeline's time zone, or `ingest` for after each publish. The default is Sundays at `source.ready_by`.

Candidate:
  name: What the candidate is called in MLflow and in messages.

Outage:
  days: A day such as 2012-10-29, or a span such as 2012-10-29/2012-10-30.
  series: The series that it concerns. The default is all.

Gate:
  enabled: Whether a version's quality is checked. Loading, holds and the order of versions always apply.
  slices: Columns, or `series`, `hour`, `weekday` and `lead`. No slice by any of them may get clearly worse.
  approval: Whether a version that passes waits for a person. It is `true`, or has the key below. See docs/experiments.md#approval.

Approval:
  prevent_self_review: Whoever asked for a retrain may not approve or promote its version.

Alerts:
  factor: How many times the expected error a period's may be, before it is over the limit.
  tolerance: Scales how much evidence it takes to open an incident. Above 1, alarms are rarer and come later.
  notify: The channels that get messages, as Apprise URLs. Keep them in variables, as in "${SLACK_URL}". Each is a URL, or has the keys below.
  on_incident: What Lastgood does by itself about an incident that is no fault of the data.
  heartbeat: An address that is requested after each daily run, for a monitor that notices when runs stop.

ChannelSection:
  url: An Apprise URL.
  warnings: Whether the channel also gets warnings, besides incidents and notices.

OutputSection:
  path: A file or s3://bucket/key, whose ending gives the format. It may hold {name} and {date}.
  url: A database's address, in place of `path`. Keep its password in a variable.
  table: The table to write in `url`, such as forecasts or plans.forecasts.
  what: The rows to write, which are `forecasts` (the predictions), `totals` or `windows`.

DecisionSection:
  top: Select this many of the likeliest rows, for each day of timed rows or among a table's rows with no target.
  threshold: Select the rows whose probability reaches this.
  costs: Select the rows for which acting costs less than not acting, on average.
  positive: The class whose probability decides.

Costs:
  false_positive: What it costs to act on a row that is not of the positive class.
  false_negative: What it costs to miss a row that is.

OverridesSection:
  path: A file, a folder, a glob or s3://bucket/prefix with a row for each override.
  url: A database's address, in place of `path`. Keep its password in a variable.
  table: The table to read in `url`.
  query: A query to read in `url`, in place of `table`.
  sheet: The sheet of a workbook, if several have such a table.
  encoding: The encoding of a text file that is not in UTF-8 or UTF-16.
  decimal: The decimal mark, where the numbers read two ways.
  time_format: How dates are written, such as %d/%m/%Y, where they read two ways.
