"""The LangGraph adapter's checkpoints as plain data, read without LangGraph.

They are positional MessagePack, so unlike other adapters' JSON they need a reader. The format is a
released one, and is described in that adapter's `_records`, `_values` and `_blobs`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import ormsgpack

from turnkeep import DataError
from turnkeep_tools.inspector.plain import PlainReader, as_plain
from turnkeep_tools.inspector.stops import Stop

SOURCE = "langgraph"

_Slot: TypeAlias = bytes | str
"""A packed value, or the key of the record that holds one."""

_SEPARATOR = "\x1f"
_FORMAT = 1
_TEXT, _INTEGER, _PAIRS, _OBJECT, _MESSAGE, _MESSAGES, _SEALED, _SEALED_TREE, _SHORTHAND = range(9)
_START, _SENDS = "__start__", "__pregel_tasks"
_INTERRUPT, _ERROR, _RESUME = "__interrupt__", "__error__", "__resume__"
_LATEST_UPDATES = 10


class _Write(NamedTuple):
    task_path: str
    channel: str
    slot: _Slot


class Checkpoints:
    """One thread's checkpoints, or only the latest of its root graph."""

    def __init__(self, reader: PlainReader, *, only_latest: bool = False) -> None:
        start, limit = (f"c{_SEPARATOR}", 1) if only_latest else ("c", None)
        self.reader = reader
        self.graphs: defaultdict[str, dict[str, Checkpoint]] = defaultdict(dict)
        """By namespace, which is "" for the root graph, and then by id, newest first."""
        for key, data in reader.view.records(start, reverse=True, limit=limit):
            prefix, _, checkpoint_id = key[1:].partition(_SEPARATOR)
            checkpoint = Checkpoint(self, prefix + _SEPARATOR, checkpoint_id, *_fields(data))
            self.graphs[checkpoint.namespace][checkpoint_id] = checkpoint

    def latest(self, namespace: str) -> "Checkpoint | None":
        return next(iter(self.graphs.get(namespace, {}).values()), None)

    def forks(self, namespace: str) -> set[str | None]:
        """Return the ids of the checkpoints that more than one other goes on from."""
        children = Counter(each.parent_id for each in self.graphs[namespace].values())
        return {parent_id for parent_id, count in children.items() if count > 1}

    def distinct_values(self) -> Iterator[tuple["Checkpoint", str, Any]]:
        """Yield each stored value once, with its name and the newest checkpoint that has it."""
        seen = set()
        for checkpoint in (each for graph in self.graphs.values() for each in graph.values()):
            written = [(write.channel, write.slot) for task in checkpoint.tasks for write in task]
            for channel, slot in [*checkpoint.slots.items(), *written]:
                if slot not in seen:
                    seen.add(slot)
                    yield checkpoint, channel, checkpoint.load(slot)
            own = {k: v for k, v in checkpoint.metadata.items() if k not in ("step", "parents")}
            if (text := repr(own)) not in seen:
                seen.add(text)
                yield checkpoint, "metadata", own


@dataclass(eq=False, repr=False)
class Checkpoint:
    _all: Checkpoints
    _prefix: str
    """What follows the first letter in the keys of its namespace's records."""
    id: str
    namespace: str
    parent_id: str | None
    _body: bytes
    _metadata: bytes
    _versions: dict[str, Any]
    slots: dict[str, _Slot]
    _inherited: dict[str, Any] | None = None

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """Empty if the saver's serde sealed it."""
        return found if isinstance(found := self.load(self._metadata), dict) else {}

    @cached_property
    def _details(self) -> dict[str, Any]:
        found = ormsgpack.unpackb(self._body, ext_hook=lambda code, data: None)
        return found if isinstance(found, dict) else {}

    @property
    def saved_at(self) -> datetime | None:
        return datetime.fromisoformat(time) if (time := self._details.get("ts")) else None

    @property
    def changed(self) -> list[str]:
        return [*filter(_is_state, self._details.get("updated_channels") or ())]

    @property
    def parent(self) -> "Checkpoint | None":
        return self._all.graphs[self.namespace].get(self.parent_id or "")

    def ancestors(self) -> list["Checkpoint"]:
        """Return its parent, that one's parent, and so on."""
        found, each = {self: None}, self.parent
        while each and each not in found:
            found[each], each = None, each.parent
        return [*found][1:]

    def subgraphs(self) -> list["Checkpoint"]:
        """Return the latest checkpoint of each subgraph that its tasks started."""
        latest = filter(None, map(self._all.latest, [*self._all.graphs]))
        return [c for c in latest if c.metadata.get("parents", {}).get(self.namespace) == self.id]

    @cached_property
    def tasks(self) -> list[list[_Write]]:
        """What each task that started from it has written."""
        records = self._all.reader.view.records(f"w{self._prefix}{self.id}{_SEPARATOR}")
        found = ([_Write(w[0], w[2], w[3]) for w in _fields(data)] for _, data in records)
        return sorted(filter(None, found), key=lambda task: task[0].task_path)

    def scheduled(self) -> list[str]:
        """Return the nodes that are due after it, whether or not they have run."""
        seen, nodes = self._details.get("versions_seen", {}), []
        for channel, slot in self.slots.items():
            node = _triggered(channel, None if _is_state(channel) else self.load(slot))
            if node and seen.get(node, {}).get(channel) != self._versions.get(channel):
                nodes.append(node)
        return [*self._sent_to, *sorted(set(nodes))]

    def next(self) -> list[str]:
        """Return the nodes that are due and have not finished."""
        finished = Counter(self._node(task) for task in self.tasks if _has_finished(task))
        return [*(Counter(self.scheduled()) - finished).elements()]

    def stops(self) -> Iterator[Stop]:
        for task in (task for task in self.tasks if not _has_finished(task)):
            for write in task:
                if write.channel == _ERROR:
                    yield Stop("failed", self._node(task), self.load(write.slot))
                elif write.channel == _INTERRUPT:
                    found = self.load(write.slot)
                    for each in found if isinstance(found, list) else [found]:
                        cause = each.get("value", each) if isinstance(each, dict) else each
                        yield Stop("paused", self._node(task), cause)

    def writes(self) -> Iterator[tuple[str, str, Any]]:
        """Yield the node, the channel and the value of each write of its tasks, but for edges."""
        for task in self.tasks:
            for write in task:
                if not write.channel.startswith(("branch:", "join:")):
                    yield self._node(task), write.channel, self.load(write.slot)

    def values(self) -> dict[str, Any]:
        """Return the graph's state, and any input or `Send`s that have yet to be taken up."""
        shown = (name for name in self.slots if _is_state(name) or name in (_START, _SENDS))
        values = {name: self.load(self.slots[name]) for name in sorted(shown)}
        for name in self.metadata.get("counters_since_delta_snapshot", ()):
            if name not in values:
                values[name] = self._deltas(name)
        return {name: value for name, value in values.items() if value or name != _SENDS}

    def _deltas(self, channel: str) -> dict[str, Any]:
        """Return what a `DeltaChannel` is rebuilt from, since only its reducer can do that."""
        seed, updates = None, list[_Slot]()
        for each in [self, *self.ancestors()]:
            if each is not self:
                updates += [w.slot for t in each.tasks for w in t if w.channel == channel][::-1]
            if (seed := each.slots.get(channel)) is not None:
                break
            if each._inherited is not None:
                seed, older = each._inherited.get(channel, (None, []))
                updates += [slot for _, slot in older][::-1]
                break
        shown = updates[:_LATEST_UPDATES][::-1]
        return {
            "[snapshot]": seed and self.load(seed),
            f"[the last {len(shown)} of {len(updates):,} updates since]": [*map(self.load, shown)],
        }

    @cached_property
    def _sent_to(self) -> list[str]:
        sends = self.load(self.slots[_SENDS]) if _SENDS in self.slots else []
        return [send["to"] for send in sends if isinstance(send, dict)]

    def _node(self, task: list[_Write]) -> str:
        match task[0].task_path.lstrip("~").split(", "):
            case ["__pregel_pull", *name]:
                return ", ".join(name)
            case ["__pregel_push", index, *_] if index.isdigit():
                return "".join(self._sent_to[int(index) : int(index) + 1])
        return ""

    def load(self, slot: _Slot) -> Any:
        if isinstance(slot, str):
            view = self._all.reader.view
            keys = (view.get(slot) or b"").decode().split() if slot.startswith("x") else [slot]
            chunks = view.get_many(keys)
            if not keys or len(chunks) < len(set(keys)):
                return "[a value that is gone]"
            slot = b"".join(chunks[key] for key in keys)
        try:
            return self._all.reader.value(self._unpack(slot))
        except ormsgpack.MsgpackDecodeError:
            return "[a value that cannot be read]"

    def _unpack(self, data: bytes) -> Any:
        return ormsgpack.unpackb(data, ext_hook=self._extension)

    def _extension(self, code: int, data: bytes) -> Any:
        if code in (_TEXT, _INTEGER):
            return data.decode("utf-8", "surrogatepass")
        if code in (_SEALED, _SEALED_TREE):
            return "[sealed by the saver's serde]"
        parts = self._unpack(data)
        if code in (_MESSAGE, _MESSAGES):
            return self._messages([parts] if code == _MESSAGE else parts)
        if code == _SHORTHAND:
            return parts[0]
        if code == _PAIRS:
            pairs = self._all.reader.value([*map(list, zip(*parts, strict=True))])
            return as_plain("pairs", None, pairs)
        match parts:
            case ["send", _, [node, argument, *_]]:
                return {"to": node, "input": argument}
            case ["transcript", _, [transcript_id, length]]:
                log = self._all.reader.view.get(f"t{self._prefix}{transcript_id}")
                return self._messages(_fields(log)[2], length) if log else []
        return as_plain(*parts)

    def _messages(self, saved: str | list[str], length: int | None = None) -> Any:
        reader = self._all.reader
        pointers = reader.view.load_list(saved) if isinstance(saved, str) else saved
        return reader.turns([pointer.partition(":")[0] for pointer in pointers[:length]])


def _fields(record: bytes) -> list[Any]:
    try:
        version, *fields = ormsgpack.unpackb(record)
    except (ValueError, TypeError):
        raise DataError("A stored checkpoint is damaged.") from None
    if version != _FORMAT:
        raise DataError("A checkpoint was written by a newer Turnkeep. Upgrade to read it.")
    return list(fields)


def _is_state(channel: str) -> bool:
    return channel not in (_START, _SENDS) and not channel.startswith(("branch:", "join:"))


def _has_finished(task: list[_Write]) -> bool:
    return not any(write.channel == _ERROR for write in task) and any(
        write.channel not in (_INTERRUPT, _RESUME) for write in task
    )


def _triggered(channel: str, value: Any) -> str | None:
    """Return the node that a channel with this value starts."""
    match value:
        case [seen, bool(is_released)]:
            # A deferred node waits until all others have run.
            if not is_released:
                return None
            value = seen
    match channel.split(":"):
        case ["branch", "to", node]:
            return node
        case ["join", sources, node] if isinstance(value, list):
            return node if len(value) > sources.count("+") else None
    return _START if channel == _START else None
