"""Stores an export. Rows that already exist, in the same or a newer version, are kept."""

from collections import Counter
from dataclasses import dataclass, field

from turnkeep._backend import WORKING_SOURCE, NewItem, Owner
from turnkeep._errors import ValidationError
from turnkeep._transfer import Entry
from turnkeep_backends.sql import clock, ids, users
from turnkeep_backends.sql.database import Reader, Tx
from turnkeep_backends.sql.items import pack_namespace
from turnkeep_backends.sql.memory import SqlMemory
from turnkeep_backends.sql.memory.transfer import load
from turnkeep_backends.sql.queue import IS_EXTRACTION, ExtractionInput
from turnkeep_backends.sql.state import SqlState
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.threads import insert_claim, put_records
from turnkeep_backends.sql.turns import SessionRow, encode_turn, insert_turn, open_session
from turnkeep_backends.transfer.checking import different_thread
from turnkeep_backends.transfer.disk_map import DiskMap
from turnkeep_backends.transfer.entries import END, HEADER, MEMORY_TYPES, read_entry
from turnkeep_backends.transfer.memory_entries import cited_ids

_PAGE = 100
_ROW_TIMES = {"created_at", "updated_at", "expires_at", "revoked_at"}


def check_session(db: Reader, owner: Owner, entry: Entry) -> None:
    """Refuse a thread whose id is another's here: each has its own latest checkpoint."""
    if entry["source"] == WORKING_SOURCE:
        return  # Its records stand alone, so two can be merged.
    for user, created_at, revision, claim in db.query(
        "SELECT u.name, s.created_at, s.revision, c.session_id FROM sessions s"
        " JOIN users u ON u.id = s.user_id LEFT JOIN claims c ON c.session_id = s.id"
        " WHERE s.id IN (SELECT session_id FROM claims WHERE tenant = ? AND source = ? AND name = ?"
        " UNION SELECT id FROM sessions WHERE source = ? AND name = ?"
        f" AND user_id = {users.ID})",
        owner.tenant,
        *(entry["source"], entry["session"]) * 2,
        *owner,
    ):
        if (
            (revision and entry["revision"] and created_at != clock.to_micros(entry["created_at"]))
            if user == owner.user
            else (claim and entry["claimed"])
        ):
            raise ValidationError(different_thread(entry["session"]))


@dataclass(slots=True)
class _Merge:
    """How a thread that both sides have compares with the export's version of it."""

    name: str
    is_export_newest: bool
    only_here: int
    """How many of its turns the export has not had so far."""
    only_there: int = 0
    restored: list[str] = field(default_factory=list)
    """The turns that are taken back here, and not in the export."""

    @property
    def is_mixed(self) -> bool:
        """Whether it now has turns that its later version lacks."""
        return bool(self.only_here if self.is_export_newest else self.only_there)


class Loader:
    """Stores checked entries in order. `seen` maps exported ids to new ones, and finds repeats."""

    def __init__(self, tables: Tables, memory: SqlMemory, state: SqlState, seen: DiskMap) -> None:
        self._tables = tables
        self._codec = tables.codec
        self._memory = memory
        self._state = state
        self._seen = seen
        self._owner: Owner | None = None
        self._user_id = 0
        self._gathered: list[Entry] = []
        """Entries of the current user's memory, which must be stored together."""
        self._retracted: dict[str, bool] = {}
        self._has_queued = False
        self._merges: dict[int, _Merge] = {}
        """The current user's, by session."""
        self._mixed: list[str] = []
        self.stored: Counter[str] = Counter()
        """By type."""
        self.present = 0
        self.tenants: dict[str, None] = {}

    @property
    def notes(self) -> list[str]:
        """What `Loaded.not_loaded` is to say."""
        if not (mixed := self._mixed):
            return []
        return [
            f"The later version alone of {len(mixed):,} of the threads, such as "
            f"{', '.join(mixed[:3])}. Each also has turns that were deleted from that version or "
            "written only to the other. To take the export's, delete the thread and load again."
        ]

    def store(self, tx: Tx, batch: list[Entry], *, is_last: bool) -> None:
        if self._owner:
            self._user_id = users.lock(tx, self._owner).id
        for kind, entry in map(read_entry, batch):
            self._store(tx, kind, entry)
        if is_last:
            self._store_memory(tx)
            self._finish_merges()
        self._apply_marks(tx)

    def _store(self, tx: Tx, kind: str, entry: Entry) -> None:
        if kind in MEMORY_TYPES:
            self._gathered.append(entry)
            # Utterances come first and stand alone.
            if len(self._gathered) >= _PAGE and kind == self._gathered[0]["type"] == "utterance":
                self._store_memory(tx)
            return
        self._store_memory(tx)
        if kind == "user":
            self._finish_merges()
            self._apply_marks(tx)
            self._owner = Owner(entry["tenant"], entry["user"])
            self._user_id = users.lock(tx, self._owner).id
            self.tenants[self._owner.tenant] = None
            if entry["paused"]:
                tx.query("UPDATE users SET paused = 1 WHERE id = ?", self._user_id)
            self._index_queued_extractions(tx)
        elif kind not in (HEADER, END):
            entry |= {name: clock.to_micros(entry[name]) for name in _ROW_TIMES & entry.keys()}
            if getattr(self, f"_store_{kind}")(tx, entry):
                self.stored[kind] += 1
            else:
                self.present += 1

    def _finish_merges(self) -> None:
        for merge in self._merges.values():
            if merge.is_mixed:
                self._mixed.append(merge.name)
            elif merge.is_export_newest:
                # Nothing was said here since, so these marks came from an earlier export.
                self._retracted |= dict.fromkeys(merge.restored, False)
        self._merges = {}

    def _apply_marks(self, tx: Tx) -> None:
        """Withhold what was taken back. It reads all the user's sayings, so do it in bulk."""
        self._memory.marks.set_retracted(tx, self._user_id, self._retracted)
        if self._has_queued:
            self._memory.marks.derive(tx, self._user_id)
        self._retracted, self._has_queued = {}, False

    def _new_id(self, exported_id: str | None) -> str | None:
        return self._seen.first(["id", self._tenant, exported_id])

    @property
    def _tenant(self) -> str:
        assert self._owner is not None
        return self._owner.tenant

    def _session(self, tx: Tx, entry: Entry) -> SessionRow:
        return open_session(tx, self._user_id, entry["session"], entry["source"])

    def _store_settings(self, tx: Tx, entry: Entry) -> bool:
        """A chat that is temporary on either side stays so."""
        sql = "SELECT remember FROM session_settings WHERE user_id = ? AND name = ?"
        held = tx.value(sql, self._user_id, entry["session"])
        if changes := held is None or held > entry["remember"]:
            remember = bool(entry["remember"])
            self._memory.marks.set_remember(tx, self._user_id, entry["session"], remember)
        return changes

    def _store_session(self, tx: Tx, entry: Entry) -> bool:
        existing = tx.value(
            "SELECT updated_at FROM sessions WHERE user_id = ? AND name = ? AND source = ?",
            self._user_id,
            entry["session"],
            entry["source"],
        )
        session = self._session(tx, entry)
        if is_newest := existing is None or existing <= entry["updated_at"]:
            self._seen.add(["newest", session.id], "")
        if existing is not None:
            held = self._index_stored_turns(tx, session)
            if entry["revision"]:
                assert self._owner is not None
                name = f"{session.name!r:.60} of {self._owner.user!r:.60}"
                self._merges[session.id] = _Merge(name, is_newest, only_here=held)
        tx.query(
            "UPDATE sessions SET epoch = epoch + 1, pinned = pinned | ?, updated_at = ?,"
            " created_at = CASE WHEN revision IS NULL THEN ? ELSE created_at END,"
            + (
                " revision = coalesce(revision, ?)"
                if (existing or 0) > entry["updated_at"]
                else " revision = coalesce(?, revision)"
            )
            + " WHERE id = ?",
            entry["pinned"],
            max(existing or 0, entry["updated_at"]),
            entry["created_at"],
            entry["revision"],
            session.id,
        )
        if entry["claimed"]:
            insert_claim(tx, self._tenant, session)
        return existing is None or existing < entry["updated_at"]

    def _index_stored_turns(self, tx: Tx, session: SessionRow) -> int:
        """Return how many there are."""
        after, count = (-1, 0), 0
        while rows := tx.query(
            "SELECT place, id, ref, idempotency_key, created_at, content, retracted FROM turns"
            f" WHERE session_id = ? AND (place, id) > (?, ?) ORDER BY place, id LIMIT {_PAGE}",
            session.id,
            *after,
        ):
            for _, row_id, ref, key, created_at, content, retracted in rows:
                identity = _turn_identity(
                    session, ref, key, created_at, self._codec.unpack_text(content)
                )
                self._seen.add(identity, ids.turn_id(row_id))
                if retracted:
                    self._seen.add(["retracted", ids.turn_id(row_id)], "")
            after, count = rows[-1][:2], count + len(rows)
        return count

    def _store_turn(self, tx: Tx, entry: Entry) -> bool:
        session, row_id = self._session(tx, entry), None
        same = {name: entry[name] for name in ("ref", "idempotency_key", "created_at", "content")}
        if (
            turn_id := self._seen.first(_turn_identity(session, *same.values()), remove=True)
        ) is None:
            encoded = encode_turn(
                self._tables,
                session.source,
                **same,
                role=entry["role"],
                payload_json=entry["payload"],
                occurred_at=entry["occurred_at"],
                extract=bool(entry["extract"]) and entry["role"] == "user",
                seq=entry["seq"],
                metadata=entry["metadata"],
                speaker=entry["speaker"],
                parts_json=entry["parts"],
            )
            row_id = insert_turn(self._tables, tx, session, encoded)
            turn_id = None if row_id is None else ids.turn_id(row_id)
            if entry["seq"] is not None and entry["seq"] > session.top_seq:
                tx.query("UPDATE sessions SET top_seq = ? WHERE id = ?", entry["seq"], session.id)
        if turn_id:
            self._seen.add(["id", self._tenant, entry["id"]], turn_id)
            if entry["retracted"] and self._seen.first(["newest", session.id]) is not None:
                self._retracted[turn_id] = True
            if entry["muted"]:
                self._memory.marks.set_muted(tx, [turn_id])
        if merge := self._merges.get(session.id):
            if row_id is not None:
                merge.only_there += 1
            elif turn_id:
                merge.only_here -= 1
                if not entry["retracted"] and self._seen.first(["retracted", turn_id]) is not None:
                    merge.restored.append(turn_id)
        return row_id is not None

    def _store_record(self, tx: Tx, entry: Entry) -> bool:
        address = self._session(tx, entry).id, entry["key"]
        existing = tx.value("SELECT value FROM records WHERE session_id = ? AND key = ?", *address)
        is_newest = self._seen.first(["newest", address[0]]) is not None
        if existing is not None and (
            not is_newest or self._codec.unpack(existing) == entry["value"]
        ):
            return False
        put_records(tx, address[0], {entry["key"]: self._codec.pack(entry["value"])})
        return True

    def _store_item(self, tx: Tx, entry: Entry) -> bool:
        assert self._owner is not None
        existing = tx.one(
            "SELECT id, updated_at FROM items"
            " WHERE user_id = ? AND source = ? AND namespace = ? AND key = ?",
            self._user_id,
            entry["source"],
            pack_namespace(entry["namespace"]),
            entry["key"],
        )
        if existing and existing[1] >= entry["updated_at"]:
            self._seen.add(["id", self._tenant, entry["id"]], ids.item_id(existing[0]))
            return False
        fields = ("namespace", "key", "value", "source", "text", "vectors", "metadata", "ttl")
        new = NewItem(
            **{name: entry[name] for name in fields},
            index=bool(entry["index"]),
            belongs_to=entry["owner"],
        )
        [item] = self._state.put(self._owner, [new])
        tx.query(
            "UPDATE items SET created_at = ?, updated_at = ?, expires_at = ? WHERE id = ?",
            *(entry[name] for name in ("created_at", "updated_at", "expires_at")),
            ids.item_row(item.id),
        )
        self._seen.add(["id", self._tenant, entry["id"]], item.id)
        return True

    def _store_memory(self, tx: Tx) -> None:
        if entries := self._gathered:
            cited = {source_id for entry in entries for source_id in cited_ids(entry)}
            new_ids = {old: new for old in cited if old and (new := self._new_id(old))}
            stored = load(self._memory, tx, self._user_id, entries, new_ids)
            sayings = sum(entry["type"] == "saying" for entry in entries)
            self.stored["saying"] += stored
            self.present += sayings - stored
            self._gathered = []

    def _index_queued_extractions(self, tx: Tx) -> None:
        jobs = f"payload FROM jobs WHERE user_id = ? AND {IS_EXTRACTION}"
        for _, payload in tx.paged("id", jobs, self._user_id):
            words = ExtractionInput.unpack(self._codec, payload)
            said_at = clock.to_micros(words.occurred_at)
            self._seen.add(["extraction", self._user_id, said_at, words.text], "")

    def _store_extraction(self, tx: Tx, entry: Entry) -> bool:
        subject = self._new_id(entry["source_id"])
        # An item's id stays when its value changes, so the time tells which value is meant.
        formed = "SELECT 1 FROM sayings WHERE user_id = ? AND source_id = ? AND said_at = ? LIMIT 1"
        said_at = clock.to_micros(entry["occurred_at"])
        identity = ["extraction", self._user_id, said_at, entry["text"]]
        queued = self._seen.first(identity, remove=True) is not None
        is_read = tx.one("SELECT 1 FROM utterances WHERE turn_id = ?", ids.turn_row(subject or ""))
        if queued or is_read or tx.one(formed, self._user_id, subject, said_at):
            return False
        self._tables.jobs.extract(
            tx,
            self._user_id,
            subject,
            entry["text"],
            session_id=entry["session"],
            **{name: entry[name] for name in ("occurred_at", "source", "metadata", "replay_key")},
            speaker=entry["speaker"],
            muted=bool(entry["muted"]),
        )
        self._has_queued = True
        return True

    def _store_api_key(self, tx: Tx, entry: Entry) -> bool:
        return _insert(tx, "api_keys", entry)

    def _store_api_usage(self, tx: Tx, entry: Entry) -> bool:
        return _insert(tx, "api_usage", entry)


def _turn_identity(
    session: SessionRow, ref: str | None, key: str | None, created_at: int, content: str
) -> list[object]:
    """Return a key that identifies a turn across databases, whose row ids differ."""
    return ["turn", session.id, *([ref, key] if ref or key else [created_at, content])]


def _insert(tx: Tx, table: str, entry: Entry) -> bool:
    columns, marks = ", ".join(entry), ", ".join("?" * len(entry))
    sql = f"INSERT INTO {table} ({columns}) VALUES ({marks}) ON CONFLICT DO NOTHING RETURNING 1"
    return bool(tx.query(sql, *entry.values()))
