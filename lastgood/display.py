"""How results of the Python API show in a notebook, and the axes that they are plotted on."""

from typing import TYPE_CHECKING

from lastgood.redaction import without_secrets

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FIGURE_INCHES = (9, 3.4)


class Displayed:
    """A result that a notebook shows as the text that its command prints, and not as a list of its fields."""

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return {"text/plain": without_secrets(self._displayed())}

    def _displayed(self) -> str:
        return str(self)


def titled_axes(ax: "Axes | None", title: str) -> "Axes":
    """Return `ax`, or the axes of a new figure, with the title set."""
    # Commands import the results too, and must not wait for Matplotlib.
    from matplotlib import pyplot

    if ax is None:
        ax = pyplot.subplots(figsize=FIGURE_INCHES, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    ax.set_title(title, loc="left", parse_math=False)
    return ax


def finish_time_plot(ax: "Axes", zone: str = "UTC") -> "Axes":
    """Label the x axis with short dates on that zone's clock, and add the legend."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    dates = AutoDateLocator(zone, minticks=3)  # type: ignore[no-untyped-call]
    ax.xaxis.set(major_locator=dates, major_formatter=ConciseDateFormatter(dates, zone))  # type: ignore[no-untyped-call]
    ax.legend(frameon=False, ncols=5, loc="upper left", bbox_to_anchor=(0, -0.1))
    return ax
