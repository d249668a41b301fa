"""`lastgood validate`: finds a pipeline's mistakes without training, and without writing to its home or any server.

The file, its code and its outputs are checked in each of its environments. The columns are checked in the current
one, by an ingest into a store that is thrown away.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import sqlalchemy as sa

from lastgood import protected_files
from lastgood.alerts.channels import channels_of
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.home import PRODUCTION, Home
from lastgood.ingest.stage.survey import transform_text
from lastgood.outputs import ownership
from lastgood.outputs.environments import refuse_production_output
from lastgood.outputs.tables import IN_FILES
from lastgood.pipeline import layers, load
from lastgood.pipeline.file import Pipeline, expand
from lastgood.pipeline.sections import OutputSection
from lastgood.progress import Progress, silent
from lastgood.redaction import without_secrets
from lastgood.steps.decision import rule_asked
from lastgood.steps.ingest import ingest
from lastgood.steps.overrides import source as overrides
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.train import candidates, training
from lastgood.store.data.published import Published
from lastgood_core.spelling import did_you_mean
from lastgood_training.dataset import labels
from lastgood_training.metrics import PROBABILITY


@dataclass
class ValidationReport:
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What could not be checked here, and faults of the data that the file may not be to blame for."""

    @contextmanager
    def noting_errors(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except (LastgoodError, OSError) as error:
            self.errors += [prefix + line for line in without_secrets(str(error)).splitlines()]

    def has_variables(self, text: str, subject: str) -> bool:
        """Whether the environment variables that `text` refers to are set.

        If not, it adds a warning that `subject` was not checked. That is no error, since CI seldom has secrets.
        """
        try:
            expand(text)
        except UsageError as error:
            self.warnings.append(f"{subject} was not checked. {error}")
            return False
        return True


@dataclass(frozen=True)
class _ScratchHome(Home):
    """A home that reads the real pipeline files but keeps its store and other state in a throwaway folder."""

    folder: Path = field(kw_only=True)

    @property
    def state(self) -> Path:
        return self.folder

    @property
    def database_url(self) -> str:
        return f"sqlite:///{self.folder / 'store.db'}"


def validate(home: Home, name: str, *, with_data: bool = True, progress: Progress = silent) -> ValidationReport:
    found = _in_environment(home, name, with_data, progress, is_current=True)
    try:
        names = layers.environments_of(layers.read_files(home, load.pipeline_files(home)[name][0]))
    except (KeyError, UsageError):
        return found
    said = {*found.errors, *found.warnings}
    for environment in dict.fromkeys([PRODUCTION, *names]):
        if (other := home.in_environment(environment)) != home:
            there = _in_environment(other, name, False, silent, is_current=False)
            found.errors += [f"In {environment}: {text}" for text in there.errors if text not in said]
            found.warnings += [f"In {environment}: {text}" for text in there.warnings if text not in said]
    return found


def _in_environment(
    home: Home, name: str, with_data: bool, progress: Progress, *, is_current: bool
) -> ValidationReport:
    found = ValidationReport()
    try:
        pipeline = load.load(home, name)
    except UsageError as error:
        may_be_set_there = isinstance(error, load.UnsetVariableError) and not is_current
        (found.warnings if may_be_set_there else found.errors).extend(str(error).splitlines())
        return found
    for number, section in enumerate(pipeline.outputs, 1):
        subject = f"{pipeline.file}: `outputs[{number}]`"
        if found.has_variables(section.path or section.url, subject):
            with found.noting_errors(f"{subject}: "):
                refuse_production_output(home, pipeline, section)
                (_check_file if section.path else _check_table)(home, pipeline, section)
    for channel in channels_of(pipeline):
        subject = f"{pipeline.file}: `alerts.notify`, {channel.label},"
        if found.has_variables(channel.url, subject) and (problem := channel.problem()):
            found.errors.append(f"{subject} cannot be used. {problem}")
    with TemporaryDirectory() as folder:
        ctx = PipelineContext.open(_ScratchHome(home.root, home.environment, folder=Path(folder)), pipeline)
        _check_code(ctx, found)
        if with_data:
            with found.noting_errors():
                _check_data(ctx, found, progress)
        ctx.store.engine.dispose()
    errors = dict.fromkeys(load.with_place(home, pipeline, text) for text in found.errors)
    return ValidationReport(list(errors), found.warnings)


def _check_code(ctx: PipelineContext, found: ValidationReport) -> None:
    for table in ctx.pipeline.tables.values():
        with found.noting_errors():
            transform_text(PipelineContext.open(ctx.home, table) if table is not ctx.pipeline else ctx)
    for own in (candidates.contexts(ctx).values() or [ctx]) if ctx.pipeline.model else ():
        with found.noting_errors():
            training.checked_settings(own)


def _check_data(ctx: PipelineContext, found: ValidationReport, progress: Progress) -> None:
    done = ingest(ctx, read_all=True, progress=progress)
    is_any_empty = not all(Published(ctx.store, table).count() for table in ctx.pipeline.tables.values())
    (found.errors if is_any_empty else found.warnings).extend(done.halts)
    found.warnings += done.warnings
    if done.rows and ctx.pipeline.model and not (is_any_empty and done.halts):
        _check_candidates_columns(ctx, found)
        _check_overrides(ctx, found)
        _check_decision(ctx, training.training_rows(ctx, ctx.today).rows)


def _check_decision(ctx: PipelineContext, rows: pd.DataFrame) -> None:
    """Raise if `model.decision` does not say which of these rows' classes to act on."""
    if ctx.pipeline.decision:
        classes = labels(rows[ctx.settings.target]).dropna().drop_duplicates().sort_values()
        with naming_unusable_rows(ctx):
            rule_asked(ctx, pd.DataFrame({"actual": classes.iloc[:1], **dict.fromkeys(PROBABILITY + classes, 0.0)}))


def _check_overrides(ctx: PipelineContext, found: ValidationReport) -> None:
    if (section := ctx.pipeline.overrides) and not overrides.deliveries(ctx, section):
        found.errors.append(f"{ctx.pipeline.file}: `overrides.path` names {section.path}, where there is no file.")
    elif section:
        found.warnings += map(without_secrets, overrides.read_rows(ctx, section)[1][: overrides.MOST_NAMED])


def _check_candidates_columns(ctx: PipelineContext, found: ValidationReport) -> None:
    """Add an error for each column that one of `model.candidates` uses and the data lacks, which ingest allows."""
    assert ctx.pipeline.model is not None
    sections = ctx.pipeline.model.by_candidate()
    named = [(name, column) for name, section in sections.items() for column in section.inputs]
    present = list(ctx.rows.read(columns=list(dict.fromkeys(column for _, column in named)))) if named else []
    for name, column in named:
        if column not in present:
            problem = f"`model.candidates` gives {name} the column {column}, which the data does not have."
            found.errors.append(f"{ctx.pipeline.file}: {problem}{did_you_mean(column, present)}")


def _check_file(home: Home, pipeline: Pipeline, section: OutputSection) -> None:
    address = ownership.address_of(pipeline, section)
    place = ownership.place_of(home, address)
    for other in load.load_all(home)[0]:
        rivals = ownership.outputs_at(home, other, place)
        if len(rivals) > (other.name == pipeline.name):
            raise UsageError(f"Another output, of {other.name}, writes {section.label} too. Give each its own path.")
    address = address.replace(ownership.DATE, "2000-01-01")
    if address.startswith("s3://"):
        protected_files.refuse(section.label, protected_files.use_of_object(home, address))
        return
    file = home.root / Path(address).expanduser()
    if file.is_dir() or any(folder.is_file() for folder in file.parents):
        raise UsageError(f"{section.label} cannot be written: it is a folder, or a file stands where its folder would.")
    protected_files.refuse(section.label, protected_files.use_of(home, file))


def _check_table(home: Home, pipeline: Pipeline, section: OutputSection) -> None:
    """Check a table output's URL, driver and file, without connecting, which would create a SQLite file."""
    try:
        url = sa.make_url(expand(section.url))
        if url.drivername not in ("postgres", "postgresql"):
            url.get_dialect().import_dbapi()
    except (ImportError, sa.exc.NoSuchModuleError):
        raise UsageError("The driver that its `url` names is not installed.") from None
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError("Its `url` is not an address such as postgresql://host/name.") from None
    if (kind := url.get_backend_name()) in IN_FILES:
        if url.database in (None, "", ":memory:"):
            raise UsageError(f"Its `url` names no file. Write it as in {kind}:///plans.db.")
        file = home.root / Path(str(url.database)).expanduser()
        protected_files.refuse(section.label, protected_files.use_of(home, file, as_database=True))
