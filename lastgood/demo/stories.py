"""The demo's scenarios: one for each example. Their figures come from Airflow's tasks."""

from dataclasses import dataclass, replace
from datetime import date, timedelta

import pandas as pd

from lastgood import export
from lastgood.context import PipelineContext
from lastgood.demo.stage import DemoStage, Finished
from lastgood.examples import bookings, churn, retail
from lastgood.examples.bundle import deliver
from lastgood.pipeline.load import load
from lastgood.progress import progress
from lastgood.stack.client import Run
from lastgood.steps.daily.job import DailyJob
from lastgood.steps.explain import Question, explain
from lastgood.steps.overrides.record import record
from lastgood.steps.release import operate
from lastgood.store.monitoring import incidents, scores
from lastgood.store.versions import ledger
from lastgood_core.calendar import DAY

WEEK = timedelta(weeks=1)
# The console's forecast opens on eight weeks of daily data.
RETAIL_HISTORY = 8 * WEEK
ORDERED = "austin/coffee"
TYPO = {"recipe": "plain", "estimator": "sklearn.tree.DecisionTreeRegressor", "params": {"max_dept": 8}}
STUMP = {"recipe": "plain", "estimator": "sklearn.tree.DecisionTreeRegressor", "params": {"max_depth": 1}}


@dataclass(frozen=True)
class Timeline:
    """The dates of the bike scenario, in order: its first retrain, days to score, later retrain and last day."""

    first_sunday: date
    scored: list[date]
    sunday: date
    last_day: date


def tell_bike(stage: DemoStage, timeline: Timeline) -> None:
    ctx = PipelineContext.open(stage.home, load(stage.home, stage.name))
    stage.heading("Each Sunday a version is trained, and is promoted if it passes the gate")
    for day in (timeline.first_sunday, timeline.first_sunday + WEEK):
        _retrain(stage, ctx, day)

    stage.heading("Each morning the day before is scored")
    _backfill(ctx, timeline.first_sunday, timeline.scored[0] - DAY)
    for day, run in [(day, stage.start("score", day)) for day in timeline.scored]:
        _report_day(stage, day, run)
    _backfill(ctx, timeline.scored[0] + DAY, timeline.last_day - DAY)

    stage.heading("Whatever fails, the last good version keeps serving")
    with stage.model_settings(**TYPO):
        _retrain(stage, ctx, timeline.sunday, "with a typo in its settings: ", may_fail_in="train")
    with stage.model_settings(**STUMP):
        _retrain(stage, ctx, timeline.sunday, "with a crippled model: ")

    stage.heading("A rollback holds until someone says otherwise")
    stage.line("lastgood rollback", operate.rollback(ctx, reason="The demo's rollback."))
    _retrain(stage, ctx, timeline.sunday)
    stage.line("lastgood resume", operate.resume(ctx, reason="The demo's resume."))
    _retrain(stage, ctx, timeline.sunday, "again: ")
    finished = _report_day(stage, timeline.last_day, stage.start("score", timeline.last_day))
    if finished.ran("forecast"):
        issued = finished.result("forecast")
        stage.line("", f"Version {issued['version']} has forecast the {issued['rows']} hours of {issued['day']}.")


def _backfill(ctx: PipelineContext, first: date, last: date, *, whole_horizons: bool = False) -> None:
    """Score the days from `first` to `last` in this process, to fill the demo's charts without a DAG run for each.

    Scoring gives a day only its forecast at lead 1. With `whole_horizons`, each day issues all its leads first.
    """
    with progress(f"Scoring {first} to {last}"):
        for day in ctx.calendar.periods(first, last) if whole_horizons else ():
            DailyJob(ctx, origin=day, is_backfill=True).issue()
        DailyJob(ctx, first, last, is_backfill=True).score()


def _retrain(stage: DemoStage, ctx: PipelineContext, day: date, how: str = "", may_fail_in: str | None = None) -> None:
    finished = stage.finish(stage.start("train", day), may_fail_in=may_fail_in)
    current = ledger.read(ctx.store, ctx.name).current
    serves = f"Version {current and current.version} goes on serving."
    if finished.failed_task:
        outcome = f"FAILED. {serves}"
    else:
        trained = finished.result("train")
        fate = next((task for task in ("refused", "held", "superseded") if finished.ran(task)), None)
        verdict = f"{fate.upper()}. {serves}" if fate else "promoted."
        outcome = f"version {trained['version']}, holdout MAE {_error(trained['holdout_mae'])}, {verdict}"
    stage.line(f"train {day}", how + outcome)
    if finished.ran("refused"):
        stage.line("", _sentence(finished.result("refused"), 1))


def _report_day(stage: DemoStage, day: date, run: Run) -> Finished:
    finished = stage.finish(run, may_fail_in="validate")
    if finished.failed_task:
        outcome = f"NOT SCORED. {finished.failure}"
    elif finished.ran("score") and (score := finished.result("score"))["mae"] is not None:
        status = "all clear" if score["status"] == "all_clear" else f"ALERT ({score['status']})"
        outcome = f"version {score['version']}, MAE {_error(score['mae'])}, limit {_error(score['limit'])}: {status}."
        if score["status"] == "incident":
            outcome += f" {_sentence(score['note'], 0)}"
    else:
        outcome = "nothing to score."
    stage.line(f"score {day}", outcome)
    return finished


def _error(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.1f}"


def _sentence(text: str, index: int) -> str:
    return text.split(". ")[index].removesuffix(".") + "."


def tell_bookings(stage: DemoStage) -> None:
    stage.heading("Bookings are joined to clients and hotels, checked, and published as the table data_bookings")
    _ingest(stage, "first ingest")
    _ingest(stage, "rerun")

    stage.heading("A delivery in an unknown currency is held back until it is corrected")
    path, rows = "data/bookings/late.csv", bookings.bookings(bookings.HOURS, count=2)
    deliver(stage.home, path, rows.assign(currency="XTS"))
    _ingest(stage, "bad delivery")
    rows.to_csv(stage.home.root / path, index=False)
    _ingest(stage, "corrected")


def tell_roses(stage: DemoStage) -> None:
    stage.heading("Publishing rows sets off a retrain, and production names the roses that have no cultivar")
    ingest = stage.finish(stage.first_run("ingest"))
    stage.line("ingest", f"{ingest.result('publish')['rows']} rows passed the checks, and an asset event says so.")
    retrain = stage.finish(stage.first_run("train"))
    trained, fate = retrain.result("train"), "promoted" if retrain.ran("promote") else "not promoted"
    stage.line("train", f"version {trained['version']}, holdout weighted F1 {trained['holdout_f1']:.3f}, {fate}.")
    labelled = stage.finish(stage.start("score")).result("score")
    stage.line("score", f"version {labelled['version']} gave {labelled['rows']} roses a class and probabilities.")


def tell_retail(stage: DemoStage) -> None:
    ctx, today = PipelineContext.open(stage.home, load(stage.home, stage.name)), retail.today()
    first, fair = today - RETAIL_HISTORY, retail.fair_days(today)
    stage.heading("One model learns every item in every store, and is judged on all 28 days ahead")
    _retrain(stage, ctx, first)

    stage.heading("Each morning the day before is scored, and the next 28 days are forecast from the planned prices")
    _backfill(ctx, first, today - 2 * DAY, whole_horizons=True)
    # A day that has ended takes no override, so this one is dated to when the planner knew of the fair.
    back_then = replace(ctx, now=lambda: ctx.calendar.run_time(first))
    record(back_then, {"store": retail.FAIR_STORE}, *fair, factor=2, reason="A street fair.", by="planner")
    stage.line("backfill", f"the days from {first} on are forecast and scored.")
    issued = _report_day(stage, today - DAY, stage.start("score", today - DAY)).result("forecast")
    stage.line("", f"Version {issued['version']} has forecast {issued['rows']} rows from {issued['day']} on.")

    stage.heading("The run has written how much to order, and Lastgood says why")
    order, days = _order(stage), _table(ctx, "forecasts").query("series == @ORDERED").tail(28).head(14)
    stage.line(
        "out/orders.csv",
        f"{order['final_q95']:.0f} units of {ORDERED} last 14 days 95 times in 100, for a mean demand of "
        f"{order['mean']:.0f}. Adding up each day's 95% quantile would order {days['q95'].sum():.0f}.",
    )
    busiest = str(days.loc[days["mean"].idxmax(), "time"].date())
    stage.block("lastgood explain", str(explain(ctx, Question(ORDERED, busiest))))

    stage.heading("The planner has the last word, and it outlasts a retrain")
    made = record(ctx, ORDERED, today + 3 * DAY, today + 7 * DAY, factor=1.5, reason="A tasting week.", by="planner")
    stage.line("lastgood override", made.sentence)
    _retrain(stage, ctx, today)
    order = _order(stage)
    stage.line(
        "out/orders.csv",
        f"version {order['version']} has a mean of {order['mean']:.0f}, and `final` is {order['final']:.0f}. "
        f"The order, `final_q95`, is {order['final_q95']:.0f}.",
    )
    at_the_fair = _table(ctx, "issues").query("lead == 1 and final != mean").dropna(subset="actual")
    own, final = ((at_the_fair[name] - at_the_fair["actual"]).abs().mean() for name in ("mean", "final"))
    stage.line("an earlier one", f"for a street fair from {fair[0]}, took the MAE from {own:.1f} to {final:.1f}.")


def _order(stage: DemoStage) -> pd.Series:
    """The 14-day order for the retail demo's featured item, as its row in `out/orders.csv`."""
    return pd.read_csv(stage.home.root / "out" / "orders.csv").query("series == @ORDERED and window == '14d'").iloc[0]


def _table(ctx: PipelineContext, name: str) -> pd.DataFrame:
    return pd.concat(export.pieces(ctx, name), ignore_index=True)


def tell_churn(stage: DemoStage) -> None:
    newest_labelled = churn.today() - churn.DELAY - DAY
    stage.heading("A classifier learns from the notices whose labels had come, and is judged on the newest of them")
    _retrain_churn(stage, newest_labelled)

    stage.heading("New notices are predicted at once, and a day is scored when its labels come, 30 days later")
    daily = stage.finish(stage.start("score", newest_labelled))
    predicted = daily.result("predict")
    stage.line("predict", f"version {predicted['version']} gave {predicted['rows']:,} notices a probability of churn.")
    stage.line("score", daily.result("score")["sentence"])
    ctx, yesterday = PipelineContext.open(stage.home, load(stage.home, stage.name)), churn.today() - DAY
    stage.line("estimate", scores.newest(ctx.store, ctx.name, 1)[0].sentence)

    calls = _table(ctx, "selected")
    stage.heading(f"The team calls each day's {len(calls)} likeliest customers, and knows why. Yesterday's list begins")
    for _, row in calls.head(3).iterrows():
        reasons = "; ".join(row.filter(like="reason_").dropna())
        stage.line(f"{row['rank']}. {row['notice_id']}", f"{row['probability_yes']:.0%} likely to cancel: {reasons}")

    stage.heading("A broken feature opens an incident at once, a month before the labels could show it")
    rows = churn.notices(yesterday).drop(columns="churned")
    for label, delivery in (("bad delivery", rows.assign(logins_30d=rows["logins_30d"] * 60)), ("corrected", rows)):
        delivery.to_csv(stage.home.root / f"data/churn/notices/{yesterday}.csv", index=False)
        stage.finish(stage.start("score"))
        for incident in incidents.read(ctx.store, ctx.name)[-1:]:
            stage.line(label, "The incident is closed." if incident.closed else f"INCIDENT. {incident.evidence}")

    stage.heading("A retrain learns from the month of labels that has come since")
    _retrain_churn(stage, churn.today())


def _retrain_churn(stage: DemoStage, day: date) -> None:
    retrain = stage.finish(stage.start("train", day))
    trained, fate = retrain.result("train"), "promoted" if retrain.ran("promote") else "not promoted"
    stage.line(f"train {day}", f"version {trained['version']}, holdout log loss {trained['holdout']:.3f}, {fate}.")


def _ingest(stage: DemoStage, label: str) -> None:
    finished = stage.finish(stage.start("ingest"), may_fail_in="halted")
    published = finished.result("publish")
    event = "an asset event" if finished.ran("announce") else "no asset event"
    stage.line(label, f"{published['changed']} rows changed, {published['rows']} in the table, {event}.")
    for warning in (*published["warnings"], *finished.result("warning_checks")):
        stage.line("", f"WARNING. {warning}")
    for halt in published["halts"]:
        stage.line("", f"HALTED. {halt}")
