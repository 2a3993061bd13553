"""A thread over an API that has no transaction and no conditional write.

A commit appends its turns and then puts its pack, which is the commit point. Nothing is ever
overwritten: a commit that turns out not to count deletes what it wrote.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from turnkeep._backend import WORKING_SOURCE, Commit, Head, KeyRange, ThreadKey
from turnkeep._errors import ConflictError, QuotaError, TurnkeepError, ValidationError
from turnkeep._types import Deleted, ThreadTurn, Turn
from turnkeep.threads.lists import mint
from turnkeep_backends.conflicts import conflict
from turnkeep_backends.packed import turns
from turnkeep_backends.packed.envelopes import envelope, size
from turnkeep_backends.packed.pack_log import PackLog
from turnkeep_backends.packed.packs import Pack
from turnkeep_backends.packed.sessions import PackedSessions
from turnkeep_backends.packed.store import PlainStore
from turnkeep_backends.packed.turns import Upload

# How many turns a warm read asks for, beyond those it expects.
_WINDOW = 32
_REF_BYTES = 100
# Working memory is rewritten far more often than it grows.
_WORKING_PACKS = 200


class PackedThread:
    def __init__(self, store: PlainStore, sessions: PackedSessions, key: ThreadKey) -> None:
        self._store = store
        self._sessions = sessions
        self._key = key
        self._packs = PackLog(store, key)
        self._tried: str | None = None
        """The id of the last commit that was sent, by which a retry is known."""
        self._unextracted: list[ThreadTurn] = []
        """The last commit's turns that it also retracted, if the store cannot restore them."""
        self._forget_turns()

    def _forget_turns(self) -> None:
        self._held: set[str] = set()
        """Refs that are known to be stored, beside those in packs."""
        self._anchor: Turn | None = None
        """A stored turn that each append repeats, for free, to learn if the thread was deleted."""
        self._logged: str | None = None
        """The id of the last turn that `log` returned."""
        self._sent_since_log = 0

    @property
    def cached_bytes(self) -> int:
        return self._packs.replay.nbytes + _REF_BYTES * len(self._held)

    def head(self) -> Head | None:
        old = self._packs.head
        self._packs.refresh()
        new = self._packs.head
        if old and (not new or (new.incarnation, new.epoch) != (old.incarnation, old.epoch)):
            self._forget_turns()
        return new

    def get(self, keys: Sequence[str]) -> Mapping[str, bytes]:
        return self._packs.replay.records.get(keys)

    def scan(self, keys: KeyRange) -> list[tuple[str, bytes]]:
        return self._packs.replay.records.scan(keys)

    def turns(self, refs: Sequence[str]) -> Sequence[ThreadTurn]:
        reach = self._packs.replay.reach(refs)
        limit = reach and reach + _WINDOW
        listed = self._list(limit)
        found = self.counting(listed)
        if len(listed) == limit and not found.keys() >= set(refs):
            found = self.counting(self._list(None))
        self._note_stored(found.values())
        # One with parts costs a retrieval, so it is read only if it was asked for.
        wanted = set(refs)
        cheap = (
            t for ref, t in found.items() if ref in wanted or "token" not in envelope(t.payload)
        )
        return [self._open(turn) for turn in cheap]

    def log(self, known: Sequence[str]) -> Sequence[ThreadTurn] | None:
        newer = self._after_last_logged(known) if known else None
        if newer is None:
            found = self.counting(self._list(None))
            if list(found)[: len(known)] != list(known):
                return None
            everything = list(found.values())
            self._logged = everything[-1].id if everything else None
            self._note_stored(everything)
            newer = everything[len(known) :]
        self._sent_since_log = 0
        return [self._open(turn) for turn in newer]

    def _after_last_logged(self, known: Sequence[str]) -> list[Turn] | None:
        """Return the turns that follow `known`, if a short read is enough to tell."""
        if self._logged is None:
            return None
        found = self.counting(self._list(_WINDOW + self._sent_since_log))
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
        self._note_stored(newer)
        return newer

    def _list(self, limit: int | None) -> list[Turn]:
        key = self._key
        return self._store.turns(key.owner, key.session_id, key.source, limit).rows

    def _counts(self, turn: Turn) -> bool:
        about = envelope(turn.payload)
        # A load gives turns new ids, so the id of a removed turn may be another's by now.
        is_removed = self._packs.replay.removed.get(turn.id) == about.get("ref")
        return about.get("in", "") in self._packs and not is_removed

    def counting(self, listed: Iterable[Turn]) -> dict[str, Turn]:
        """Return the turns that are part of the thread, by ref. Racers may store one twice."""
        found: dict[str, Turn] = {}
        for turn in filter(self._counts, listed):
            found.setdefault(_ref(turn), turn)
        return found

    def _note_stored(self, stored: Iterable[Turn]) -> None:
        stored = list(stored)
        self._held.update(map(_ref, stored))
        # The service sends the anchor back with every append.
        candidates = stored[-8:] + ([self._anchor] if self._anchor else [])
        self._anchor = min(candidates, key=lambda t: size([t.content, t.payload]), default=None)

    def _open(self, turn: Turn) -> ThreadTurn:
        content, payload, parts = turns.read(self._store, self._key, turn)
        speaker = turns.speaker_in(turn.payload, self._key.owner)
        return ThreadTurn(
            _ref(turn),
            turn.role,
            content,
            payload,
            turn.occurred_at,
            speaker=speaker,
            parts_json=parts,
        )

    def commit(self, commit: Commit) -> Head:
        packs, starts = self._packs, commit.incarnation is None
        if restored := [t for t in self._unextracted if commit.retracted.get(t.ref) is False]:
            # The store extracts only on an append, so these turns are replaced by themselves.
            removed = [*commit.removed_turns, *(turn.ref for turn in restored)]
            commit = replace(commit, turns=[*restored, *commit.turns], removed_turns=removed)
        if commit.incarnation is not None and commit.incarnation not in packs:
            self.head()
            if commit.incarnation not in packs:
                raise conflict(self._key, deleted=True)
        doomed = self._find(commit.removed_turns)
        pack = Pack(commit.records, removed={turn.id: _ref(turn) for turn in doomed})
        if commit.id not in packs and (starts or commit.turns or commit.revises):
            if commit.conditional and packs.has_unlisted:
                self._check_nothing_was_missed()
            claimed = starts and self._sessions.start_thread(self._key)
            contested = commit.conditional or pack.removes or (starts and not claimed)
            self._write(commit, pack, contested)
        # A repeat gets here too, in case the first try failed after its commit point.
        self._mark(commit)
        self._unextracted = [turn for turn in commit.turns if self._is_barred(turn, commit)]
        self._delete_turns([turn for turn in doomed if turn.id in packs.replay.removed])
        if None in commit.records.values():
            self._compact()
        elif self._key.source == WORKING_SOURCE and packs.count > _WORKING_PACKS:
            with suppress(TurnkeepError):
                self._compact()
        if packs.head is None:
            raise conflict(self._key, deleted=True)
        return packs.head

    def _mark(self, commit: Commit) -> None:
        marks = commit.retracted
        if marks and self._store.tracks_words():
            self._store.set_retracted(
                self._key.owner, {turn.id: marks[_ref(turn)] for turn in self._find([*marks])}
            )
        elif {ref for ref in marks if marks[ref]} - {turn.ref for turn in commit.turns}:
            self._store.warn_once(
                "A message was edited or taken back, and the facts drawn from it stay until "
                "`memory.forget` removes them. This service cannot take back a turn's facts."
            )

    def _check_nothing_was_missed(self) -> None:
        """Raise `ConflictError` if another writer committed before our latest commit, unseen."""
        known = self._packs.commits()
        if self.head() is None or self._packs.commits() != known:
            raise conflict(self._key, deleted=self._packs.head is None)

    def _compact(self) -> None:
        if self._packs.has_unlisted:
            self.head()
        if self._packs.head:
            self._packs.compact()

    def _find(self, refs: Sequence[str]) -> list[Turn]:
        wanted = set(refs)
        listed = self._list(None) if wanted else []
        return [turn for turn in listed if envelope(turn.payload).get("ref") in wanted]

    def _write(self, commit: Commit, pack: Pack, contested: bool) -> None:
        """Store a commit. If it is `contested`, only a listing can tell whether it counts."""
        packs, starts = self._packs, commit.incarnation is None
        # Turns that may have to be rolled back are not shared with any other commit.
        scope = commit.id if contested or commit.incarnation is None else commit.incarnation
        fresh = self._not_held(commit)
        pack.refs = [turn.ref for turn in fresh]
        anchor = None if contested or starts else self._anchor
        outgoing = [turns.probe(self._key, anchor)] if anchor else []
        outgoing += [turns.of_thread(turn, self._key, scope) for turn in fresh]
        upload = Upload(self._store, self._key, outgoing)
        has_pack = starts or commit.revises
        is_retry, self._tried = self._tried == commit.id, commit.id
        try:
            upload.send()
            if anchor and upload.stored[0].id != anchor.id:
                self._anchor_was_deleted(anchor, upload.stored, scope)
            if has_pack:
                packs.put(commit.id, _about(commit), pack)
        except (ConflictError, ValidationError):
            self._roll_back(commit, upload)
            raise
        except QuotaError:
            # An earlier try may have stored the pack. So may this one, after any other error.
            if not is_retry:
                self._roll_back(commit, upload)
            raise
        if contested or not (anchor or starts):
            self.head()
            if (commit.id if has_pack else scope) not in packs:
                self._roll_back(commit, upload)
                raise conflict(self._key, deleted=not starts and commit.incarnation not in packs)
        elif has_pack:
            packs.assume(commit.id, pack)
        self._note_stored(upload.stored[bool(anchor) :])
        self._sent_since_log += len(fresh)

    def _not_held(self, commit: Commit) -> list[ThreadTurn]:
        fresh: dict[str, ThreadTurn] = {}
        removed = set(commit.removed_turns)
        for turn in commit.turns:
            is_held = turn.ref in self._held or turn.ref in self._packs.replay.refs
            if not is_held or turn.ref in removed:
                is_barred = self._is_barred(turn, commit)
                fresh.setdefault(turn.ref, replace(turn, extract=False) if is_barred else turn)
        return list(fresh.values())

    def _is_barred(self, turn: ThreadTurn, commit: Commit) -> bool:
        """A store that cannot take a turn back must not learn from it in the first place."""
        return commit.retracted.get(turn.ref, False) and not self._store.tracks_words()

    def _anchor_was_deleted(self, anchor: Turn, stored: list[Turn], incarnation: str) -> None:
        """Raise `ConflictError` unless the anchor was deleted alone, and not with the thread."""
        self._anchor = None
        self._delete_turns(stored[:1])
        self.head()
        if incarnation in self._packs:
            # A deletion removes the turns first, so packs with no turns may be about to go.
            own = {turn.id for turn in stored}
            older = (turn for turn in self._list(None) if turn.id not in own)
            if anchor.id in self._packs.replay.removed or self.counting(older):
                return
        raise conflict(self._key, deleted=True)

    def _roll_back(self, commit: Commit, upload: Upload) -> None:
        self._packs.roll_back(commit.id)
        upload.roll_back()

    def _delete_turns(self, doomed: Sequence[Turn]) -> None:
        self._store.delete_turns(self._key.owner, [t.id for t in doomed], self._key.source, False)
        turns.delete_parts(self._store, self._key, [turn.payload for turn in doomed])

    def announce_removal(self, doomed: Sequence[Turn]) -> None:
        """Tell every process that caches the thread that these turns are being deleted."""
        if head := self.head():
            pack = Pack(removed={turn.id: _ref(turn) for turn in doomed})
            # A plan that is used up must not stand in the way of a deletion.
            with suppress(QuotaError):
                self._packs.put(mint(), {"in": head.incarnation, "revises": False}, pack)

    def delete(self, expected: str | None, delete_derived_facts: bool) -> Deleted:
        if expected is not None:
            if (head := self.head()) is None or head.revision != expected:
                raise conflict(self._key, deleted=head is None)
            # An empty commit shuts out any writer who is at the same revision.
            fence = Commit(
                id=mint(), incarnation=head.incarnation, conditional=True, expected=expected
            )
            with suppress(QuotaError):
                self.commit(fence)
        key = self._key
        deleted = self._sessions.delete(key.owner, key.session_id, key.source, delete_derived_facts)
        self._packs = PackLog(self._store, key)
        self._forget_turns()
        return deleted


def _about(commit: Commit) -> dict[str, Any]:
    about: dict[str, Any] = {"in": commit.incarnation, "revises": commit.revises}
    return about | {"after": commit.expected} if commit.conditional else about


def _ref(turn: Turn) -> str:
    ref: str = envelope(turn.payload)["ref"]
    return ref
