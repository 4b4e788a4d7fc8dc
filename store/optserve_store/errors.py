"""Refusals whose messages are fit to show as they are."""


class NotFound(LookupError):
    """No such resource."""


class Conflict(Exception):
    """The resource exists, but its state does not allow this."""


class SetupError(Exception):
    """The installation is wrong: a setting, the schema, a port. The operator has to act."""
