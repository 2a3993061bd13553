"""Memory as a tool for a model. Each adapter wraps the plain function in its framework's way."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from turnkeep._errors import ValidationError
from turnkeep._keep import User


def recall_function(user: Callable[[], User | None], *, tokens: int = 200) -> Callable[..., str]:
    """Return `recall(query)`, which answers with up to `tokens` of what is known about the user.

    `user` is asked at each call, so the model chooses only the query. The function's name,
    docstring and annotations are written for the model.
    """
    if isinstance(tokens, bool) or not isinstance(tokens, int) or tokens < 1:
        raise ValidationError("tokens must be a whole number above 0")

    def recall(
        query: Annotated[str, Field(description="What you want to know, in plain words.")],
    ) -> str:
        """Search what the user has said about themselves: facts, preferences and instructions."""
        if (current := user()) is None:
            return "This run names no user, so nothing is kept for it."
        return current.brief(query, tokens=tokens).text or "Nothing is known about that."

    return recall
