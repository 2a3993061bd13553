"""What every adapter is made from. `docs/adapters.md` shows a whole one."""

from turnkeep._check import checks_flags
from turnkeep._check import name as check_name
from turnkeep._classes import class_name, class_named
from turnkeep._filters import compile_filter
from turnkeep._message_parts import message_parts
from turnkeep._parts import TurnPart, as_json
from turnkeep._shared_cache import SharedCache
from turnkeep.kit.branches import follow_conversation
from turnkeep.kit.copies import copier
from turnkeep.kit.exchange import DirectoryExchange, Exchange, retry_stale_reads
from turnkeep.kit.guardrails import block_turns, is_outage, unblock_turns
from turnkeep.kit.listing import Listing
from turnkeep.kit.message_log import MessageLog
from turnkeep.kit.migration import Migrated, Migration, migration_twin, remainder
from turnkeep.kit.spans import TextSpans, paste_text
from turnkeep.kit.tools import recall_function
from turnkeep.kit.users import (
    UserOption,
    as_id,
    as_speaker,
    check_keep,
    check_user,
    resolve_user,
    resolve_user_id,
)
from turnkeep.kit.value_kinds import Kind
from turnkeep.kit.values import UnstorableError, ValueCodec

__all__ = [
    "DirectoryExchange",
    "Exchange",
    "Kind",
    "Listing",
    "MessageLog",
    "Migrated",
    "Migration",
    "SharedCache",
    "TextSpans",
    "TurnPart",
    "UnstorableError",
    "UserOption",
    "ValueCodec",
    "as_id",
    "as_json",
    "as_speaker",
    "block_turns",
    "check_keep",
    "check_name",
    "check_user",
    "checks_flags",
    "class_name",
    "class_named",
    "compile_filter",
    "copier",
    "follow_conversation",
    "is_outage",
    "message_parts",
    "migration_twin",
    "paste_text",
    "recall_function",
    "remainder",
    "resolve_user",
    "resolve_user_id",
    "retry_stale_reads",
    "unblock_turns",
]
