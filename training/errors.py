"""The one error that training raises on purpose."""


class UnusableRowsError(ValueError):
    """The rows cannot give the model or the prediction asked for. The message says why and what is needed."""
