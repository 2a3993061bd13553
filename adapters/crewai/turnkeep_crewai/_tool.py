"""A tool with which an agent looks up what is known about the user."""

from collections.abc import Callable
from typing import Any

from crewai.tools import BaseTool
from pydantic import BaseModel, Field, PrivateAttr

from turnkeep import ValidationError, async_twin
from turnkeep_crewai._user import UserOption, user_getter


class FunctionTool(BaseTool):
    """A blocking function whose answer depends on who asks, and so is never cached."""

    _function: Callable[..., str] = PrivateAttr()

    def _run(self, *args: Any, **kwargs: Any) -> str:
        return self._function(*args, **kwargs)

    async def _arun(self, *args: Any, **kwargs: Any) -> str:
        return await async_twin(self._function)(*args, **kwargs)


def never_cache(arguments: Any = None, result: Any = None) -> bool:
    return False


def as_tool(
    function: Callable[..., str], name: str, description: str, arguments: type[BaseModel]
) -> BaseTool:
    tool = FunctionTool(
        name=name, description=description, args_schema=arguments, cache_function=never_cache
    )
    tool._function = function
    return tool


class RecallArguments(BaseModel):
    query: str = Field(description="What you want to know, such as 'seat preference'.")


def recall_tool(user: UserOption, *, tokens: int = 200) -> BaseTool:
    """Return the tool `recall`, which answers with up to `tokens` of the user's facts.

    The model chooses only the query, never the user.
    """
    current = user_getter(user)
    if not isinstance(tokens, int) or tokens < 1:
        raise ValidationError("tokens must be a whole number above 0")

    def recall(query: str) -> str:
        return current().memory.context(query, tokens=tokens) or "Nothing is known about that."

    description = "Look up what the user has said about themselves in any earlier conversation."
    return as_tool(recall, "recall", description, RecallArguments)
