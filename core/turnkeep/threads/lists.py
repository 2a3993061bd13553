"""Lists of turn refs, each stored as its difference from an earlier list.

A list is a record `[base handle or null, depth, parts]`, where a part is a ref or a `[start, stop]`
run of the base. Its handle is `family.id`, and its key is the handle after `KEY_PREFIX`, so one
scan reads all the lists that build on each other.
"""

import os
from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from cachetools import LRUCache

from turnkeep import _json
from turnkeep._errors import DataError

KEY_PREFIX = "!"
_MAX_RESOLVED = 8
_NODE_BYTES = 400


class _Node(NamedTuple):
    base: str | None
    depth: int
    parts: list[str | list[int]]


class RecordReader(Protocol):
    def get(self, keys: Sequence[str]) -> dict[str, bytes]: ...

    def under(self, prefix: str) -> Iterable[tuple[str, bytes]]: ...


def mint() -> str:
    """Return an id that no other writer will choose within one thread."""
    return urlsafe_b64encode(os.urandom(9)).decode()


class ListCache:
    """Loads and saves lists. It keeps every difference that it has seen, and a few whole lists."""

    def __init__(self) -> None:
        self._nodes: dict[str, _Node] = {}
        self._families: set[str] = set()
        self._resolved: LRUCache[str, list[str]] = LRUCache(_MAX_RESOLVED)

    @property
    def size(self) -> int:
        return len(self._nodes) * _NODE_BYTES

    def load(self, handle: str, records: RecordReader) -> list[str]:
        """Return a list's refs. The caller must not change the result."""
        chain: list[_Node] = []
        step: str | None = handle
        while step is not None and step not in self._resolved:
            chain.append(self._node(step, records))
            step = chain[-1].base
        refs = self._resolved[step] if step is not None else []
        if chain:
            refs = refs.copy()
            for node in reversed(chain):
                refs = _apply(node.parts, refs)
            self._resolved[handle] = refs
        return refs

    def save(
        self,
        refs: list[str],
        base: str | None,
        records: RecordReader,
        put: Callable[[str, bytes], None],
    ) -> str:
        """Stage a list with `put` unless it equals `base`, and return its handle."""
        old = [] if base is None else self.load(base, records)
        if base is not None and refs == old:
            return base
        # A fresh start now and then keeps the cost of loading a list in step with its length.
        if base is None or (depth := self._node(base, records).depth) > 2 * len(refs) + 32:
            family, node = mint()[:8], _Node(None, 0, [*refs])
            self._families.add(family)
        else:
            family, node = base.partition(".")[0], _Node(base, depth + 1, _diff(old, refs))
        handle = f"{family}.{mint()[:8]}"
        put(KEY_PREFIX + handle, _json.encode(node))
        self._nodes[handle] = node
        self._resolved[handle] = refs
        return handle

    def _node(self, handle: str, records: RecordReader) -> _Node:
        if handle not in self._nodes:
            family = handle.partition(".")[0]
            rows = (
                records.get([KEY_PREFIX + handle]).items()
                if family in self._families
                else records.under(f"{KEY_PREFIX}{family}.")
            )
            for key, value in rows:
                self._nodes[key.removeprefix(KEY_PREFIX)] = _Node(*_json.decode(value))
            self._families.add(family)
            if handle not in self._nodes:
                raise DataError("A record refers to a list of turns that this thread does not hold")
        return self._nodes[handle]


def _diff(old: list[str], new: list[str]) -> list[str | list[int]]:
    if old and new[: len(old)] == old:
        return [[0, len(old)], *new[len(old) :]]
    positions = {ref: i for i, ref in enumerate(old)}
    parts: list[str | list[int]] = []
    for ref in new:
        if (at := positions.get(ref)) is None:
            parts.append(ref)
        elif parts and isinstance(run := parts[-1], list) and run[1] == at:
            run[1] += 1
        else:
            parts.append([at, at + 1])
    return parts


def _apply(parts: list[str | list[int]], base: list[str]) -> list[str]:
    """Return the list that `parts` make of `base`, which is reused if it only grows."""
    grows = bool(parts) and parts[0] == [0, len(base)]
    result = base if grows else []
    for part in parts[grows:]:
        result += [part] if isinstance(part, str) else base[part[0] : part[1]]
    return result
