"""Turnkeep for LlamaIndex: chat stores, a memory that recalls facts, and paused workflows."""

from turnkeep import requires_extra

with requires_extra("llamaindex"):
    from turnkeep_llamaindex._contexts import (
        aload_context,
        asave_context,
        load_context,
        save_context,
    )
    from turnkeep_llamaindex._memory import TurnkeepMemory, create_memory
    from turnkeep_llamaindex._migrate import amigrate, migrate
    from turnkeep_llamaindex._prompt import MessageCodec
    from turnkeep_llamaindex._recall import RecallBlock
    from turnkeep_llamaindex._stores import TurnkeepChatStore, TurnkeepDBChatStore

__all__ = [
    "MessageCodec",
    "RecallBlock",
    "TurnkeepChatStore",
    "TurnkeepDBChatStore",
    "TurnkeepMemory",
    "aload_context",
    "amigrate",
    "asave_context",
    "create_memory",
    "load_context",
    "migrate",
    "save_context",
]
