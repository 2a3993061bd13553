"""The error that every thread store gives a commit that lost a race."""

from turnkeep._backend import ThreadKey
from turnkeep._errors import ConflictError


def conflict(key: ThreadKey, *, deleted: bool) -> ConflictError:
    happened = "was deleted" if deleted else "has changed"
    return ConflictError(
        f"Thread {key.session_id!r} {happened} since it was read, so nothing was written. "
        "Read it again."
    )
