"""The server's log of the commits that it has stored, by which a thread is safe to use remotely."""

from collections.abc import Mapping
from typing import NamedTuple

from turnkeep._backend import Commit, Head, ThreadKey
from turnkeep.threads.replica import ALL_KEYS
from turnkeep_backends.conflicts import conflict
from turnkeep_backends.packed.either import IsPackedError
from turnkeep_backends.sql import users
from turnkeep_backends.sql.backend import Engine
from turnkeep_backends.sql.turns import open_session

_MAX_BEHIND = 200
_SELECT = (
    "SELECT parent, keys FROM api_commits WHERE session_id = (SELECT s.id FROM sessions s"
    " JOIN users u ON u.id = s.user_id"
    " WHERE u.tenant = ? AND u.name = ? AND s.source = ? AND s.name = ?) AND name = ?"
)


class Changes(NamedTuple):
    head: Head | None
    records: Mapping[str, bytes]
    complete: bool
    """Whether these are all of the thread's records, and not only the ones that changed."""


class Outcome(NamedTuple):
    head: Head
    previous: Head | None
    repeated: bool
    """Whether the commit had been stored before, so that `previous` is `head`."""


class LoggedThread:
    """A thread in rows, for one request. Making it raises `IsPackedError` if there are packs.

    The first release could leave a thread in both forms. Its clients saw the packs, and so the
    server goes on showing those, while a direct connection goes on showing the rows.
    """

    def __init__(self, engine: Engine, key: ThreadKey) -> None:
        self._engine = engine
        self._db = engine.tables.db
        self._codec = engine.tables.codec
        self._key = key
        self._names = (*key.owner, key.source, key.session_id)
        self._refuse_packs()
        self.rows = engine.thread(key)

    def _refuse_packs(self) -> None:
        if self._engine.packed.has_packs(self._key):
            raise IsPackedError

    def changes(self, since: Head | None) -> Changes:
        """Return what a copy of the records that was right at `since` lacks."""
        with self._db.snapshot():
            if (head := self.rows.head()) is None:
                return Changes(None, {}, complete=True)
            if since and (keys := self._keys_put(since, head)) is not None:
                return Changes(head, self.rows.get(keys), complete=False)
            return Changes(head, dict(self.rows.scan(ALL_KEYS)), complete=True)

    def _keys_put(self, since: Head, head: Head) -> list[str] | None:
        """Return None if the log cannot tell, as after a removal or a direct commit."""
        if (since.incarnation, since.epoch) != (head.incarnation, head.epoch):
            return None
        keys: set[str] = set()
        revision = head.revision
        for _ in range(_MAX_BEHIND):
            if revision == since.revision:
                return list(keys)
            row = self._db.one(_SELECT, *self._names, revision)
            if row is None or row[0] is None:
                break
            revision = row[0]
            keys.update(self._codec.unpack_json(row[1]) or ())
        return None

    def commit(self, commit: Commit) -> Outcome:
        """Store a commit once, even if it is sent again after other writers' commits."""
        owner, source, name = self._key
        with self._db.write() as tx:
            session = open_session(tx, users.lock(tx, owner).id, name, source)
            # A direct connection's commit of records alone locks the session, and not the user.
            tx.query("UPDATE sessions SET epoch = epoch WHERE id = ?", session.id)
            self._refuse_packs()
            previous = self.rows.head()
            if previous and tx.one(_SELECT, *self._names, commit.id):
                return Outcome(previous, previous, repeated=True)
            if commit.incarnation not in (None, previous and previous.incarnation):
                raise conflict(self._key, deleted=True)
            head = self.rows.commit(commit)
            put = [key for key, value in commit.records.items() if value is not None]
            tx.query(
                "INSERT INTO api_commits (session_id, name, parent, keys) VALUES (?, ?, ?, ?)"
                " ON CONFLICT DO NOTHING",
                session.id,
                commit.id,
                previous and previous.revision,
                self._codec.pack_json(put or None),
            )
        return Outcome(head, previous, repeated=False)
