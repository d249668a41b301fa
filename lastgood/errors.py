"""The errors that a user can cause or mend. Each message names the cause and the remedy."""


class LastgoodError(Exception):
    """The work could not be done, and trying again will not help: exit 1, and no retry in Airflow."""


class UsageError(LastgoodError):
    """A wrong call or pipeline file: exit 2."""


class UnavailableError(LastgoodError):
    """A server did not answer or was busy: exit 1, and Airflow retries."""
