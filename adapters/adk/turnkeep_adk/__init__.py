"""Turnkeep for Google ADK: a session service, a memory service and a plugin for prompts."""

from turnkeep import requires_extra

with requires_extra("adk"):
    from turnkeep_adk._memory import TurnkeepMemoryService
    from turnkeep_adk._migrate import amigrate, migrate
    from turnkeep_adk._plugin import TurnkeepPlugin
    from turnkeep_adk._prompt import MessageCodec
    from turnkeep_adk._registry import register_services
    from turnkeep_adk._sessions import TurnkeepSessionService

__all__ = [
    "MessageCodec",
    "TurnkeepMemoryService",
    "TurnkeepPlugin",
    "TurnkeepSessionService",
    "amigrate",
    "migrate",
    "register_services",
]
