"""A tool with which an agent looks up what is known about the user."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from crewai.tools import BaseTool, tool
from pydantic import PrivateAttr

from turnkeep import async_twin
from turnkeep.kit import UserOption, check_user, recall_function, resolve_user


class FunctionTool(BaseTool):
    """A blocking function whose answer depends on who asks, and so is never cached."""

    _function: Callable[..., str] = PrivateAttr()

    def _run(self, *args: Any, **kwargs: Any) -> str:
        return self._function(*args, **kwargs)

    async def _arun(self, *args: Any, **kwargs: Any) -> str:
        return await async_twin(self._function)(*args, **kwargs)


def never_cache(arguments: Any = None, result: Any = None) -> bool:
    return False


def as_tool(function: Callable[..., str]) -> BaseTool:
    """Return a tool with the function's name, docstring and arguments."""
    wrapped = FunctionTool(
        name=function.__name__,
        description=inspect.getdoc(function) or "",
        args_schema=tool(function).args_schema,
        cache_function=never_cache,
    )
    wrapped._function = function
    return wrapped


def recall_tool(user: UserOption, *, tokens: int = 200) -> BaseTool:
    """Return the tool `recall`, which answers with up to `tokens` of the user's facts.

    The model chooses only the query, never the user.
    """
    return as_tool(recall_function(partial(resolve_user, check_user(user)), tokens=tokens))
