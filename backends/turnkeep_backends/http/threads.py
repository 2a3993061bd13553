"""A thread over an API that has no transaction and no conditional write.

A commit appends its turns and then puts its pack, which is the commit point. Nothing is ever
overwritten: a commit that turns out not to count deletes what it wrote.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from turnkeep._backend import WORKING_SOURCE, Commit, Head, KeyRange, ThreadKey
from turnkeep._errors import ConflictError, QuotaError, TurnkeepError, ValidationError
from turnkeep._types import Deleted, ThreadTurn, Turn
from turnkeep.threads.lists import mint
from turnkeep_backends.http import turns as wire
from turnkeep_backends.http.api import Api
from turnkeep_backends.http.packs import Pack
from turnkeep_backends.http.records import Records
from turnkeep_backends.http.sealing import envelope, size
from turnkeep_backends.http.sessions import Sessions

# How many turns a warm read asks for, beyond those it expects.
_WINDOW = 32
_REF_BYTES = 100
# Working memory is rewritten far more often than it grows.
_WORKING_PACKS = 200


class RemoteThread:
    def __init__(self, api: Api, sessions: Sessions, key: ThreadKey) -> None:
        self._api = api
        self._sessions = sessions
        self._key = key
        self._records = Records(api, key)
        self._tried: str | None = None
        self._forget_turns()

    def _forget_turns(self) -> None:
        self._held: set[str] = set()
        """Refs that are known to be stored, beside those in packs."""
        self._anchor: Turn | None = None
        """A stored turn, whose repeat in an append shows whether the thread is still there."""
        self._logged: str | None = None
        """The id of the last turn that `log` returned."""
        self._sent_since_log = 0

    @property
    def cached_bytes(self) -> int:
        return self._records.ledger.nbytes + _REF_BYTES * len(self._held)

    def head(self) -> Head | None:
        old = self._records.head
        self._records.refresh()
        new = self._records.head
        if old and (not new or (new.incarnation, new.epoch) != (old.incarnation, old.epoch)):
            self._forget_turns()
        return new

    def get(self, keys: Sequence[str]) -> Mapping[str, bytes]:
        records = self._records.ledger.records
        return {key: records[key] for key in keys if key in records}

    def scan(self, keys: KeyRange) -> list[tuple[str, bytes]]:
        return self._records.ledger.scan(keys)

    def turns(self, refs: Sequence[str]) -> Sequence[ThreadTurn]:
        reach = self._records.ledger.reach(refs)
        limit = reach and reach + _WINDOW
        listed = self._list(limit)
        found = self._counting(listed)
        if len(listed) == limit and not found.keys() >= set(refs):
            found = self._counting(self._list(None))
        self._learn(found.values())
        # One with parts costs a retrieval, so it is read only if it was asked for.
        wanted = set(refs)
        cheap = (
            t for ref, t in found.items() if ref in wanted or "token" not in envelope(t.payload)
        )
        return [self._open(turn) for turn in cheap]

    def log(self, known: Sequence[str]) -> Sequence[ThreadTurn] | None:
        newer = self._after_last_logged(known) if known else None
        if newer is None:
            found = self._counting(self._list(None))
            if list(found)[: len(known)] != list(known):
                return None
            everything = list(found.values())
            self._logged = everything[-1].id if everything else None
            self._learn(everything)
            newer = everything[len(known) :]
        self._sent_since_log = 0
        return [self._open(turn) for turn in newer]

    def _after_last_logged(self, known: Sequence[str]) -> list[Turn] | None:
        """Return the turns that follow `known`, if a short read is enough to tell."""
        if self._logged is None:
            return None
        found = self._counting(self._list(_WINDOW + self._sent_since_log))
        ids = [turn.id for turn in found.values()]
        if self._logged not in ids:
            return None
        count = ids.index(self._logged) + 1
        # A turn may have come to count, behind that one, since it was read.
        if list(found)[:count] != list(known[-count:]):
            return None
        seen = set(known)
        newer = [turn for ref, turn in list(found.items())[count:] if ref not in seen]
        self._logged = newer[-1].id if newer else self._logged
        self._learn(newer)
        return newer

    def _list(self, limit: int | None) -> list[Turn]:
        key = self._key
        return self._api.turns(key.owner, key.session_id, key.source, limit).rows

    def _counts(self, turn: Turn) -> bool:
        scope = envelope(turn.payload).get("in", "")
        return scope in self._records and turn.id not in self._records.ledger.removed

    def _counting(self, listed: Iterable[Turn]) -> dict[str, Turn]:
        """Return the turns that are part of the thread, by ref. Racers may store one twice."""
        found: dict[str, Turn] = {}
        for turn in filter(self._counts, listed):
            found.setdefault(_ref(turn), turn)
        return found

    def _learn(self, stored: Iterable[Turn]) -> None:
        stored = list(stored)
        self._held.update(map(_ref, stored))
        # The service sends the anchor back with every append.
        candidates = stored[-8:] + ([self._anchor] if self._anchor else [])
        self._anchor = min(candidates, key=lambda t: size([t.content, t.payload]), default=None)

    def _open(self, turn: Turn) -> ThreadTurn:
        content, payload = wire.read(self._api, self._key, turn)
        return ThreadTurn(_ref(turn), turn.role, content, payload, turn.occurred_at)

    def commit(self, commit: Commit) -> Head:
        records, starts = self._records, commit.incarnation is None
        if commit.incarnation is not None and commit.incarnation not in records:
            self.head()
            if commit.incarnation not in records:
                raise _conflict(self._key, deleted=True)
        doomed = self._find(commit.removed_turns)
        pack = Pack(commit.records, removed={turn.id: _ref(turn) for turn in doomed})
        if commit.id not in records:
            if commit.conditional and records.is_assumed:
                self._check_nothing_was_missed()
            claimed = starts and self._sessions.start_thread(self._key)
            contested = commit.conditional or pack.removes or (starts and not claimed)
            self._write(commit, pack, contested)
        # A repeat gets here too, in case the first try failed after its commit point.
        self._delete_turns([turn for turn in doomed if turn.id in records.ledger.removed])
        if None in commit.records.values():
            self._compact()
        elif self._key.source == WORKING_SOURCE and records.count > _WORKING_PACKS:
            with suppress(TurnkeepError):
                self._compact()
        if records.head is None:
            raise _conflict(self._key, deleted=True)
        return records.head

    def _check_nothing_was_missed(self) -> None:
        """Being at an own revision does not show that what came before it was read."""
        known = self._records.commits()
        if self.head() is None or self._records.commits() != known:
            raise _conflict(self._key, deleted=self._records.head is None)

    def _compact(self) -> None:
        if self._records.is_assumed:
            self.head()
        if self._records.head:
            self._records.compact()

    def _find(self, refs: Sequence[str]) -> list[Turn]:
        wanted = set(refs)
        listed = self._list(None) if wanted else []
        return [turn for turn in listed if envelope(turn.payload).get("ref") in wanted]

    def _write(self, commit: Commit, pack: Pack, contested: bool) -> None:
        """Store a commit. If it is `contested`, only a listing can tell whether it counts."""
        records, starts = self._records, commit.incarnation is None
        # Turns that may have to be taken back are not shared with any other commit.
        scope = commit.id if contested or commit.incarnation is None else commit.incarnation
        fresh = self._not_held(commit)
        pack.refs = [turn.ref for turn in fresh]
        anchor = None if contested or starts else self._anchor
        outgoing = [wire.probe(self._key, anchor)] if anchor else []
        outgoing += [wire.of_thread(turn, self._key, scope) for turn in fresh]
        sending = wire.Sending(self._api, self._key, outgoing)
        has_pack = starts or commit.revises
        is_retry, self._tried = self._tried == commit.id, commit.id
        try:
            sending.send()
            if anchor and sending.stored[0].id != anchor.id:
                self._lost(anchor, sending.stored, scope)
            if has_pack:
                records.put(commit.id, _about(commit), pack)
        except (ConflictError, ValidationError):
            self._take_back(commit, sending)
            raise
        except QuotaError:
            # An earlier try may have stored the pack. So may this one, after any other error.
            if not is_retry:
                self._take_back(commit, sending)
            raise
        if contested or not (anchor or starts):
            self.head()
            if (commit.id if has_pack else scope) not in records:
                self._take_back(commit, sending)
                raise _conflict(self._key, deleted=not starts and commit.incarnation not in records)
        elif has_pack:
            records.assume(commit.id, pack)
        self._learn(sending.stored[bool(anchor) :])
        self._sent_since_log += len(fresh)

    def _not_held(self, commit: Commit) -> list[ThreadTurn]:
        fresh: dict[str, ThreadTurn] = {}
        removed = set(commit.removed_turns)
        for turn in commit.turns:
            is_held = turn.ref in self._held or turn.ref in self._records.ledger.refs
            if not is_held or turn.ref in removed:
                fresh.setdefault(turn.ref, turn)
        return list(fresh.values())

    def _lost(self, anchor: Turn, stored: list[Turn], incarnation: str) -> None:
        """Raise `ConflictError` unless the anchor was deleted alone, and not with the thread."""
        self._anchor = None
        self._delete_turns(stored[:1])
        self.head()
        if incarnation in self._records:
            # A deletion removes the turns first, so packs with no turns may be about to go.
            own = {turn.id for turn in stored}
            older = (turn for turn in self._list(None) if turn.id not in own)
            if anchor.id in self._records.ledger.removed or self._counting(older):
                return
        raise _conflict(self._key, deleted=True)

    def _take_back(self, commit: Commit, sending: wire.Sending) -> None:
        self._records.take_back(commit.id)
        sending.take_back()

    def _delete_turns(self, doomed: Sequence[Turn]) -> None:
        self._api.delete_turns(self._key.owner, [t.id for t in doomed], self._key.source, False)
        wire.delete_parts(self._api, self._key, [turn.payload for turn in doomed])

    def announce_removal(self, doomed: Sequence[Turn]) -> None:
        """Tell every process that caches the thread that these turns are being deleted."""
        if head := self.head():
            pack = Pack(removed={turn.id: _ref(turn) for turn in doomed})
            # A plan that is used up must not stand in the way of a deletion.
            with suppress(QuotaError):
                self._records.put(mint(), {"in": head.incarnation, "revises": False}, pack)

    def delete(self, expected: str | None, delete_derived_facts: bool) -> Deleted:
        if expected is not None:
            if (head := self.head()) is None or head.revision != expected:
                raise _conflict(self._key, deleted=head is None)
            # An empty commit shuts out any writer who is at the same revision.
            fence = Commit(
                id=mint(), incarnation=head.incarnation, conditional=True, expected=expected
            )
            with suppress(QuotaError):
                self.commit(fence)
        key = self._key
        deleted = self._sessions.delete(key.owner, key.session_id, key.source, delete_derived_facts)
        self._records = Records(self._api, key)
        self._forget_turns()
        return deleted


def _about(commit: Commit) -> dict[str, Any]:
    about: dict[str, Any] = {"in": commit.incarnation, "revises": commit.revises}
    return about | {"after": commit.expected} if commit.conditional else about


def _ref(turn: Turn) -> str:
    ref: str = envelope(turn.payload)["ref"]
    return ref


def _conflict(key: ThreadKey, *, deleted: bool) -> ConflictError:
    what = "was deleted" if deleted else "has changed"
    return ConflictError(
        f"Thread {key.session_id!r} {what} since it was read. Read it again, then decide."
    )
