"""Erases what a user said in sessions that other users own. Those sessions still load."""

from typing import Any

from turnkeep import _json
from turnkeep._backend import Owner, ThreadKey
from turnkeep._errors import DataError
from turnkeep._types import Removed
from turnkeep_backends.packed import turns as packed_turns
from turnkeep_backends.packed.envelopes import envelope, has_envelope, wrap
from turnkeep_backends.packed.store import PlainStore
from turnkeep_backends.sql import ids, users
from turnkeep_backends.sql.database import Tx
from turnkeep_backends.sql.memory import SqlMemory
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.turns import SELECT_TURNS, read_turn

ERASED_TEXT = "[erased]"
ERASED_SPEAKER = "erased"

_REMAINS = (
    "The user's turns in other users' threads were blanked. Their attachments remain, and so does "
    "whatever replies, summaries or a framework's own state repeat of them."
)
# An orphaned job may be all that is left of a deleted turn.
_LISTENERS = (
    "SELECT u.id, u.name FROM (SELECT user_id FROM turns WHERE speaker = ?"
    " UNION SELECT user_id FROM sayings WHERE speaker = ?"
    " UNION SELECT user_id FROM jobs WHERE orphaned = 1) heard"
    " JOIN users u ON u.id = heard.user_id WHERE u.tenant = ? AND u.name <> ?"
)


def erase_speaker(tables: Tables, memory: SqlMemory, plain: PlainStore, speaker: Owner) -> Removed:
    """Work through the sessions' owners one at a time, so that two erasures cannot deadlock."""
    removed = Removed()
    for user_id, name in tables.db.query(_LISTENERS, speaker.user, speaker.user, *speaker):
        with tables.db.write() as tx:
            users.lock_id(tx, user_id)
            facts = memory.forgetting.delete_speaker(tx, user_id, speaker.user)
            turns = _blank_turns(
                tables, plain, tx, user_id, Owner(speaker.tenant, name), speaker.user
            )
            if turns or facts:
                tables.db.request_scrub(tx)
        removed += Removed(turns=turns, facts=len(facts))
    return removed + Removed(not_removed=(_REMAINS,) if removed.turns else ())


def _blank_turns(
    tables: Tables, plain: PlainStore, tx: Tx, user_id: int, owner: Owner, speaker: str
) -> int:
    codec = tables.codec
    rows = tx.query(
        "SELECT id, session_id, ref, content, payload FROM turns WHERE speaker = ? AND user_id = ?",
        speaker,
        user_id,
    )
    if not rows:
        return 0
    for row_id, _, ref, stored_content, stored_payload in rows:
        content, payload = codec.unpack_text(stored_content), codec.unpack_json(stored_payload)
        # Only a thread is rebuilt from its payloads, which point at lines by their position.
        in_thread = ref is not None or has_envelope(payload)
        if about := envelope(payload):
            # The row of a long turn has only its start. The rest is compressed, and in other rows.
            turn = read_turn(codec, tx.query(f"{SELECT_TURNS} WHERE t.id = ?", row_id)[0])
            key = ThreadKey(owner, turn.source, turn.session_id)
            try:
                content, inner, _ = packed_turns.read(plain, key, turn)
            except DataError:
                inner = b"null"  # What cannot be read must still be erased.
            packed_turns.delete_parts(plain, key, [payload])
            inner = _json.encode(_blanked(_json.decode(inner), content, speaker))
            kept = {name: about[name] for name in ("ref", "in", "speaker") if name in about}
            payload = wrap(kept | {"json": inner.decode("utf-8", "replace")})
        width = len(content) if in_thread and "\n" in content else 0
        tx.query(
            "UPDATE turns SET speaker = ?, content = ?, payload = ?, metadata = NULL,"
            " parts = NULL WHERE id = ?",
            ERASED_SPEAKER,
            codec.pack_text(ERASED_TEXT.ljust(width, ".")),
            codec.pack_json(_blanked(payload, content, speaker) if in_thread else None),
            row_id,
        )
    row_ids, sessions = [row[0] for row in rows], sorted({row[1] for row in rows})
    tables.jobs.cancel_about(tx, user_id, [*map(ids.turn_id, row_ids)])
    for table in ("utterances", "turn_vectors"):
        tx.query_in(f"DELETE FROM {table} WHERE turn_id IN (...)", values=row_ids)
    tx.query_in("UPDATE sessions SET epoch = epoch + 1 WHERE id IN (...)", values=sessions)
    tx.query_in(
        "DELETE FROM summaries WHERE user_id = ?"
        " AND session IN (SELECT name FROM sessions WHERE id IN (...))",
        user_id,
        values=sessions,
    )
    users.note_rewrite(tx, user_id)
    return len(rows)


def _blanked(value: Any, content: str, speaker: str, key: str = "") -> Any:
    """Return a payload of the same shape, without its copies of the turn's text and speaker."""
    if isinstance(value, dict):
        return {name: _blanked(each, content, speaker, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_blanked(each, content, speaker, key) for each in value]
    if key in ("content", "text") and isinstance(value, str) and f"\n{value}\n" in f"\n{content}\n":
        return ERASED_TEXT
    return ERASED_SPEAKER if key in ("name", "speaker") and value == speaker else value
