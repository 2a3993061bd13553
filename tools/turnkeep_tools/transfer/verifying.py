"""Checks a copy by reading it back and comparing it with what was sent."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from turnkeep._transfer import Entry
from turnkeep_backends.packed.envelopes import has_envelope
from turnkeep_backends.packed.layout import CLIENT_SOURCE
from turnkeep_backends.transfer.disk_map import DiskMap

# For each type, the fields that name an entry, and those that must have come through.
_COMPARED = {
    "turn": (("session", "source", "role", "ref", "content", "payload"), ("parts",)),
    "record": (("session", "source", "key"), ("value",)),
    "item": (("source", "namespace", "key"), ("value", "text", "vectors", "owner")),
    "saying": (("text",), ()),
}
SAME, MISSING = "same", "missing"
LATER = "have a later version in the target, which stays"
NOT_HELD = "are not in the target, which had forgotten them or keeps only current facts"
REPACKED = "are in the packed form, which the target reads back in another"
EXPIRING = "have a TTL, and are not in the target"


class _Fingerprint(NamedTuple):
    name: list[Any]
    contents: str
    written_at: float
    if_absent: str


class Manifest:
    """Fingerprints, on disk, of the turns, records, items and statements that were sent."""

    def __init__(self, disk: DiskMap) -> None:
        self._disk = disk
        self._unmatched: Counter[tuple[str, str]] = Counter()

    def recording(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry, sent in _fingerprints(entries):
            if sent:
                self._disk.add(sent.name, json.dumps(sent[1:]))
                self._unmatched[entry["type"], sent.if_absent] += 1
            yield entry

    def compare(self, target: Iterable[Entry]) -> Counter[tuple[str, str]]:
        """Count what was sent by its type and outcome. The tenants must come in the same order."""
        outcomes = self._unmatched.copy()
        for entry, held in _fingerprints(target):
            if held and (found := self._disk.first(held.name, remove=True)):
                sent = _Fingerprint(held.name, *json.loads(found))
                is_later = held.written_at > sent.written_at
                outcome = SAME if held.contents == sent.contents else LATER if is_later else MISSING
                outcomes[entry["type"], sent.if_absent] -= 1
                outcomes[entry["type"], outcome] += 1
        return +outcomes


def _fingerprints(entries: Iterable[Entry]) -> Iterator[tuple[Entry, _Fingerprint | None]]:
    tenants: dict[str, int] = {}
    owner: list[object] = []
    sessions: dict[tuple[str, str], str] = {}
    for entry in entries:
        if (kind := entry["type"]) == "user":
            # By position, because the copy may go under another tenant's name.
            owner, sessions = [tenants.setdefault(entry["tenant"], len(tenants)), entry["user"]], {}
        elif kind == "session":
            sessions[entry["session"], entry["source"]] = entry["updated_at"]
        if kind not in _COMPARED:
            yield entry, None
            continue
        names, values = ([entry.get(field) for field in fields] for fields in _COMPARED[kind])
        written = entry.get("updated_at") or sessions.get(
            (entry.get("session", ""), entry.get("source", ""))
        )
        written_at = datetime.fromisoformat(written).timestamp() if written else 0
        name = [*owner, kind, _digest(names)]
        yield entry, _Fingerprint(name, _digest(values), written_at, _if_absent(entry))


def _if_absent(entry: Entry) -> str:
    if entry["type"] == "saying":
        return NOT_HELD
    if entry["source"] == CLIENT_SOURCE or has_envelope(entry.get("payload") or entry.get("value")):
        return REPACKED
    return EXPIRING if entry.get("expires_at") else MISSING


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
