"""Tries a proposal on the whole source, by ingesting it into a store that is then thrown away."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from lastgood.context import Caller, PipelineContext
from lastgood.home import Home
from lastgood.init.propose import FEW_VALUES, Proposal, yaml_list, yaml_scalar
from lastgood.pipeline import layers
from lastgood.pipeline.file import Document, Pipeline
from lastgood.progress import progress, silent
from lastgood.redaction import without_values
from lastgood.registry.tracking import MlflowRegistry
from lastgood.sources.cells import spell
from lastgood.steps.ingest import Ingested, ingest
from lastgood.store.data.published import Published
from lastgood.store.database import Store
from lastgood_core.privacy import FEWEST_ROWS_OF_A_VALUE
from lastgood_core.settings import UnusableRowsError
from lastgood_training.dataset import known
from lastgood_training.grid import days_of
from lastgood_training.problems import problem_of


@dataclass(frozen=True)
class TrialIngest:
    """What ingesting the whole source under a proposal found."""

    rows: int
    halts: list[str]
    targets: pd.Series = field(default_factory=pd.Series)
    """How many published rows have each value of the target."""
    delay_days: int = 0
    """The days from the last one on which most rows have a target to the newest row."""
    why_untrainable: str | None = None


def try_ingest(home: Home, name: str, text: str) -> TrialIngest:
    """Ingest the whole source into a temporary store, with `text` as the pipeline file, and return what that found."""
    document = Document.model_validate(layers.parse(text.encode()))
    pipeline = Pipeline(name=name, file=f"pipelines/{name}.yaml", **dict(document))
    with TemporaryDirectory() as folder, progress("Trying the proposal") as advance:
        store = Store.open(f"sqlite:///{folder}/store.db")
        registry = MlflowRegistry(Home(Path(folder)), name, store)
        ctx = PipelineContext(home, pipeline, store, Published(store, pipeline), registry, Caller("init"))
        try:
            done = ingest(ctx, progress=advance)
            return _measured(ctx, done) if done.rows else TrialIngest(0, done.halts)
        finally:
            store.engine.dispose()


def _measured(ctx: PipelineContext, done: Ingested) -> TrialIngest:
    settings, counts, shares = ctx.settings, [], []
    for span in ctx.spans(ctx.rows.revisions(), silent):
        rows = ctx.rows.read(*span, [*settings.time_columns, settings.target])
        counts.append(rows[settings.target].value_counts())
        if settings.timed:
            given = ctx.delivered.read(*span, [settings.target]) if ctx.due_labels else rows
            by_day = given[settings.target].notna().groupby(days_of(rows, settings))
            shares.append(by_day.max().astype(float) if ctx.due_labels else by_day.mean())
    share = pd.concat(shares) if shares else pd.Series([1])
    delay = share.index.max() - share.index[share >= share.max() / 2].max()
    targets = pd.concat(counts).groupby(level=0).sum()
    return TrialIngest(done.rows, done.halts, targets[targets > 0], int(delay), _why_untrainable(ctx))


def _why_untrainable(ctx: PipelineContext) -> str | None:
    problem = problem_of(ctx.settings)
    try:
        problem.split(known(problem.training_rows(ctx.rows, ctx.today).rows, ctx.settings))
    except UnusableRowsError as error:
        return str(error)
    return None


def completed(proposal: Proposal, trial: TrialIngest) -> Proposal:
    """A copy of `init`'s proposal with what a trial ingest showed: target checks, label delay, halts and notes."""
    proposal = replace(proposal, checks=_checks(proposal, trial.targets), halts=trial.halts, notes=[*proposal.notes])
    if proposal.recipe and trial.delay_days and not proposal.label_due:
        proposal.delay = f"{trial.delay_days}d"
        proposal.reasons["delay"] = f"the rows of the newest {trial.delay_days} days have no label yet"
    elif proposal.recipe and not proposal.label_due:
        proposal.notes.append("The data does not show that labels come late. If they do, set `source.delay`.")
    if trial.why_untrainable:
        proposal.notes.append(f"It cannot be trained yet. {without_values(trial.why_untrainable)}")
    return proposal


def _checks(proposal: Proposal, counts: pd.Series) -> list[str]:
    """Propose data checks on the target, as YAML, given how many rows have each of its values.

    All only warn, except `min: 0` for a target of counts, which halts a delivery.
    """
    checks, values, name = [], counts.index, yaml_scalar(proposal.target)
    if proposal.task == "regression" and len(values):
        if ((values >= 0) & (values % 1 == 0)).all() and not proposal.aggregate:
            checks.append(f"{{column: {name}, min: 0}}")
        if values.max() > 0:
            checks.append(f"{{column: {name}, max: {spell(float(f'{values.max() * 10:.1g}'))}, on_failure: warn}}")
    elif 0 < len(values) <= FEW_VALUES and counts.min() >= FEWEST_ROWS_OF_A_VALUE:
        # The file goes into version control, so it gets no rare value, and none that may be a person's full name.
        are_words = all(re.fullmatch(r"[^\W\d][\w-]*", str(value)) for value in values)
        if are_words and proposal.target not in proposal.types:
            checks.append(f"{{column: {name}, allowed: {yaml_list(sorted(values))}, on_failure: warn}}")
    return checks
