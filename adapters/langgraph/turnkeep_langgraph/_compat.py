"""All that the adapter takes from LangGraph and Pydantic beyond their public interfaces.

`tests/adapters/langgraph/test_compat.py` checks each name against the installed versions.
"""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Final

from langchain_core.runnables import RunnableConfig
from langgraph.channels import UntrackedValue
from langgraph.constants import START
from pydantic import BaseModel

from turnkeep import UnsupportedError

# Keys of `configurable`.
RUNTIME_KEY = "__pregel_runtime"
DURABILITY_KEY = "__pregel_durability"
CHECKPOINTER_KEY = "__pregel_checkpointer"
READ_KEY = "__pregel_read"
SCRATCHPAD_KEY = "__pregel_scratchpad"
CHECKPOINT_MAP_KEY = "checkpoint_map"

DELTA_COUNTERS_KEY: Final = "counters_since_delta_snapshot"
"""In a checkpoint's metadata, has an entry for each `DeltaChannel` that is rebuilt from writes."""
NODE_RESULTS = "__pregel_ns_writes"
"""Starts the namespace of each result that a graph caches."""
NODE_PATH = "~__pregel_"
"""In the path of every task that runs a node."""
INPUT_PATH = f", {START}"
"""Ends the path of the task that writes a graph's input."""
HOOK_PATHS = (".before_agent", ".before_model")
"""End the paths of the tasks that run a middleware's hooks ahead of the model."""
MODEL_PATH = ", model"
"""Ends the path of the task in which an agent calls its model."""
LATER_STEP_PATH = "~~"
"""Under `durability="exit"`, starts the path of a `DeltaChannel` write after the first step."""
CALLER_TASK_ID = "-0000-0000-0000-00000000000"
"""In the task id of what a `Command` from the caller writes."""


def _optional(module: str, name: str, default: Any = None) -> Any:
    """Import a beta name. A release without it has no such values, so a stand-in matches none."""
    try:
        return getattr(import_module(f"langgraph.checkpoint.{module}"), name)
    except (ImportError, AttributeError):
        return type(name, (Exception,), {}) if default is None else default


if TYPE_CHECKING:
    from langgraph.checkpoint.base import TranscriptConflictError
    from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
    from langgraph.checkpoint.serde.types import _Transcript as Transcript
    from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
    from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
    from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite
else:
    TranscriptConflictError = _optional("base", "TranscriptConflictError")
    DeltaSnapshot = _optional("serde.types", "_DeltaSnapshot")
    Transcript = _optional("serde.types", "_Transcript")
    TranscriptEntry = _optional("serde.types", "_TranscriptEntry")
    TranscriptRef = _optional("serde.types", "_TranscriptRef")
    TranscriptWrite = _optional("serde.types", "_TranscriptWrite")

# Mypy lets other modules use an imported name only if it is listed here.
__all__ = [
    "DeltaSnapshot",
    "Transcript",
    "TranscriptConflictError",
    "TranscriptEntry",
    "TranscriptRef",
    "TranscriptWrite",
]

SAFE_TYPES: frozenset[tuple[str, ...]] = _optional("serde._msgpack", "SAFE_MSGPACK_TYPES", set())
STRICT: bool = _optional("serde._msgpack", "STRICT_MSGPACK_ENABLED", False)


def is_trigger(channel: str) -> bool:
    """Whether LangGraph made the channel to start nodes. It is empty between steps."""
    return channel == START or channel.startswith(("branch:", "join:"))


def is_agent(config: RunnableConfig) -> bool:
    """Whether `create_agent` made the running graph, so that its answers come from a chat model."""
    made_by = (config.get("metadata") or {}).get("ls_integration")
    return made_by in ("langchain_create_agent", "deepagents")


def resume_values(configurable: Mapping[str, Any]) -> list[Any]:
    """Return the answers that a subgraph was given, which its root graph has yet to save."""
    pad = configurable.get(SCRATCHPAD_KEY)
    return [pad.resume, pad.get_null_resume(False)] if pad else []


def read_state(read: Callable[..., Any]) -> dict[str, Any]:
    """Given a task's `READ_KEY`, return the values of its graph that a checkpoint would hold."""
    match getattr(read, "args", ()):
        case (_, {**channels}, *_):
            return dict(read([n for n, c in channels.items() if not isinstance(c, UntrackedValue)]))
    raise UnsupportedError(
        'With this version of LangGraph, a subgraph cannot be saved under durability="exit".'
    )


def config_of_calling_run() -> RunnableConfig | None:
    """Return the config of the run whose loop is reading its cache further up the call stack.

    LangGraph hands a cache no config, and sets no context variable for it.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name in ("match_cached_writes", "amatch_cached_writes"):
            loop = frame.f_locals["self"]
            configurable = loop.config["configurable"] | {CHECKPOINTER_KEY: loop.checkpointer}
            return {"configurable": configurable}
    return None


_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[f"__{slot}__"].__set__
    for slot in ("dict", "pydantic_fields_set", "pydantic_extra", "pydantic_private")
)


def restore_model(cls: type, fields: dict[str, Any]) -> Any:
    """Build a model from all its fields as unpickling does, faster than `model_construct`."""
    model: Any = object.__new__(cls)
    _set_fields(model, fields)
    _set_given(model, set(fields))
    _set_extra(model, {})
    _set_private(model, None)
    return model


def loop_of(source: object) -> asyncio.AbstractEventLoop | None:
    """Return the event loop that one of LangGraph's async savers or stores works in."""
    return getattr(source, "loop", None) or getattr(source, "_loop", None)


def has_task_paths(saver: object) -> bool:
    """False for a `SqliteSaver` on an old database that it could not add the column to."""
    return bool(getattr(saver, "_has_task_path", True))


def query(source: Any, sql: str, params: Sequence[str]) -> Any:
    """Run a query on the connection of one of LangGraph's savers or stores, under its lock."""
    if loop := loop_of(source):
        return asyncio.run_coroutine_threadsafe(_aquery(source, sql, params), loop).result()
    with (getattr(source, "cursor", None) or source._cursor)() as cursor:
        return cursor.execute(sql, params).fetchall()


async def _aquery(source: Any, sql: str, params: Sequence[str]) -> Any:
    if hasattr(source, "_cursor"):
        async with source._cursor() as cursor:
            await cursor.execute(sql, params)
            return await cursor.fetchall()
    await source.setup()
    async with source.lock:
        return await source.conn.execute_fetchall(sql, params)
