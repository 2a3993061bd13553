"""Every name that the saver takes from LangGraph's private or beta surface.

A release that lacks one can never hand the saver such a value, so its stand-in matches nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

RUNTIME_KEY = "__pregel_runtime"
DURABILITY_KEY = "__pregel_durability"
CHECKPOINTER_KEY = "__pregel_checkpointer"
READ_KEY = "__pregel_read"
SCRATCHPAD_KEY = "__pregel_scratchpad"
CHECKPOINT_MAP_KEY = "checkpoint_map"


def _optional(module: str, name: str, default: Any = None) -> Any:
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

SAFE_TYPES: frozenset[tuple[str, ...]] = _optional("serde._msgpack", "SAFE_MSGPACK_TYPES", set())
STRICT: bool = _optional("serde._msgpack", "STRICT_MSGPACK_ENABLED", False)

__all__ = [
    "CHECKPOINTER_KEY",
    "CHECKPOINT_MAP_KEY",
    "DURABILITY_KEY",
    "READ_KEY",
    "RUNTIME_KEY",
    "SAFE_TYPES",
    "SCRATCHPAD_KEY",
    "STRICT",
    "DeltaSnapshot",
    "Transcript",
    "TranscriptConflictError",
    "TranscriptEntry",
    "TranscriptRef",
    "TranscriptWrite",
]
