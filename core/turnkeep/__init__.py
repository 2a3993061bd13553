"""Verbatim history, namespaced state and extracted memory for agents. Start with `connect`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from turnkeep._async import async_twin
from turnkeep._brief import Brief, Line, Quote
from turnkeep._connect import aconnect, connect
from turnkeep._errors import (
    AuthError,
    ConflictError,
    DataError,
    OwnershipError,
    QuotaError,
    TurnkeepError,
    UnavailableError,
    UnsupportedError,
    ValidationError,
)
from turnkeep._history import History
from turnkeep._keep import Keep, User
from turnkeep._memory import Memory
from turnkeep._models import (
    Classifier,
    Embedder,
    Extractor,
    Statement,
    Summariser,
    Utterance,
    Verdict,
)
from turnkeep._parts import Attachment, ToolCall, ToolResult
from turnkeep._state import State
from turnkeep._transfer import Loaded
from turnkeep._types import (
    Deleted,
    Fact,
    Hit,
    Item,
    Relation,
    Removed,
    SessionInfo,
    ThreadTurn,
    Turn,
    Usage,
)
from turnkeep._undated import is_undated, undated
from turnkeep.threads.directory import Directory
from turnkeep.threads.thread import Thread
from turnkeep.threads.views import Draft, View

if TYPE_CHECKING:
    from turnkeep._classes import imported_class, rebuild
    from turnkeep._extras import requires_extra
    from turnkeep.context import Budget
    from turnkeep_memory.extraction.llm import LLMExtractor
    from turnkeep_memory.extraction.llm_embedder import OpenAIEmbedder
    from turnkeep_memory.extraction.policy import Policy
    from turnkeep_memory.search.onnx import OnnxEmbedder

# Loaded on first use, so that importing the package brings in no driver or HTTP client.
_LAZY = {
    "Budget": "turnkeep.context",
    "LLMExtractor": "turnkeep_memory.extraction.llm",
    "OnnxEmbedder": "turnkeep_memory.search.onnx",
    "OpenAIEmbedder": "turnkeep_memory.extraction.llm_embedder",
    "Policy": "turnkeep_memory.extraction.policy",
    "imported_class": "turnkeep._classes",
    "rebuild": "turnkeep._classes",
    "requires_extra": "turnkeep._extras",
}

__all__ = [
    "Attachment",
    "AuthError",
    "Brief",
    "Budget",
    "Classifier",
    "ConflictError",
    "DataError",
    "Deleted",
    "Directory",
    "Draft",
    "Embedder",
    "Extractor",
    "Fact",
    "History",
    "Hit",
    "Item",
    "Keep",
    "LLMExtractor",
    "Line",
    "Loaded",
    "Memory",
    "OnnxEmbedder",
    "OpenAIEmbedder",
    "OwnershipError",
    "Policy",
    "QuotaError",
    "Quote",
    "Relation",
    "Removed",
    "SessionInfo",
    "State",
    "Statement",
    "Summariser",
    "Thread",
    "ThreadTurn",
    "ToolCall",
    "ToolResult",
    "Turn",
    "TurnkeepError",
    "UnavailableError",
    "UnsupportedError",
    "Usage",
    "User",
    "Utterance",
    "ValidationError",
    "Verdict",
    "View",
    "aconnect",
    "async_twin",
    "connect",
    "imported_class",
    "is_undated",
    "rebuild",
    "requires_extra",
    "undated",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'turnkeep' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)
