"""One user's memory in process: wordings, sayings and verdicts, and what is derived from them."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import datetime

from turnkeep._brief import fingerprint
from turnkeep._models import Verdict
from turnkeep._types import Fact, Vectors
from turnkeep_memory.extraction.dates import strip_dates
from turnkeep_memory.recall.lines import Mention, speaker_tag
from turnkeep_memory.recall.themes import of_statement
from turnkeep_memory.recall.timeline import Details, Saying, Timeline, Version
from turnkeep_memory.relations import Reading, read
from turnkeep_memory.search.index import Index
from turnkeep_memory.search.words import keywords

NEIGHBOURS = 16
"""Of the wordings that share a key with a new one, so many on each side in time are judged."""
_ROW_BYTES = 1200
_VERDICT_BYTES = 300


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Wording:
    """A text that a user has said, however many times."""

    text: str
    keys: list[str]
    themes: list[str]
    id: int = 0
    vector: Vectors | None = None
    first: datetime | None = None
    last: datetime | None = None
    _reading: Reading | None = field(default=None)
    _keywords: frozenset[str] | None = field(default=None)

    @classmethod
    def of(cls, text: str) -> Wording:
        reading = read(text)
        return cls(
            text=text,
            keys=sorted(reading.keys),
            themes=of_statement(text, reading),
            _reading=reading,
        )

    @property
    def reading(self) -> Reading:
        if self._reading is None:
            self._reading = read(self.text)
        return self._reading

    @property
    def keywords(self) -> frozenset[str]:
        if self._keywords is None:
            self._keywords = frozenset(keywords(strip_dates(self.text)))
        return self._keywords


@dataclass(slots=True, kw_only=True, repr=False)
class NewSaying:
    """A saying that is not stored yet."""

    wording: Wording
    said_at: datetime
    details: Details
    source_id: str | None = None
    job_id: int | None = None
    created_at: datetime | None = None
    speaker: str | None = None


class Ledger:
    """The caller serialises calls."""

    def __init__(self) -> None:
        self.uncommitted: object | None = None
        """A transaction whose writes this holds, until it is known to have committed."""
        self.clear()

    def clear(self) -> None:
        self.revision = 0
        self.wordings: dict[int, Wording] = {}
        self.by_text: dict[str, Wording] = {}
        self._by_fingerprint: dict[str, Wording] = {}
        self.sayings: dict[int, Saying] = {}
        self.withheld: set[Saying] = set()
        """Those of `sayings` that the timeline leaves out."""
        self.verdicts: dict[int, dict[int, Verdict]] = {}
        self.index: Index[int] = Index()
        self.unembedded: set[int] = set()
        self.pinned: set[int] = set()
        """The wordings that have been instructions or favourites."""
        self._postings: dict[str, list[tuple[datetime, int]]] = defaultdict(list)
        self._joined: dict[int, set[int]] = defaultdict(set)
        """The wordings that each has a verdict with, in either direction."""
        self._timeline: Timeline | None = None
        self._bytes = 0

    @property
    def nbytes(self) -> int:
        return self._bytes + self.index.nbytes

    @property
    def timeline(self) -> Timeline:
        if self._timeline is None:
            standing = (saying for saying in self.sayings.values() if not saying.withheld)
            self._timeline = Timeline(standing, self.verdicts)
        return self._timeline

    def put_wording(self, wording: Wording) -> None:
        if wording.id not in self.wordings:
            self.wordings[wording.id] = self.by_text[wording.text] = wording
            self._by_fingerprint[fingerprint(wording.text)] = wording
            self.index.put(wording.id, wording.text, order=wording.id, labels=wording.themes)
            self.unembedded.add(wording.id)
            self._bytes += 3 * _ROW_BYTES + 2 * len(wording.text)
        if wording.vector is not None:
            self.wordings[wording.id].vector = wording.vector
            self.index.set_vector(wording.id, wording.vector)
            self.unembedded.discard(wording.id)

    def put_verdict(self, earlier: int, later: int, verdict: Verdict) -> None:
        self.verdicts.setdefault(later, {})[earlier] = verdict
        self._joined[earlier].add(later)
        self._joined[later].add(earlier)
        self._bytes += _VERDICT_BYTES
        if self._timeline and {earlier, later} <= self._timeline.by_wording.keys():
            self._timeline = None

    def put_saying(self, saying: Saying) -> None:
        if saying.details.category == "instruction" or saying.details.favourite:
            self.pinned.add(saying.wording)
        if known := self.sayings.get(saying.id):
            known.details = saying.details
            if known.withheld != saying.withheld:
                known.withheld, self._timeline = saying.withheld, None
                self.withheld ^= {known}
            return
        self.sayings[saying.id] = saying
        self._bytes += _ROW_BYTES
        self.post(self.wordings[saying.wording], saying.said_at)
        if saying.withheld:
            self.withheld.add(saying)
            return
        if self._timeline and (last := self._timeline.last) and saying.place < last.place:
            self._timeline = None
        if self._timeline:
            self._timeline.add(saying)

    def remove(self, sayings: Iterable[Saying]) -> None:
        """Take out sayings, and with the last of a wording, that too."""
        timeline = self.timeline
        gone = {self.sayings.pop(saying.id) for saying in sayings}
        self._bytes -= _ROW_BYTES * len(gone)
        affected = {saying.wording for saying in gone}
        versions = {v for wording in affected for v in timeline.by_wording.get(wording, ())}
        left = [s for version in versions for s in version.sayings if s not in gone]
        self.withheld -= gone
        left += [saying for saying in self.withheld if saying.wording in affected]
        if left or any(self._is_bound(wording, affected) for wording in affected):
            self._timeline = None
        else:
            timeline.remove(affected)
        for wording in affected:
            self._list_under_keys(self.wordings[wording], None, None)
        for saying in left:
            self.post(self.wordings[saying.wording], saying.said_at)
        for wording in affected - {saying.wording for saying in left}:
            self._remove_wording(self.wordings.pop(wording))

    def _is_bound(self, wording: int, group: set[int]) -> bool:
        """Whether a wording repeats or replaces one outside `group`, or the other way round."""
        others = self._joined[wording] - group
        return any(self._kinds(wording, other) & {"duplicate", "replaces"} for other in others)

    def _kinds(self, wording: int, other: int) -> set[str]:
        """Return the kinds of the verdicts between two wordings, in either order."""
        return {
            verdict.kind
            for later, earlier in ((wording, other), (other, wording))
            if (verdict := self.verdicts.get(later, {}).get(earlier))
        }

    def _remove_wording(self, wording: Wording) -> None:
        self.by_text.pop(wording.text, None)
        self._by_fingerprint.pop(fingerprint(wording.text), None)
        self.index.remove(wording.id)
        self.unembedded.discard(wording.id)
        self.pinned.discard(wording.id)
        self._bytes -= 3 * _ROW_BYTES + 2 * len(wording.text)
        self.verdicts.pop(wording.id, None)
        for other in self._joined.pop(wording.id, ()):
            self._joined[other].discard(wording.id)
            self.verdicts.get(other, {}).pop(wording.id, None)

    def post(self, wording: Wording, said_at: datetime) -> None:
        """List a wording under its keys at the first and the last time that it was said."""
        times = [said_at, *filter(None, (wording.first, wording.last))]
        self._list_under_keys(wording, min(times), max(times))

    def _list_under_keys(
        self, wording: Wording, first: datetime | None, last: datetime | None
    ) -> None:
        before = {time for time in (wording.first, wording.last) if time}
        after = {time for time in (first, last) if time}
        wording.first, wording.last = first, last
        for key in wording.keys:
            postings = self._postings[key]
            for time in before - after:
                del postings[bisect_left(postings, (time, wording.id))]
            for time in after - before:
                insort(postings, (time, wording.id))

    def judged(self, earlier: Wording, later: Wording) -> bool:
        return earlier.id in self.verdicts.get(later.id, ())

    def neighbours(self, keys: Iterable[str], said_at: datetime) -> set[int]:
        """Return the wordings that a statement with these keys may bear on."""
        found: set[int] = set()
        for key in keys:
            postings = self._postings.get(key, [])
            at = bisect_left(postings, (said_at, float("inf")))
            found.update(id for _, id in postings[max(0, at - NEIGHBOURS) : at + NEIGHBOURS])
        return found

    def find(self, fact_id: str) -> Version | None:
        prefix, _, number = fact_id.partition("_")
        valid = prefix == "m" and number.isascii() and number.isdecimal() and len(number) < 20
        return self.timeline.by_number.get(int(number)) if valid else None

    def current(self, fact_id: str) -> Version | None:
        """Return the version of a fact that holds now, given the id of any version."""
        return (version := self.find(fact_id)) and version.standing(None)

    def lineages(self, fact_ids: Iterable[str]) -> list[Version]:
        """Return those of the facts that exist, with all their versions."""
        found: dict[Version, None] = {}
        for version in map(self.find, fact_ids):
            if version and version not in found:
                found |= dict.fromkeys(version.lineage())
        return list(found)

    def sayings_behind(self, fact_ids: Collection[str]) -> list[Saying]:
        """Return the sayings of these facts' versions, and the withheld ones that repeat them."""
        found = [saying for version in self.lineages(fact_ids) for saying in version.sayings]
        found += [saying for saying in self.withheld if f"m_{saying.number}" in fact_ids]
        return self.with_repeats(found)

    def with_repeats(self, found: list[Saying]) -> list[Saying]:
        """Return sayings together with the withheld ones that say the same."""
        said = {(saying.speaker, saying.wording) for saying in found}
        said |= {
            (speaker, other)
            for speaker, wording in said
            for other in self._joined[wording]
            if "duplicate" in self._kinds(wording, other)
        }
        repeats = [s for s in self.withheld if (s.speaker, s.wording) in said]
        return list(dict.fromkeys(found + repeats))

    def is_withheld(self, wording: Wording) -> bool:
        """Whether every saying of a stored wording has been taken back."""
        is_stored = self.wordings.get(wording.id) is wording
        return bool(self.withheld) and is_stored and wording.id not in self.timeline.by_wording

    def find_by_text(self, text_fingerprint: str, repeat: int, speaker: str) -> Fact | None:
        """Return the `repeat`th fact, current or not, that was said in these words.

        `speaker` is the `speaker_tag` of whoever said it.
        """
        if (wording := self._by_fingerprint.get(text_fingerprint)) is None:
            return None
        anyones = self.timeline.by_wording.get(wording.id, ())
        if not (versions := [v for v in anyones if speaker_tag(v.speaker) == speaker]):
            return None
        # An earlier turn that arrived since may have given the fact other words.
        return replace(self.fact(versions[min(repeat, len(versions) - 1)]), text=wording.text)

    def successor(self, fact: Fact) -> Mention | None:
        """Return what holds now in place of a fact, if it was replaced."""
        if fact.current or (version := self.current(fact.id)) is None:
            return None
        first = version.sayings[0]
        repeat = self.timeline.said_by(version.speaker, first.wording).index(version)
        return Mention(self.fact(version), first.day, replaces=True, repeat=repeat)

    def text(self, version: Version) -> str:
        return self.wordings[version.sayings[0].wording].text

    def fact(self, version: Version) -> Fact:
        first, all_details = version.sayings[0], [saying.details for saying in version.sayings]
        metadata = {k: v for details in reversed(all_details) for k, v in details.metadata.items()}
        return Fact(
            id=version.id,
            text=self.text(version),
            category=first.details.category,
            occurred_at=first.said_at,
            created_at=first.created_at,
            session_id=first.details.session_id,
            source=first.details.source,
            source_ids=tuple({s.source_id: None for s in version.sayings if s.source_id}),
            metadata=deepcopy(metadata),
            current=version.until is None,
            classified_as=version.verdict.kind,
            reason=version.verdict.reason,
            favourite=version.favourite,
            tags=tuple(version.marks["tags"]),
            importance=version.importance,
            speaker=version.speaker,
        )
