"""Turnkeep for LangGraph."""

from turnkeep import requires_extra
from turnkeep.kit import Migrated

with requires_extra("langgraph"):
    from turnkeep_langgraph._cache import TurnkeepCache
    from turnkeep_langgraph._guardrails import refusal
    from turnkeep_langgraph._middleware import TurnkeepMiddleware, recall_tool
    from turnkeep_langgraph._migrate import amigrate, migrate
    from turnkeep_langgraph._payloads import message_id
    from turnkeep_langgraph._prompt import MessageCodec
    from turnkeep_langgraph._saver import TurnkeepSaver
    from turnkeep_langgraph._store import TurnkeepStore

__all__ = [
    "MessageCodec",
    "Migrated",
    "TurnkeepCache",
    "TurnkeepMiddleware",
    "TurnkeepSaver",
    "TurnkeepStore",
    "amigrate",
    "message_id",
    "migrate",
    "recall_tool",
    "refusal",
]
