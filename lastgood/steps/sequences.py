"""The order and the schedule of the daily run and of a retrain.

The DAGs are built from these tables. The command line, the Python API and the replay run them with `run_stages`.
Airflow imports this module when it parses the DAGs, so the stages' work is elsewhere: in `DailyJob` and `RetrainJob`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from lastgood.errors import LastgoodError
from lastgood.pipeline.file import Pipeline

SUNDAY = "0"
OUTPUTS_SCHEDULE = "*/15 * * * *"


@dataclass(frozen=True)
class Stage:
    """One stage of the daily run or of a retrain, with the stages that it depends on."""

    name: str
    """The name of the job's method that does the work."""
    after: Sequence[str] = ()
    """The stages that it waits for. If one of them fails or is left out for a failure, so is this one."""
    always: bool = False
    """Whether it runs after a failure too."""


DAILY = (
    Stage("extract"),
    # Predictions go out whatever became of the new rows and of their scores.
    Stage("reissue", ["extract"], always=True),
    Stage("score", ["extract"]),
    Stage("check_health", ["score"]),
    Stage("issue", ["reissue"]),
    # The rollback goes first, so that the retrain's gate compares with the version that then serves.
    Stage("roll_back", ["check_health", "issue"]),
    Stage("request_retrain", ["roll_back"]),
    Stage("retrain", ["request_retrain"]),
    Stage("heartbeat", ["retrain"], always=True),
)
RETRAIN = (Stage("extract"), Stage("train", ["extract"]), Stage("gate", ["train"]), Stage("promote", ["gate"]))


def run_stages(job: object, stages: Sequence[Stage]) -> dict[str, LastgoodError]:
    """Call the job's method for each stage, and return each LastgoodError by its stage. Other errors are raised.

    A stage that comes after a failed or skipped one is skipped, unless it is marked `always`.
    """
    failures: dict[str, LastgoodError] = {}
    blocked: set[str] = set()
    for stage in stages:
        if not stage.always and blocked.intersection(stage.after):
            blocked.add(stage.name)
            continue
        try:
            getattr(job, stage.name)()
        except LastgoodError as error:
            failures[stage.name] = error
            blocked.add(stage.name)
    return failures


def daily_schedule(pipeline: Pipeline, weekday: str = "*") -> str:
    """The cron expression of the daily run, at the source's ready time. Schedules are in the pipeline's time zone."""
    ready = pipeline.source.ready_time
    return f"{ready.minute} {ready.hour} * * {weekday}"


def ingest_schedule(pipeline: Pipeline) -> str:
    return pipeline.source.schedule or daily_schedule(pipeline)


def retrain_schedule(pipeline: Pipeline) -> str:
    """The retrain's cron expression, by default on Sundays. With `model.schedule: ingest` it is the ingest's."""
    schedule = pipeline.model.schedule if pipeline.model else None
    if schedule == "ingest":
        return ingest_schedule(pipeline)
    return schedule or daily_schedule(pipeline, SUNDAY)
