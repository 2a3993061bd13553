"""All that this adapter uses of LlamaIndex and Pydantic that they do not promise to keep.

`tests/adapters/llamaindex/test_compat.py` has a test for each. `TurnkeepMemory` also overrides
`Memory._estimate_token_count`, which is tested there too. `test_migrate.py` covers
`row_timestamps`.
"""

from typing import Any, TypeVar

from llama_index.core.base.llms.types import ChatMessage, TextBlock
from llama_index.core.memory import Memory
from llama_index.core.storage.chat_store.base import BaseChatStore
from llama_index.core.storage.chat_store.loading import RECOGNIZED_CHAT_STORES
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore
from llama_index.core.workflow import Context
from llama_index_instrumentation.dispatcher import active_instrument_tags
from pydantic import BaseModel

M = TypeVar("M", bound=BaseModel)

# The keys of a context's store in which agents keep their run.
MEMORY, AGENT_NAME, QUESTION, STATE = "memory", "current_agent_name", "user_msg_str", "state"

# These hold every field, so an assignment never changes them and messages can share them.
_FIELDS_SET: dict[type, set[str]] = {cls: set(cls.model_fields) for cls in (ChatMessage, TextBlock)}
_set_dict, _set_fields_set, _set_extra, _set_private = (
    vars(BaseModel)[f"__{slot}__"].__set__
    for slot in ("dict", "pydantic_fields_set", "pydantic_extra", "pydantic_private")
)


def construct(cls: type[M], fields: dict[str, Any]) -> M:
    """A faster `model_construct`, given every field. The stock one would be most of a read."""
    model = object.__new__(cls)
    _set_dict(model, fields)
    _set_fields_set(model, _FIELDS_SET[cls])
    _set_extra(model, None)
    _set_private(model, None)
    return model


def workflow_of(step: Context[Any]) -> object:
    """Return the workflow that a running step belongs to."""
    return step._face._workflow


def run_id() -> str | None:
    """Return the id of the workflow run that is under way, which is new for a resumed one too."""
    found: str | None = active_instrument_tags.get().get("llamaindex.run_id")
    return found


def is_run_span(span_id: str) -> bool:
    """Return whether a span covers a whole workflow run, and not one step of it."""
    return span_id.partition("-")[0].endswith(".run")


async def archive_overflow(memory: Memory) -> None:
    """Archive the oldest messages until the rest fit the memory's token limit."""
    await memory._manage_queue()


def register_chat_store(cls: type[BaseChatStore]) -> None:
    """Let a buffer find this class when it is rebuilt from JSON, as between two runs."""
    RECOGNIZED_CHAT_STORES[cls.class_name()] = cls  # type: ignore[assignment]


async def row_timestamps(store: SQLAlchemyChatStore, key: str) -> list[int]:
    """Return when each of a key's messages was written, in nanoseconds and in their order."""
    open_session, table = await store._initialize()
    query = table.select().with_only_columns(table.c.timestamp).where(table.c.key == key)
    async with open_session() as session:
        return sorted(await session.scalars(query))
