"""The one error that fitting raises on purpose."""


class FitError(Exception):
    """The message is shown to the operator and may be logged, so it never holds a name or an example."""
