"""The one error that means "your input is wrong", as opposed to "optserve is wrong"."""


class InputError(ValueError):
    """Bad data or a bad setting. The message names the cause and is fit to show to the user."""

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field
