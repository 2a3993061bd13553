"""Derives a user's facts from what they said and when.

The result depends on the sayings and the verdicts alone, never on the order they arrived in.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, TypeAlias

from turnkeep._models import Verdict
from turnkeep._types import Category
from turnkeep_memory.relations.verdicts import IN_PART, NEW, NEW_VALUE, SAME_WORDS

Verdicts: TypeAlias = Mapping[int, Mapping[int, Verdict]]
"""By the id of the later wording, then of the earlier one."""

_PRECEDENCE = ("duplicate", "replaces", "contradicts", "extends", "related", "new")
_RETURNED = Verdict("replaces", "It says again what the earlier statement had replaced.")
_SAME_BREATH = Verdict("contradicts", "They differ, but were said in one turn.")


@dataclass(slots=True, kw_only=True, repr=False)
class Details:
    """What is stored with a saying, as JSON."""

    category: Category = "fact"
    session_id: str | None = None
    source: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    importance: float | None = None
    votes: int = 0
    favourite: bool = False
    origins: list[str] = field(default_factory=list)
    """Fingerprints that are the same when its turn is replayed."""
    message: str | None = None
    """The fingerprint of the whole message, which tells whether a prompt holds it."""
    utc_offset: int = 0
    """The writer's, in seconds."""
    number: int | None = None
    """The number of the fact, where that came from a saying that has since been deleted."""

    def as_json(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults."""
        defaults = asdict(Details())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Saying:
    """One time that a user said one wording."""

    id: int
    wording: int
    source_id: str | None
    said_at: datetime
    created_at: datetime
    details: Details
    speaker: str | None = None
    """None for the user whose memory this is."""
    withheld: bool = False
    """Whether it has been taken back. It is kept so that it can be restored, and is in no fact."""

    @property
    def place(self) -> tuple[datetime, int]:
        return self.said_at, self.id

    @property
    def day(self) -> date:
        """The writer's own date."""
        return (self.said_at + timedelta(seconds=self.details.utc_offset)).date()

    @property
    def number(self) -> int:
        return self.details.number or self.id


@dataclass(slots=True, eq=False, repr=False)
class Version:
    """A fact: the sayings that say one thing, from the first until something replaced it."""

    sayings: list[Saying]
    until: datetime | None = None
    links: dict[Version, Verdict] = field(default_factory=dict)
    """Both ways: each of two linked versions lists the other."""
    first_links: dict[Version, Verdict] = field(default_factory=dict)
    """Those that its first saying made, the weightiest first."""
    successor: Version | None = None

    @property
    def verdict(self) -> Verdict:
        return next(iter(self.first_links.values()), NEW)

    @property
    def since(self) -> datetime:
        return self.sayings[0].said_at

    @property
    def number(self) -> int:
        return min(saying.number for saying in self.sayings)

    @property
    def id(self) -> str:
        return f"m_{self.number}"

    @property
    def marks(self) -> dict[str, Any]:
        """What callers have said about the fact, as fields of `Details`."""
        tags = [*{tag: None for saying in self.sayings for tag in saying.details.tags}]
        return {
            "tags": tags,
            "importance": self.importance,
            "votes": self.votes,
            "favourite": self.favourite,
        }

    @property
    def speaker(self) -> str | None:
        return self.sayings[0].speaker

    @property
    def category(self) -> Category:
        return self.sayings[0].details.category

    @property
    def favourite(self) -> bool:
        return any(saying.details.favourite for saying in self.sayings)

    @property
    def votes(self) -> int:
        return max((saying.details.votes for saying in self.sayings), key=abs)

    @property
    def importance(self) -> float | None:
        given = (saying.details.importance for saying in reversed(self.sayings))
        return next((importance for importance in given if importance is not None), None)

    def last_saying(self, as_of: datetime) -> Saying:
        return next((s for s in reversed(self.sayings) if s.said_at <= as_of), self.sayings[0])

    def last_said(self, as_of: datetime) -> datetime:
        return self.last_saying(as_of).said_at

    def holds(self, as_of: datetime | None) -> bool:
        if as_of is None:
            return self.until is None
        return self.since <= as_of and (self.until is None or as_of < self.until)

    def standing(self, as_of: datetime | None) -> Version | None:
        """Return this version or the successor that holds at `as_of`, if either does."""
        version: Version | None = self
        while version and not version.holds(as_of):
            version = version.successor
        return version

    def lineage(self) -> list[Version]:
        """Return every version that replaced or was replaced by this one, oldest first."""
        found, waiting = {self}, [self]
        while waiting:
            version = waiting.pop()
            for other in version.links.keys() - found:
                if other.successor is version or version.successor is other:
                    found.add(other)
                    waiting.append(other)
        return sorted(found, key=lambda version: version.sayings[0].place)


class Timeline:
    def __init__(self, sayings: Iterable[Saying], verdicts: Verdicts) -> None:
        self.versions: list[Version] = []
        """In the order that they were first said."""
        self.by_number: dict[int, Version] = {}
        self.by_wording: dict[int, list[Version]] = {}
        self.by_source: dict[str | None, list[Saying]] = {}
        self.last: Saying | None = None
        self._verdicts = verdicts
        for saying in sorted(sayings, key=lambda saying: saying.place):
            self.add(saying)

    def add(self, saying: Saying) -> None:
        """Take in a saying that comes after all the others."""
        bearing = self._bearing(saying)
        same = [old for old, verdict in bearing.items() if verdict.kind == "duplicate"]
        version = next((old for old in same if old.until is None), None)
        if version is None:
            self.versions.append(version := Version([saying]))
        else:
            version.sayings.append(saying)
        for old in same:
            if old.until and (standing := old.standing(None)) and standing not in same:
                bearing[standing] = _RETURNED
        for old, verdict in sorted(bearing.items(), key=lambda pair: _rank(pair[1])):
            if old.until is None and verdict.kind not in ("duplicate", "new") and old != version:
                self._link(old, version, verdict, saying)
        self.by_number[saying.number] = version
        if version not in self.said_by(saying.speaker, saying.wording)[-1:]:
            self.by_wording.setdefault(saying.wording, []).append(version)
        self.by_source.setdefault(saying.source_id, []).append(saying)
        self.last = saying

    def remove(self, wordings: Iterable[int]) -> None:
        """Take out the facts of these wordings, which must repeat or replace no others."""
        for version in {v for wording in wordings for v in self.by_wording.pop(wording, ())}:
            del self.versions[bisect_left(self.versions, _first(version), key=_first)]
            for other in version.links:
                del other.links[version]
                other.first_links.pop(version, None)
            for saying in version.sayings:
                self.by_number.pop(saying.number, None)
                of_source = self.by_source[saying.source_id]
                del of_source[bisect_left(of_source, saying.place, key=lambda each: each.place)]

    def said_by(self, speaker: str | None, wording: int) -> list[Version]:
        """Return one speaker's versions that hold a wording, oldest first."""
        return [v for v in self.by_wording.get(wording, ()) if v.speaker == speaker]

    def _bearing(self, saying: Saying) -> dict[Version, Verdict]:
        """Return the weightiest verdict on each version that the saying bears on."""
        verdicts = sorted(
            [(saying.wording, SAME_WORDS), *self._verdicts.get(saying.wording, {}).items()],
            key=lambda pair: _rank(pair[1]),
        )
        # A statement bears only on those of its own speaker.
        found = [(own[-1], v) for w, v in verdicts if (own := self.said_by(saying.speaker, w))]
        bearing: dict[Version, Verdict] = {}
        for version, verdict in found:
            # A short restatement can be overturned while the fuller one is so only in part.
            if verdict == IN_PART and bearing.get(version, NEW).kind == "replaces":
                bearing[version] = verdict
            bearing.setdefault(version, verdict)
        return dict(sorted(bearing.items(), key=lambda pair: pair[0].sayings[0].place))

    @staticmethod
    def _link(old: Version, new: Version, verdict: Verdict, saying: Saying) -> None:
        if verdict.kind == "replaces":
            one_turn = saying.source_id and old.sayings[-1].source_id == saying.source_id
            if one_turn and verdict == NEW_VALUE:
                verdict = _SAME_BREATH
            else:
                old.until, old.successor = saying.said_at, new
        if _rank(verdict) < _rank(new.links.get(old, NEW)):
            old.links[new] = new.links[old] = verdict
        if new.sayings[0] is saying:
            new.first_links[old] = verdict


def _first(version: Version) -> tuple[datetime, int]:
    return version.sayings[0].place


def _rank(verdict: Verdict) -> int:
    return _PRECEDENCE.index(verdict.kind)
