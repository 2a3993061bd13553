"""The `user` option of an adapter: a user, or a function that returns the current one."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar
from uuid import UUID

from turnkeep import _check
from turnkeep._errors import ValidationError
from turnkeep._keep import Keep, User

T = TypeVar("T")

UserOption: TypeAlias = User | Callable[[], User]


def check_keep(keep: object) -> Keep:
    """Return the `keep` that an adapter was given, or refuse it."""
    if not isinstance(keep, Keep):
        raise ValidationError(
            f"keep must come from turnkeep.connect(), not be a {type(keep).__name__}"
        )
    return keep


def check_user(option: T | None) -> T:
    """Return a `user` option, or refuse it. Call this in a constructor, to fail before any run."""
    if option is None or not (isinstance(option, User) or callable(option)):
        raise ValidationError(
            "user must be a User, as from keep.user(id), or a function that returns one, "
            f"not {type(option).__name__}"
        )
    return option


def resolve_user(option: User | Callable[..., User], *args: Any) -> User:
    """Return the user whom a call is about. A function is given `args`, such as a run's context."""
    user = option(*args) if callable(option) else check_user(option)
    if not isinstance(user, User):
        raise ValidationError(
            f"The user function returned {type(user).__name__}, not a User. It may be called from "
            "a worker thread, which sees a ContextVar but not a thread-local."
        )
    return user


def resolve_user_id(keep: Keep, option: object, *args: Any) -> str | None:
    """Like `resolve_user`, for an adapter that is given a `Keep` and serves all of its users.

    The option, or what it returns, is a user of that `Keep`, a user's id, or None for nobody.
    """
    user = option(*args) if callable(option) else option
    if not isinstance(user, User):
        return None if user is None else as_id(user, "user_id")
    if user != keep.user(user.id):
        raise ValidationError(
            "user= gave a user of another Keep or tenant. Thread ids are unique within a "
            "tenant, so each tenant needs its own turnkeep.connect(tenant=...)."
        )
    return user.id


def as_speaker(name: object) -> str | None:
    """Return a message's own name as a speaker, or None if that could not be a user's id."""
    try:
        return _check.name(as_id(name, "speaker"), "speaker")
    except ValidationError:
        return None


def as_id(value: object, what: str) -> str:
    """Return a framework's id for a thread or a user as text. `what` names it in an error."""
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise ValidationError(
            f"{what} must be a string, an integer or a UUID, not {type(value).__name__}"
        )
    # `str` of a member of a `(str, Enum)` class would give its name.
    return str.__str__(value) if isinstance(value, str) else str(value)
