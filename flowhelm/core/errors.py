"""Errors that a user can cause. Each is shown as its message, with no traceback."""


class FlowhelmError(Exception):
    exit_status = 2


class InputError(FlowhelmError, ValueError):
    """A bad argument, file or request."""


class NotFoundError(InputError):
    """A name that nothing has."""


class SetupError(FlowhelmError):
    """The machine lacks something, or something else holds it."""


class RefusedError(FlowhelmError):
    """A well-formed request that cannot be met."""

    exit_status = 1


def excerpt(text: str, most: int = 80) -> str:
    """Of a user's text, to stand in a message of one line."""
    return (text[:most] if text[:most].isprintable() else repr(text[:most])) + "..." * (len(text) > most)
