"""Has one version predict from the published rows, and stores what it says."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date

from lastgood.errors import LastgoodError
from lastgood.site import DAY, Site
from lastgood.steps.versions import Loaded
from lastgood.store import forecasts
from training.errors import UnusableRowsError

# A long range of days is forecast in pieces of about this many rows, which bounds memory.
ROWS_PER_PIECE = 1_000_000


@contextmanager
def naming_unusable_rows(site: Site) -> Iterator[None]:
    try:
        yield
    except UnusableRowsError as error:
        raise LastgoodError(f"{site.name}: {error}") from None


def issue_days(site: Site, loaded: Loaded, days: Sequence[date]) -> None:
    """Issue each day's forecast as of that day's morning."""
    from training.predict import forecast

    description = loaded.model.description
    rows_per_day = max(description.rows // ((description.last_day - description.first_day).days + 1), 1)
    remaining = sorted(days)
    while remaining:
        first = remaining[0]
        piece = [day for day in remaining if (day - first).days <= ROWS_PER_PIECE // rows_per_day]
        remaining = remaining[len(piece) :]
        rows = site.rows.read(first - description.lookback_days * DAY, piece[-1], description.settings.columns)
        with naming_unusable_rows(site):
            frame = forecast(loaded.model, rows, first, piece[-1])
        forecasts.save(site.store, site.pipeline, loaded.version, frame[frame["day"].isin(piece)], site.now())
