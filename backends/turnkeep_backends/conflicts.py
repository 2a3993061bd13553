"""The error that every thread store gives a commit that lost a race."""

from turnkeep._backend import ThreadKey
from turnkeep._errors import ConflictError, ValidationError


def conflict(key: ThreadKey, *, deleted: bool) -> ConflictError:
    happened = "was deleted" if deleted else "has changed"
    return ConflictError(
        f"Thread {key.session_id!r} {happened} since it was read, so nothing was written. "
        "Read it again."
    )


def unknown_cursor() -> ValidationError:
    return ValidationError("before is not the id of a turn of this session. It may be deleted.")
