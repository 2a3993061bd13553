"""Turnkeep for Pydantic AI: a conversation store, and a capability that loads and saves for you."""

from turnkeep import requires_extra

with requires_extra("pydantic-ai"):
    from turnkeep_pydantic_ai._capability import TurnkeepCapability
    from turnkeep_pydantic_ai._migrate import amigrate, migrate
    from turnkeep_pydantic_ai._prompt import MessageCodec
    from turnkeep_pydantic_ai._store import TurnkeepConversationStore

__all__ = ["MessageCodec", "TurnkeepCapability", "TurnkeepConversationStore", "amigrate", "migrate"]
