"""Which versions of a pipeline are still needed, and what for."""

from collections.abc import Iterator
from datetime import timedelta

from lastgood.site import Site
from lastgood.steps.serving import good_versions
from lastgood.store import forecasts, scores, versions
from lastgood.store.ledger import Ledger

# A retrain's tasks hold no lock between them, and its DAG may be paused or wait for a worker.
RETRAIN_SPAN = timedelta(days=7)


def needed(site: Site, book: Ledger, rollbacks: int | None) -> Iterator[tuple[int, str]]:
    """What the store knows to be needed. `rollbacks` is how many in a row must stay possible; None means any."""
    if book.current is not None:
        yield book.current, "production"
    ways_back = sorted(book.served - book.rolled_back) if rollbacks is None else book.earlier[:rollbacks]
    for version in ways_back:
        yield version, "a rollback can lead to it"
    for version in _for_unscored_days(site, book):
        yield version, "a day that it forecasts is not scored yet"
    for record in versions.by_number(site.store, site.name).values():
        undecided = record.verdict != "refused" and record.version not in book.served
        if undecided and record.requested_at > site.now() - RETRAIN_SPAN:
            yield record.version, "its retrain may not have finished"


def _for_unscored_days(site: Site, book: Ledger) -> Iterator[int]:
    recorded = scores.read(site.store, site.name)
    scored = {score.day for score in recorded if score.mae is not None}
    issues = forecasts.last_issues(site.store, site.pipeline)
    yield from (issue.version for day, issue in issues.items() if day not in scored)
    # A day with no forecast gets one when its rows come, from the newest good version that never saw it.
    good = good_versions(site, book)
    for day in {score.day for score in recorded} - scored - set(issues):
        yield from [record.version for record in good if not record.saw(day)][:1]
