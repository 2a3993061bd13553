"""Whose data a call is about."""

from collections.abc import Callable

from turnkeep import User, ValidationError

SOURCE = "crewai"

UserOption = User | Callable[[], User]


def user_getter(option: UserOption | None) -> Callable[[], User]:
    """Return a function that gives the current user."""
    if not isinstance(option, User) and not callable(option):
        raise ValidationError(
            "user must be a User, as from keep.user('ann'), or a function that returns one, "
            f"not {type(option).__name__}"
        )

    def current() -> User:
        user = option() if callable(option) else option
        if not isinstance(user, User):
            raise ValidationError(
                f"The user function returned {type(user).__name__}, not a User. CrewAI calls it "
                "from worker threads, which see a ContextVar but not a thread-local."
            )
        return user

    return current
