"""All that this adapter uses of Pydantic AI that Pydantic AI does not promise to keep.

That is the current run's context, and how its messages hold their state, which lets a cached one be
copied several times faster than by parsing or `deepcopy`. In `tests/adapters/pydantic_ai/`,
`test_compat.py` tests each class, `test_control.py` the context, and `test_migrate.py` the
listing of the harness's SQLite store.
"""

from copy import deepcopy
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from pydantic_ai import RunContext, messages
from pydantic_ai._run_context import get_current_run_context
from pydantic_ai.conversation_store import ConversationStore
from pydantic_ai.usage import RequestUsage

from turnkeep import async_twin

_IMMUTABLE = frozenset({type(None), str, bool, int, float, bytes, datetime, timedelta, Decimal})
# These keep all their state in `__dict__`.
PLAIN = frozenset(
    {
        messages.ModelRequest,
        messages.ModelResponse,
        messages.SystemPromptPart,
        messages.TextPart,
        messages.ThinkingPart,
        messages.ToolCallPart,
        messages.ToolReturnPart,
        messages.UserPromptPart,
        RequestUsage,
    }
)


def calling_tool() -> RunContext[Any] | None:
    """Return the context of the tool call that this code is running in, or None."""
    ctx = get_current_run_context()
    return ctx if ctx is not None and ctx.tool_name is not None else None


async def conversation_ids(store: ConversationStore) -> list[str]:
    """Return a store's ids, oldest first. One damaged record would fail `read_records` whole."""
    if type(store).__module__ != "pydantic_ai_harness.conversation_store._sqlite":
        return [record.conversation_id for record in reversed(await store.read_records())]

    def query(sqlite_store: Any) -> list[str]:
        with sqlite_store._connected() as connection:
            sql = "SELECT conversation_id FROM conversation_records ORDER BY updated_at"
            return [row[0] for row in connection.execute(sql)]

    return await async_twin(query)(store)


def copy_message(message: messages.ModelMessage) -> messages.ModelMessage:
    """Return an equal message that shares nothing changeable with this one."""
    copy: messages.ModelMessage = _copy(message)
    return copy


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind is list:
        return [item if type(item) in _IMMUTABLE else _copy(item) for item in value]
    if kind is dict:
        result = value.copy()
        for key, item in value.items():
            if type(item) not in _IMMUTABLE:
                result[key] = _copy(item)
        return result
    if kind not in PLAIN:
        return deepcopy(value)
    result = object.__new__(kind)
    # An object that is given a whole `__dict__` is slower to read, and a run reads each many times.
    for name, item in value.__dict__.items():
        setattr(result, name, item if type(item) in _IMMUTABLE else _copy(item))
    return result
