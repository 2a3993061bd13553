"""Writes a database as JSON entries, from one snapshot and a few rows at a time."""

from collections.abc import Iterator

from turnkeep._backend import SHARED_USER, Owner
from turnkeep._transfer import Entry
from turnkeep_backends.sql import clock, users
from turnkeep_backends.sql.codec import ColumnCodec
from turnkeep_backends.sql.database import Reader
from turnkeep_backends.sql.items import ITEM_COLUMNS, UNEXPIRED, read_item
from turnkeep_backends.sql.memory import SqlMemory
from turnkeep_backends.sql.memory.transfer import dump
from turnkeep_backends.sql.queue import IS_EXTRACTION, ExtractionInput
from turnkeep_backends.sql.turns import SELECT_TURNS, read_turn
from turnkeep_backends.transfer.entries import (
    END,
    FIELDS,
    FORMAT,
    HEADER,
    if_set,
    item_entry,
    record_entry,
    turn_entry,
)


def _write_time(micros: int | None) -> str | None:
    return None if micros is None else clock.from_micros(micros).isoformat()


def _remark(kind: str, session: str | None, text: str, said_at: str | None) -> Entry:
    return {"type": "remark", "kind": kind, "session": session, "text": text, "said_at": said_at}


class Exporter:
    def __init__(self, snapshot: Reader, codec: ColumnCodec, memory: SqlMemory) -> None:
        self._db = snapshot
        self._codec = codec
        self._memory = memory

    def entries(self, tenant: str | None, user: str | None, *, keys: bool) -> Iterator[Entry]:
        """Yield everything, a tenant's data, or one user's with the tenant items that they own."""
        self._db.query("SELECT 1 FROM turnkeep_format")  # A snapshot starts with its first read.
        yield {"type": HEADER, "format": FORMAT}
        if user is None:
            yield from self._everyone(tenant)
        else:
            yield from self._one_user(Owner(tenant or "default", user))
        if keys and tenant is None and user is None:
            yield from self._keys()
        yield {"type": END}

    def _everyone(self, tenant: str | None) -> Iterator[Entry]:
        of_tenant, params = ("1 = 1", ()) if tenant is None else ("tenant = ?", (tenant,))
        # Tenants' items come first, because users' facts may cite them.
        for test in ("=", "<>"):
            select = f"tenant, name FROM users WHERE {of_tenant} AND name {test} ?"
            for user_id, *owner in self._db.paged("id", select, *params, SHARED_USER):
                yield from self._user(user_id, Owner(*owner))

    def _one_user(self, owner: Owner) -> Iterator[Entry]:
        found, remarks = users.find(self._db, owner), self._remarks(owner)
        if found and self._db.one("SELECT 1 FROM items WHERE owner_id = ? LIMIT 1", found.id):
            yield {"type": "user", "tenant": owner.tenant, "user": SHARED_USER}
            yield from self._items("owner_id", found.id)
        if found:
            yield from self._user(found.id, owner)
        for number, remark in enumerate(remarks):
            if not (number or found):
                yield {"type": "user", "tenant": owner.tenant, "user": owner.user}
            yield remark

    def _remarks(self, speaker: Owner) -> Iterator[Entry]:
        """Yield what a user said in others' threads, and the statements drawn from it."""
        theirs = "JOIN users u ON u.id = t.user_id WHERE u.tenant = ? AND speaker = ?"
        for _, session, content, said_at in self._db.paged(
            "t.id",
            "s.name, content, coalesce(occurred_at, t.created_at) FROM turns t"
            f" JOIN sessions s ON s.id = t.session_id {theirs}",
            *speaker,
        ):
            if text := self._codec.unpack_text(content):
                yield _remark("turn", session, text, _write_time(said_at))
        for (user_id,) in self._db.query(f"SELECT DISTINCT u.id FROM sayings t {theirs}", *speaker):
            for each in dump(self._memory, self._db, user_id):
                if each.get("speaker") == speaker.user:
                    yield _remark("saying", each.get("session_id"), each["text"], each["said_at"])

    def _user(self, user_id: int, owner: Owner) -> Iterator[Entry]:
        paused = bool(self._db.value("SELECT paused FROM users WHERE id = ?", user_id))
        yield {"type": "user", "tenant": owner.tenant, "user": owner.user} | if_set(paused=paused)
        settings = "remember FROM session_settings WHERE user_id = ?"
        for name, remember in self._db.paged("name", settings, user_id, start=""):
            yield {"type": "settings", "session": name, "remember": bool(remember)}
        yield from self._sessions(user_id)
        yield from self._turns(user_id)
        yield from self._records(user_id)
        yield from self._items("user_id", user_id)
        # Before the tombstones, which bar the words of the jobs that are queued ahead of them.
        yield from self._extractions(user_id)
        yield from dump(self._memory, self._db, user_id)

    def _sessions(self, user_id: int) -> Iterator[Entry]:
        for _, name, source, revision, pinned, claim, created_at, updated_at in self._db.paged(
            "s.id",
            "s.name, s.source, revision, pinned, c.session_id, created_at, updated_at"
            " FROM sessions s LEFT JOIN claims c ON c.session_id = s.id WHERE user_id = ?",
            user_id,
        ):
            yield {
                "type": "session",
                "session": name,
                "source": source,
                "revision": revision,
                "pinned": bool(pinned),
                "claimed": claim is not None,
                "created_at": _write_time(created_at),
                "updated_at": _write_time(updated_at),
            }

    def _turns(self, user_id: int) -> Iterator[Entry]:
        for _, ref, key, metadata, retracted, muted, *row in self._db.paged(
            "t.id",
            "ref, idempotency_key, metadata, retracted, muted,"
            f"{SELECT_TURNS.removeprefix('SELECT')} WHERE t.user_id = ?",
            user_id,
        ):
            yield turn_entry(read_turn(self._codec, tuple(row)), ref) | {
                "idempotency_key": key,
                "metadata": self._codec.unpack_json(metadata),
                **if_set(retracted=bool(retracted), muted=bool(muted)),
            }

    def _records(self, user_id: int) -> Iterator[Entry]:
        threads = "name, source FROM sessions WHERE user_id = ? AND revision IS NOT NULL"
        for row_id, name, source in self._db.paged("id", threads, user_id):
            records = "value FROM records WHERE session_id = ?"
            for key, value in self._db.paged("key", records, row_id, start=""):
                yield record_entry(name, source, key, self._codec.unpack(value))

    def _items(self, column: str, user_id: int) -> Iterator[Entry]:
        for _, owner, indexed, ttl, metadata, *row in self._db.paged(
            "version",
            "(SELECT name FROM users u WHERE u.id = owner_id), indexed, ttl, metadata,"
            f" {ITEM_COLUMNS} FROM items WHERE {column} = ? AND {UNEXPIRED}",
            user_id,
            clock.now(),
        ):
            item = read_item(self._codec, tuple(row))
            seconds = None if ttl is None else ttl / clock.SECOND
            yield item_entry(item, bool(indexed), self._codec.unpack_json(metadata), owner, seconds)

    def _extractions(self, user_id: int) -> Iterator[Entry]:
        jobs = f"subject, session, payload, muted FROM jobs WHERE user_id = ? AND {IS_EXTRACTION}"
        for _, subject, session, payload, muted in self._db.paged("id", jobs, user_id):
            words = ExtractionInput.unpack(self._codec, payload)
            yield {
                "type": "extraction",
                "source_id": subject,
                "session": session,
                "source": words.source,
                "text": words.text,
                "occurred_at": words.occurred_at.isoformat(),
                "metadata": words.metadata,
                "replay_key": words.replay_key,
                **if_set(speaker=words.speaker, muted=bool(muted)),
            }

    def _keys(self) -> Iterator[Entry]:
        for kind, table in (("api_key", "api_keys"), ("api_usage", "api_usage")):
            for row in self._db.query(f"SELECT {', '.join(FIELDS[kind])} FROM {table}"):
                yield {"type": kind} | {
                    name: _write_time(value) if name.endswith("_at") else value
                    for name, value in zip(FIELDS[kind], row, strict=True)
                }
