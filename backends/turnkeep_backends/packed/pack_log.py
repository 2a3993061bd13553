"""One thread's packs in the store: reading the new ones, adding one, and compacting them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from turnkeep._backend import Head, ThreadKey
from turnkeep._errors import TurnkeepError
from turnkeep._types import Item
from turnkeep.threads.lists import mint
from turnkeep.threads.marks import WAITING
from turnkeep_backends.packed import envelopes, turns
from turnkeep_backends.packed.layout import CLIENT_SOURCE, packs_of, parts_of
from turnkeep_backends.packed.packs import Pack, Replay, is_snapshot, superseded
from turnkeep_backends.packed.store import MAX_PAGE, PlainStore
from turnkeep_backends.wire import parsing

# How many packs a warm read asks for, beyond those it expects.
_WINDOW = 4
_GROWTH = 16
_READ_ATTEMPTS = 3


class PackLog:
    def __init__(self, store: PlainStore, key: ThreadKey) -> None:
        self._store = store
        self._key = key
        self._namespace = packs_of(key)
        self.replay = Replay()
        self.head: Head | None = None
        """The replay's head, moved on by the packs that we have written since."""
        self._unlisted: dict[str, Pack] = {}
        """Our packs that no listing has shown yet. The replay includes their contents."""
        self._expected = 0
        """How many new packs the last refresh found, which sizes the next one."""

    def __contains__(self, commit_id: object) -> bool:
        return commit_id in self.replay.commits or commit_id in self._unlisted

    @property
    def count(self) -> int:
        """Roughly how many packs a cold read would fetch."""
        return len(self.replay.commits) + len(self._unlisted) - self.replay.compacted

    @property
    def has_unlisted(self) -> bool:
        """True if we have written since the last listing, so others' commits may be unseen."""
        return bool(self._unlisted)

    def commits(self) -> set[str]:
        return self.replay.commits | self._unlisted.keys()

    def refresh(self) -> None:
        """Read the packs that are new, or all of them if the last one read is gone."""
        for attempts_left in reversed(range(_READ_ATTEMPTS)):
            try:
                with parsing("A thread's pack"):
                    self._read()
                break
            except envelopes.MissingPartsError:
                # Another process may have compacted or deleted the thread since it was listed.
                if not attempts_left:
                    raise
        # A pack of ours that does not count arrived just after the thread was deleted.
        for name in [name for name in self._unlisted if name not in self.replay.commits]:
            self.roll_back(name)
        self.head, self._unlisted = self.replay.head, {}

    def _read(self) -> None:
        last = self.replay.last
        for packs in self._listings(_WINDOW + max(self._expected, len(self._unlisted)), last):
            newer = packs[packs.index(last) + 1 :] if last in packs else None
            if newer is not None and self._unlisted.keys() <= {pack.key for pack in newer}:
                self.replay.extend(newer, self._open)
                self._expected = len(newer)
                return
        self.replay = Replay.of(packs, self._open)

    def _listings(self, limit: int, last: Item | None) -> Iterator[list[Item]]:
        """Yield ever more of the newest packs, oldest first, and at last all of them.

        Each is the state of one moment: pages of different moments would not be in order.
        """
        while last and limit < MAX_PAGE:
            yield (packs := self._newest(limit))
            if len(packs) < limit:
                return
            limit *= _GROWTH
        yield self._all()

    def _newest(self, limit: int) -> list[Item]:
        return self._store.page(self._key.owner, CLIENT_SOURCE, self._namespace, limit).rows[::-1]

    def _all(self) -> list[Item]:
        while True:
            packs = self._store.items(self._key.owner, CLIENT_SOURCE, self._namespace)[::-1]
            if len(packs) < MAX_PAGE:
                return packs
            # That took several pages, which agree unless a compaction or a deletion came between.
            newest, known = self._newest(MAX_PAGE // _GROWTH), {pack.key for pack in packs}
            if packs[-1] in newest:
                since = newest[newest.index(packs[-1]) + 1 :]
                if not any(pack.key in known or is_snapshot(pack) for pack in since):
                    return packs

    def _open(self, item: Item) -> Pack:
        if item.key in self._unlisted:
            return self._unlisted[item.key]
        about = envelopes.envelope(item.value)
        return Pack.decode(envelopes.join(self._store, self._key.owner, parts_of(self._key), about))

    def put(self, name: str, about: Mapping[str, Any], pack: Pack) -> None:
        """Store a pack. Whether it counts shows after a `refresh`."""
        key, chunks = self._key, envelopes.split(pack.encode(), name)
        chunks.put_parts(self._store, key.owner, parts_of(key))
        names = {"session": key.session_id, "source": key.source, "since": self.replay.since}
        # A list of sessions reads only each thread's newest pack, unless that says it is waiting.
        waiting = {**self.replay.records.get([WAITING]), **pack.records}.get(WAITING, b"[]")
        flags = {} if waiting == b"[]" else {"waiting": True}
        value = envelopes.wrap({**names, **about, **flags, **chunks.fields})
        self._store.put_internal(key.owner, self._namespace, name, value, is_new=True)

    def assume(self, name: str, pack: Pack) -> None:
        """Count a pack of ours that no other commit can conflict with, and save a listing."""
        self.replay.include(pack)
        self._unlisted[name] = pack
        self.head = (self.head or Head(name, name, name))._replace(revision=name)

    def roll_back(self, name: str) -> None:
        """Delete a pack of ours that does not count, as far as the service allows."""
        with suppress(TurnkeepError):
            self._store.delete(self._key.owner, CLIENT_SOURCE, self._namespace, [name])
            self._store.delete(self._key.owner, CLIENT_SOURCE, (*parts_of(self._key), name))

    def compact(self) -> None:
        """Replace the packs with a snapshot of the records that are left. Call after `refresh`."""
        name = mint()
        about, pack = self.replay.snapshot()
        if about["count"] > self.replay.compacted:
            self.put(name, about, pack)
            self.replay.compacted = about["count"]
        packs = self._all()
        if about["witness"] not in {pack.key for pack in packs}:
            self.roll_back(name)
        self._delete(superseded(packs))

    def _delete(self, packs: Sequence[Item]) -> None:
        self._store.delete(
            self._key.owner, CLIENT_SOURCE, self._namespace, [pack.key for pack in packs]
        )
        turns.delete_parts(self._store, self._key, [pack.value for pack in packs])
