"""Chooses the facts and quotes for a prompt, within a token budget."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice

from turnkeep._backend import BriefRequest
from turnkeep._brief import FACTS_HEADING, Brief, Line
from turnkeep._types import Category
from turnkeep.context.tokens import estimate_tokens
from turnkeep_memory.extraction.dates import mentions_date
from turnkeep_memory.recall.candidates import BriefCandidate, merge
from turnkeep_memory.recall.ledger import Ledger
from turnkeep_memory.recall.lines import Mention, fact_line, quote_line, within
from turnkeep_memory.recall.quotes import QuotableTurn, RankedSentence, Sentence
from turnkeep_memory.recall.ranking import FITS, Ranked
from turnkeep_memory.recall.timeline import Version
from turnkeep_memory.relations.verdicts import UNSURE
from turnkeep_memory.search.embedder import QueryVector

_STALE = timedelta(days=365)
"""From this age a fact is given with its date, so that the model can doubt it."""
_PAST_EVENT = timedelta(days=30)
_MISSES = 8
"""The budget counts as spent when so many candidates in a row have not fitted."""
_SIDES = 3
_LEFT_BY_INSTRUCTIONS = 0.35
"""The share of the budget that instructions must first leave for what bears on the query."""
_COMPARED = 32
"""A candidate is compared with so many of the best lines, so that a large budget stays cheap."""
_DATE_TOKENS = 10
"""A quote's date costs at least this."""


def candidates(tokens: int) -> int:
    """Return how many facts are worth ranking for a budget."""
    return 16 + tokens // 10


def brief(
    ledger: Ledger,
    facts: Sequence[Ranked],
    sentences: Sequence[RankedSentence],
    query: QueryVector,
    request: BriefRequest,
    *,
    limit: int | None = None,
    categories: Collection[Category] | None = None,
) -> Brief:
    """Return the brief. `limit` bounds its lines, and `categories` its facts."""
    now = request.as_of or datetime.now(UTC)
    draft, misses = _Draft(ledger, query, request, now), 0
    merged = merge(ledger, facts, sentences, query, request.as_of, now)
    for candidate, reserved in _in_order(ledger, facts, merged, request.as_of, now):
        source = candidate.source
        if (
            categories is not None
            and isinstance(source, Version)
            and source.category not in categories
        ):
            continue
        if not draft.lacks(candidate):
            continue
        if draft.add(candidate, request.tokens * (1 - reserved)):
            misses = 0
        elif not reserved:
            misses += 1
        if misses >= _MISSES or len(draft.lines) == limit:
            break
    return draft.brief()


def _in_order(
    ledger: Ledger,
    facts: Sequence[Ranked],
    merged: Sequence[BriefCandidate],
    as_of: datetime | None,
    now: datetime,
) -> Iterator[tuple[BriefCandidate, float]]:
    """Yield candidates as they deserve room, each with the share of the budget to leave free."""
    timeline = ledger.timeline
    scores = {entry.version: entry.score for entry in facts}
    pinned = sorted(
        {v for w in ledger.pinned for v in timeline.by_wording.get(w, ()) if v.holds(as_of)},
        key=lambda version: (scores.get(version, 0), version.sayings[0].place),
        reverse=True,
    )

    def fact(version: Version) -> BriefCandidate:
        return BriefCandidate.of_fact(ledger, version, now)

    def is_useful(version: Version) -> bool:
        is_over = version.category == "event" and now - version.last_said(now) > _PAST_EVENT
        return version.votes >= 0 and not is_over

    instructions = [fact(version) for version in pinned if version.category == "instruction"]
    fitting = (replace(fact(e.version), bears=True) for e in facts if e.relevance >= FITS)
    yield from ((best, 0) for best in islice(fitting, 1))
    yield from ((instruction, _LEFT_BY_INSTRUCTIONS) for instruction in instructions)
    yield from (
        (candidate, 0)
        for candidate in merged
        if candidate.bears
        or (isinstance(candidate.source, Version) and is_useful(candidate.source))
    )
    yield from ((instruction, 0) for instruction in instructions)
    yield from ((fact(version), 0) for version in pinned if version.favourite)
    newest = (version for version in reversed(timeline.versions) if version.holds(as_of))
    for versions in (scores, newest):
        yield from ((fact(version), 0) for version in filter(is_useful, versions))


class _Draft:
    """A brief that is being filled. A fact has one line, and so have a turn's sentences."""

    def __init__(
        self, ledger: Ledger, query: QueryVector, request: BriefRequest, now: datetime
    ) -> None:
        self._ledger = ledger
        self._query = query
        self._request = request
        self._now = now
        self._chosen: dict[Version | QuotableTurn, list[BriefCandidate]] = {}
        self._told: set[Version] = set()
        self._quotes: list[BriefCandidate] = []
        self._marks: dict[Version | QuotableTurn, bool] = {}
        """For the lines that may differ from another, whether each is newer than all those."""
        self._tokens = 0
        self.lines: dict[Version | QuotableTurn, Line] = {}

    def lacks(self, candidate: BriefCandidate) -> bool:
        """Whether a candidate says something that neither the brief nor the prompt does."""
        if isinstance(version := candidate.source, Version):
            if version in self._told or all(map(self._is_shown, self._sides(version))):
                return False
            return not any(map(candidate.adds_nothing_to, self._quotes))
        return not any(map(candidate.adds_nothing_to, self._best()))

    def add(self, candidate: BriefCandidate, budget: float) -> bool:
        """Add a candidate and the marks that it calls for, unless that would pass `budget`."""
        key = _key(candidate)
        starts_quote = isinstance(key, QuotableTurn) and key not in self.lines
        if self._tokens + estimate_tokens(candidate.text) + _DATE_TOKENS * starts_quote > budget:
            return False
        chosen = {key: [*self._chosen.get(key, ()), candidate]}
        marks = {key: self._marks[key]} if key in self._marks else {}
        for other in self._best() if isinstance(key, QuotableTurn) else self._quotes[:_COMPARED]:
            if candidate.may_differ_from(other, self._query):
                older, newer = map(_key, sorted((candidate, other), key=lambda c: c.place))
                marks[older] = False
                marks.setdefault(newer, self._marks.get(newer, True))
                chosen[_key(other)] = self._chosen[_key(other)]
        lines = {key: self._line(group, marks.get(key)) for key, group in chosen.items()}
        tokens = self._tokens + sum(
            _cost(line) - _cost(self.lines.get(k)) for k, line in lines.items()
        )
        if all(line.heading != lines[key].heading for line in self.lines.values()):
            tokens += estimate_tokens(lines[key].heading) + bool(self.lines)
        if tokens > budget:
            return False
        self._chosen |= chosen
        self._marks |= marks
        self.lines |= lines
        self._tokens = tokens
        if isinstance(key, Version):
            self._told.update(self._sides(key))
        else:
            self._quotes.append(candidate)
        return True

    def brief(self) -> Brief:
        """Return the facts and then the quotes, each best first."""
        lines = sorted(self.lines.values(), key=lambda line: line.heading != FACTS_HEADING)
        # The estimate of a whole can exceed the sum of its parts'.
        return within(Brief(tuple(lines)), self._request.tokens)

    def _best(self) -> Iterator[BriefCandidate]:
        return islice((each for group in self._chosen.values() for each in group), _COMPARED)

    def _is_shown(self, version: Version) -> bool:
        shown, session = self._request.shown, self._request.shown_session
        return any(
            saying.details.message in shown or (session and saying.details.session_id == session)
            for saying in version.sayings
        )

    def _sides(self, version: Version) -> list[Version]:
        """Return a fact and those that contradict it, oldest first."""
        opposed = (
            other
            for other, verdict in reversed(version.links.items())
            if verdict.kind == "contradicts" and other.holds(self._request.as_of)
        )
        sides = [version, *islice(opposed, _SIDES - 1)]
        return sorted(sides, key=lambda side: side.last_saying(self._now).place)

    def _line(self, group: Sequence[BriefCandidate], newer: bool | None) -> Line:
        """`newer` is None unless the line may differ from another."""
        if isinstance(version := group[0].source, Version):
            sides = self._sides(version)
            dated = newer is not None or len(sides) > 1
            return fact_line([self._mention(s, dated, bool(newer) and s is version) for s in sides])
        sentences = [each.source for each in group if isinstance(each.source, Sentence)]
        return quote_line(sorted(sentences, key=lambda sentence: sentence.span), bool(newer))

    def _mention(self, version: Version, dated: bool, newer: bool) -> Mention:
        ledger, last = self._ledger, version.last_saying(self._now)
        replaces = any(other.successor is version for other in version.links)
        unsure = [
            other.last_saying(self._now).place
            for other, verdict in version.links.items()
            if verdict == UNSURE and other.holds(self._request.as_of)
        ]
        # A relative date has its day written beside it already.
        dated = dated or (
            not mentions_date(ledger.text(version))
            and (
                replaces
                or bool(unsure)
                or version.category == "event"
                or (version.category == "fact" and self._now - last.said_at > _STALE)
            )
        )
        newer = newer or (self._request.quotes and any(place < last.place for place in unsure))
        repeat = ledger.timeline.said_by(version.speaker, version.sayings[0].wording).index(version)
        return Mention(ledger.fact(version), last.day if dated else None, replaces, newer, repeat)


def _key(candidate: BriefCandidate) -> Version | QuotableTurn:
    source = candidate.source
    return source.turn if isinstance(source, Sentence) else source


def _cost(line: Line | None) -> int:
    return estimate_tokens(f"\n- {line.text}") if line else 0
