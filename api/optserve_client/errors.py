"""What the client raises. Each message names the cause, and the way out where there is one."""

from typing import Any


class OptserveError(Exception):
    """The base of all that the client raises."""


class Unreachable(OptserveError):
    """There is no server to be found, or it did not answer."""


class Refused(OptserveError):
    """The server answered with an error. `field` is the part of the request at fault, if one is."""

    def __init__(self, message: str, status: int | None = None, field: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.field = field


class Unauthorized(Refused):
    """The key is missing, unknown or revoked."""


class Forbidden(Refused):
    """The key's scope does not allow this."""


class RateLimited(Refused):
    """The project was over its rate limit for longer than `retry_seconds`."""


class NotFound(Refused):
    """No such resource."""


class Conflict(Refused):
    """The resource's state does not allow this."""


class InvalidInput(Refused, ValueError):
    """The data or a field is wrong. There is no `status` if the client saw so itself."""


class Failed(OptserveError):
    """A dataset could not be read, or a job could not run. `reply` is the server's account of it."""

    def __init__(self, message: str, reply: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.reply = reply or {}


class StillRunning(OptserveError, TimeoutError):
    """The time to wait is over. The work goes on."""
