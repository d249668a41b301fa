"""What happens when a retrain fails: its run is marked, and people are told."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lastgood.alerts import notices
from lastgood.errors import UnavailableError, UsageError
from lastgood.redaction import without_secrets
from lastgood.site import Site


def tell_retrain_failed(site: Site, cause: str) -> None:
    """Once a day at most, however many steps and tries run into it."""
    text = f"A retrain of {site.name} failed, and production stays as it was. {without_secrets(cause)}"
    notices.tell(site, "retrain_failed", str(site.today), text)


@contextmanager
def reporting_failure(site: Site, run_id: str | None = None) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        cause = str(error) or type(error).__name__
        with suppress(UnavailableError):
            if run_id:
                site.registry.end_run(run_id, cause)
        # A retry may mend an outage, and whoever made a wrong call is reading the answer.
        if isinstance(error, Exception) and not isinstance(error, UnavailableError | UsageError):
            tell_retrain_failed(site, cause)
        raise
