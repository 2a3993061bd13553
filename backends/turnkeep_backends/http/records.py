"""One thread's packs at the service: reading the new ones, adding one, and compacting them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from turnkeep._backend import Head, ThreadKey
from turnkeep._errors import TurnkeepError
from turnkeep._types import Item
from turnkeep.threads.lists import mint
from turnkeep_backends.http import sealing, turns
from turnkeep_backends.http.api import MAX_PAGE, Api
from turnkeep_backends.http.packs import Ledger, Pack, is_snapshot, superseded
from turnkeep_backends.http.replies import parsing
from turnkeep_backends.wire import BOOKS, PACKS

# How many packs a warm read asks for, beyond those it expects.
_WINDOW = 4
_GROWTH = 16
_READ_ATTEMPTS = 3


class Records:
    def __init__(self, api: Api, key: ThreadKey) -> None:
        self._api = api
        self._key = key
        self._namespace = (*turns.home(key), PACKS)
        self.ledger = Ledger()
        self.head: Head | None = None
        """The ledger's, moved on by the unconfirmed packs."""
        self._unconfirmed: dict[str, Pack] = {}
        """Own packs that no listing has shown yet. The ledger includes their contents."""
        self._expected = 0

    def __contains__(self, commit_id: object) -> bool:
        return commit_id in self.ledger.commits or commit_id in self._unconfirmed

    @property
    def count(self) -> int:
        """Roughly how many packs a cold read would fetch."""
        return len(self.ledger.commits) + len(self._unconfirmed) - self.ledger.compacted

    @property
    def is_assumed(self) -> bool:
        """Whether `head` is an own pack's, behind which other writers' may be hiding."""
        return bool(self._unconfirmed)

    def commits(self) -> set[str]:
        return self.ledger.commits | self._unconfirmed.keys()

    def refresh(self) -> None:
        """Read the packs that are new, or all of them if the last one read is gone."""
        for attempts_left in reversed(range(_READ_ATTEMPTS)):
            try:
                with parsing("A thread's pack"):
                    self._read()
                break
            except sealing.MissingPartsError:
                # Another process may have compacted or deleted the thread since it was listed.
                if not attempts_left:
                    raise
        # An own pack that does not count arrived just after the thread was deleted.
        for name in [name for name in self._unconfirmed if name not in self.ledger.commits]:
            self.take_back(name)
        self.head, self._unconfirmed = self.ledger.head, {}

    def _read(self) -> None:
        last = self.ledger.last
        for packs in self._listings(_WINDOW + max(self._expected, len(self._unconfirmed)), last):
            newer = packs[packs.index(last) + 1 :] if last in packs else None
            if newer is not None and self._unconfirmed.keys() <= {pack.key for pack in newer}:
                self.ledger.extend(newer, self._open)
                self._expected = len(newer)
                return
        self.ledger = Ledger.of(packs, self._open)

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
        return self._api.page(self._key.owner, BOOKS, self._namespace, limit).rows[::-1]

    def _all(self) -> list[Item]:
        while True:
            packs = self._api.items(self._key.owner, BOOKS, self._namespace)[::-1]
            if len(packs) < MAX_PAGE:
                return packs
            # That took several pages, which agree unless a compaction or a deletion came between.
            newest, known = self._newest(MAX_PAGE // _GROWTH), {pack.key for pack in packs}
            if packs[-1] in newest:
                since = newest[newest.index(packs[-1]) + 1 :]
                if not any(pack.key in known or is_snapshot(pack) for pack in since):
                    return packs

    def _open(self, item: Item) -> Pack:
        if item.key in self._unconfirmed:
            return self._unconfirmed[item.key]
        about = sealing.envelope(item.value)
        return Pack.decode(
            sealing.unseal(self._api, self._key.owner, turns.shelf(self._key), about)
        )

    def put(self, name: str, about: Mapping[str, Any], pack: Pack) -> None:
        """Store a pack. Whether it counts shows after a `refresh`."""
        key, sealed = self._key, sealing.seal(pack.encode(), name)
        sealed.store(self._api, key.owner, turns.shelf(key))
        names = {"session": key.session_id, "source": key.source, "since": self.ledger.since}
        value = sealing.wrap({**names, **about, **sealed.fields})
        self._api.note(key.owner, self._namespace, name, value, is_new=True)

    def assume(self, name: str, pack: Pack) -> None:
        """Count an own pack that no other writer's can rule out, without paying for a listing."""
        self.ledger.include(pack)
        self._unconfirmed[name] = pack
        self.head = (self.head or Head(name, name, name))._replace(revision=name)

    def take_back(self, name: str) -> None:
        """Delete an own pack that does not count, as far as the service allows."""
        with suppress(TurnkeepError):
            self._api.delete(self._key.owner, BOOKS, self._namespace, [name])
            self._api.delete(self._key.owner, BOOKS, (*turns.shelf(self._key), name))

    def compact(self) -> None:
        """Replace the packs with a snapshot of the records that are left. Call after `refresh`."""
        name = mint()
        about, pack = self.ledger.snapshot()
        if about["count"] > self.ledger.compacted:
            self.put(name, about, pack)
            self.ledger.compacted = about["count"]
        packs = self._all()
        if about["witness"] not in {pack.key for pack in packs}:
            self.take_back(name)
        self._delete(superseded(packs))

    def _delete(self, packs: Sequence[Item]) -> None:
        self._api.delete(self._key.owner, BOOKS, self._namespace, [pack.key for pack in packs])
        turns.delete_parts(self._api, self._key, [pack.value for pack in packs])
