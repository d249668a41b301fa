"""The errors that a user can cause or mend. Each message names the cause and the remedy."""

from lastgood.redaction import without_secrets


class LastgoodError(Exception):
    """The work could not be done, and trying again will not help: exit 1, and no retry in Airflow."""

    def __str__(self) -> str:
        return without_secrets(super().__str__())


class UsageError(LastgoodError):
    """A wrong call or pipeline file: exit 2."""


class UnavailableError(LastgoodError):
    """A server did not answer or was busy: exit 1, and Airflow retries."""
