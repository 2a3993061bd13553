"""A conversation's title and metadata, which are its session's.

The first release kept them in the conversation's record. Those count until the session has its own.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic_ai.conversation_store import ConversationConflict, ConversationRecord

from turnkeep import Draft, SessionInfo, User
from turnkeep_pydantic_ai import _turns

NAMES = ("title", "metadata")


def in_record(record: ConversationRecord) -> dict[str, Any]:
    return {name: value for name in NAMES if (value := getattr(record, name)) is not None}


def read(
    user: User, record: ConversationRecord, listed: SessionInfo | None = None
) -> ConversationRecord:
    """Return a record with its session's details. A `listed` session saves a read."""
    if listed and not in_record(record):
        return replace(record, title=listed.title, metadata=listed.metadata or None)
    with user.history.details_thread(record.conversation_id).read() as view:
        return replace(record, **view.details)


def write(
    user: User, record: ConversationRecord, details: Mapping[str, Any], expected: Mapping[str, Any]
) -> ConversationRecord:
    """Change the details if they are as `expected`, and return the record with them."""

    def change(draft: Draft) -> ConversationRecord:
        now = replace(record, **draft.details)
        if any(getattr(now, name) != value for name, value in expected.items()):
            raise ConversationConflict(record.conversation_id)
        as_json = json.loads(_turns.dump_record(replace(now, **details)))
        draft.update_details({name: as_json[name] for name in {*in_record(now), *details}})
        return replace(record, **draft.details)

    return user.history.details_thread(record.conversation_id).update(change)
