"""Turnkeep for LangGraph."""

from turnkeep import requires_extra

with requires_extra("langgraph"):
    from turnkeep_langgraph._saver import TurnkeepSaver

__all__ = [
    "TurnkeepSaver",
]
