"""A thread's records as packs, and the rule by which every reader decides which packs count.

A pack is one commit: an item that is put once under the commit's id and never changed. Taken in
the order that the service stored them, a pack counts if the incarnation it builds on is there and,
where it names a revision, the thread is at that revision.

A snapshot is a pack that stands for all commits up to one of them, its witness. It counts only
while the witness is there, so one that arrives after a deletion does not bring the thread back.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from turnkeep import _json
from turnkeep._backend import Head
from turnkeep._types import Item
from turnkeep_backends.packed.envelopes import envelope
from turnkeep_backends.record_map import RecordMap

_ENTRY_BYTES = 150


@dataclass(slots=True, repr=False)
class Pack:
    """What a pack holds beside its envelope."""

    records: Mapping[str, bytes | None] = field(default_factory=dict)
    refs: list[str] = field(default_factory=list)
    """Of the turns that were appended with it."""
    removed: dict[str, str] = field(default_factory=dict)
    """The ref of each turn that it removes, by the turn's id."""
    commits: list[str] = field(default_factory=list)
    """Those that a snapshot stands for."""

    @property
    def removes(self) -> bool:
        return bool(self.removed) or None in self.records.values()

    def encode(self) -> bytes:
        lengths = {key: None if v is None else len(v) for key, v in self.records.items()}
        contents = _json.encode([lengths, self.refs, self.removed, self.commits])
        return b"".join([contents, b"\n", *filter(None, self.records.values())])

    @classmethod
    def decode(cls, data: bytes) -> Self:
        start = data.index(b"\n") + 1
        lengths, refs, removed, commits = _json.decode(data[:start])
        records: dict[str, bytes | None] = {}
        for key, length in lengths.items():
            records[key] = None if length is None else data[start : start + length]
            start += length or 0
        return cls(records, refs, removed, commits)


Opener = Callable[[Item], Pack]


class Replay:
    """The state of a thread, rebuilt by applying its packs in order."""

    def __init__(self) -> None:
        self.head: Head | None = None
        self.since: str | None = None
        """When the thread was started."""
        self.last: Item | None = None
        """The newest pack that counts."""
        self.commits: set[str] = set()
        self.compacted = 0
        """How many of the commits a snapshot stands for."""
        self.records = RecordMap()
        self.refs: dict[str, None] = {}
        self.removed: dict[str, str] = {}

    @classmethod
    def of(cls, packs: Sequence[Item], open_pack: Opener) -> Self:
        """Replay all of a thread's packs, given oldest first."""
        replay, by_key = cls(), {pack.key: pack for pack in packs}
        if snapshot := best_snapshot(packs):
            about, pack = envelope(snapshot.value), open_pack(snapshot)
            replay.include(pack)
            replay.head, replay.since = Head(*about["head"]), about["since"]
            replay.commits, replay.last = set(pack.commits), by_key[about["witness"]]
            replay.compacted = about["count"]
        replay.extend(packs, open_pack)
        return replay

    @property
    def nbytes(self) -> int:
        entries = len(self.commits) + len(self.refs) + len(self.removed)
        return self.records.nbytes + _ENTRY_BYTES * entries

    def extend(self, packs: Sequence[Item], open_pack: Opener) -> None:
        """Add those of some newer packs, given oldest first, that count."""
        for item in packs:
            about = envelope(item.value)
            if item.key in self.commits or not self._admits(about):
                continue
            self.include(pack := open_pack(item))
            head = self.head or Head(item.key, item.key, item.key)
            self.head = Head(
                head.incarnation,
                item.key if about["revises"] else head.revision,
                item.key if pack.removes else head.epoch,
            )
            self.since = self.since or item.created_at.isoformat()
            self.last = item
            self.commits.add(item.key)

    def _admits(self, about: Mapping[str, Any]) -> bool:
        if "witness" in about:
            return False
        # Writers who start a thread at the same time all join it, each under its own first commit.
        if about["in"] is not None and about["in"] not in self.commits:
            return False
        return "after" not in about or about["after"] == (self.head and self.head.revision)

    def include(self, pack: Pack) -> None:
        """Apply a pack's contents. Applying packs again in order corrects an earlier misorder."""
        self.records.update(pack.records)
        self.removed |= pack.removed
        for ref in pack.removed.values():
            self.refs.pop(ref, None)
        self.refs |= dict.fromkeys(pack.refs)

    def reach(self, refs: Sequence[str]) -> int | None:
        """Return how many of the newest turns should include `refs`, or None if it is unknown."""
        wanted = set(refs)
        for count, ref in zip(itertools.count(1), reversed(self.refs)):
            wanted.discard(ref)
            if not wanted:
                return count
        return None

    def snapshot(self) -> tuple[dict[str, Any], Pack]:
        """Return the envelope and the contents of a pack that stands for all that was read."""
        assert self.last is not None
        about = {"witness": self.last.key, "count": len(self.commits), "head": self.head}
        records = dict(self.records.items())
        return about, Pack(records, list(self.refs), self.removed, sorted(self.commits))


def is_snapshot(pack: Item) -> bool:
    return "witness" in envelope(pack.value)


def best_snapshot(packs: Sequence[Item]) -> Item | None:
    """Return the snapshot that stands for the most commits, of those whose witness is older."""
    older: set[str] = set()
    best, most = None, 0
    for pack in packs:
        about = envelope(pack.value)
        if about.get("witness") in older and about["count"] > most:
            best, most = pack, about["count"]
        older.add(pack.key)
    return best


def superseded(packs: Sequence[Item]) -> list[Item]:
    """Return the packs, oldest first, that no reader needs now that there is a snapshot."""
    if (best := best_snapshot(packs)) is None:
        return []
    witness = [pack.key for pack in packs].index(envelope(best.value)["witness"])
    snapshots = [pack for pack in packs[witness:] if is_snapshot(pack)]
    return [pack for pack in (*packs[:witness], *snapshots) if pack is not best]
