"""What is asked of `explain`, and what it answers."""

from dataclasses import asdict, dataclass, field
from datetime import date, datetime
from math import isclose
from typing import TYPE_CHECKING, Any

from lastgood.context import PipelineContext
from lastgood.display import Displayed, titled_axes
from lastgood.errors import UsageError
from lastgood.sources.cells import UnreadableError
from lastgood.steps import versions
from lastgood.steps.overrides.reading import When, read_times
from lastgood.steps.versions import LoadedVersion
from lastgood.store.predictions.prediction_log import Issue
from lastgood_core.arrays import figure
from lastgood_training.explain.rows import signed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NEW_ACTUALS, CHANGED_FEATURES, NEW_VERSION = "new actuals", "changed features", "new version"
# The part of an issued value that its version does not give from the rows that the store still has.
UNEXPLAINED = "unexplained"
# Models compute in single precision, and their last digits depend on what else is in the batch.
_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Question:
    """Which prediction to explain: a series or total at a date, or the row with a key."""

    series: str = ""
    """A series or a total. Default: the sum of all."""
    when: str = ""
    """A date, or for data finer than a day also a time."""
    key: str = ""
    level: str = ""
    """The column that a total sums by, where its name is not enough."""

    def time(self, ctx: PipelineContext) -> When | None:
        """Parse the question's date or time in the pipeline's zone. None if it has none. Raises UsageError."""
        if not self.when:
            return None
        try:
            found = read_times(ctx, [self.when.encode(errors="replace").decode()])
        except UnreadableError as error:
            raise UsageError(f"The date {str(error).partition(' Set `source.')[0]}") from None
        if not found:
            raise UsageError(f"{self.when[:60]!r} is not a date such as 2012-07-01, or 2012-07-01T08:00.")
        return next(iter(found.values()))

    def day(self, ctx: PipelineContext) -> date | None:
        when = self.time(ctx)
        return when.moment.date() if when else None


@dataclass(frozen=True)
class Previous:
    """The prediction's value in the previous issue, and how much each cause has changed it since."""

    value: float
    version: int
    issued_at: datetime
    changes: dict[str, float]


@dataclass(frozen=True)
class Explanation(Displayed):
    """Why a prediction is what it is: `base` and the `contributions` add up to `value`."""

    subject: str
    output: str
    """The column of `export` that holds `value`. For several rows it is their sum."""
    value: float
    """The number that was issued."""
    base: float
    """The number that the contributions start from, which `base_label` names."""
    base_label: str
    contributions: dict[str, float]
    """How much each feature or component adds, by name, the largest first."""
    details: dict[str, str]
    version: int
    issued_at: datetime
    previous: Previous | None = None
    """The `value` of the issue before, and the `changes` since."""
    notes: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the contributions as bars."""
        sizes = {name: size for name, size in self.contributions.items() if size}
        ax = titled_axes(ax, f"{self.subject}: {self.output} {figure(self.value)}")
        colours = ["tab:blue" if size > 0 else "tab:orange" for size in sizes.values()]
        ax.barh(range(len(sizes)), list(sizes.values()), color=colours)
        ax.set_yticks(range(len(sizes)), list(sizes), parse_math=False)
        ax.yaxis.set_inverted(True)
        ax.set_xlabel(f"added to {figure(self.base)} ({self.base_label})")
        return ax

    def __str__(self) -> str:
        table = [(self.base_label, figure(self.base), "")]
        table += [(name, signed(size), self.details.get(name, "")) for name, size in self.contributions.items() if size]
        left, right = (max(len(row[place]) for row in table) for place in (0, 1))
        lines = [f"{self.subject}: {self.output} {figure(self.value)}, from version {self.version}."]
        lines += [f"  {name:<{left}}  {size:>{right}}  {detail}".rstrip() for name, size, detail in table]
        if before := self.previous:
            changes = ", ".join(f"{name} {signed(size)}" for name, size in before.changes.items() if size)
            lines.append(f"The issue before said {figure(before.value)}. Since then: {changes or 'no change'}.")
        return "\n".join([*lines, *self.notes])


def difference(one: float, other: float) -> float:
    """`one - other`, or 0 where they differ only by rounding."""
    return 0.0 if isclose(one, other, rel_tol=_TOLERANCE, abs_tol=1e-9) else one - other


def adding_up(value: float, base: float, contributions: dict[str, float]) -> dict[str, Any]:
    """The `value`, `base`, `contributions` and `notes` of an `Explanation`, adjusted so that they add up.

    Tiny contributions are folded into the base, and any gap to `value` becomes a contribution called `unexplained`.
    """
    parts = {name: size if abs(size) > _TOLERANCE * abs(base) else 0.0 for name, size in contributions.items()}
    notes = []
    if rest := difference(value, base + sum(contributions.values())):
        parts[UNEXPLAINED] = rest
        notes = [
            "A part is unexplained: the rows that it was predicted from were taken back by `ingest --undo` or replaced "
            "too long ago, or the model is not repeatable."
        ]
    ranked = dict(sorted(parts.items(), key=lambda part: -abs(part[1])))
    return {"value": value, "base": value - sum(parts.values()), "contributions": ranked, "notes": notes}


def version_of(ctx: PipelineContext, issue: Issue, at_hand: LoadedVersion | None) -> LoadedVersion:
    return at_hand if at_hand and at_hand.ref == issue.ref else versions.from_anywhere(ctx, issue.ref)
