"""Writes the facts that matter for a request as text for a prompt, within a token budget."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice

from turnkeep._brief import FACTS_HEADING, Brief, Line
from turnkeep._types import Category
from turnkeep.context.tokens import estimate_tokens
from turnkeep_memory.extraction.dates import mentions_date
from turnkeep_memory.recall.ledger import Ledger
from turnkeep_memory.recall.lines import Mention, fact_line, within
from turnkeep_memory.recall.ranking import FITS, Ranked
from turnkeep_memory.recall.timeline import Version
from turnkeep_memory.relations.verdicts import UNSURE

_STALE = timedelta(days=365)
"""From this age a fact is given with its date, so that the model can doubt it."""
_PAST_EVENT = timedelta(days=30)
_MISSES = 8
"""The budget counts as spent when so many facts in a row have not fitted."""
_SIDES = 3


def brief(
    ledger: Ledger,
    ranked: list[Ranked],
    tokens: int,
    as_of: datetime | None,
    *,
    limit: int | None = None,
    categories: Collection[Category] | None = None,
    is_shown: Callable[[Version], bool] = lambda _: False,
) -> Brief:
    now = as_of or datetime.now(UTC)
    lines: list[Line] = []
    told: set[Version] = set()
    left, misses = tokens - estimate_tokens(FACTS_HEADING), 0
    for version, reserved in _in_order(ledger, ranked, as_of, now):
        if version in told or (categories is not None and version.category not in categories):
            continue
        sides = [version, *islice(_opposed(version, as_of), _SIDES - 1)]
        if all(map(is_shown, sides)):
            continue
        line = _line(ledger, sides, now)
        cost = estimate_tokens(f"\n- {line.text}")
        if cost <= left - reserved * tokens and (limit is None or len(told) < limit):
            lines.append(line)
            told.update(sides)
            left, misses = left - cost, 0
        elif not reserved and (misses := misses + 1) >= _MISSES:
            break
    # The estimate of a whole can exceed the sum of its parts'.
    return within(Brief(tuple(lines)), tokens)


def _in_order(
    ledger: Ledger, ranked: list[Ranked], as_of: datetime | None, now: datetime
) -> Iterator[tuple[Version, float]]:
    """Yield facts as they deserve room, each with the share of the budget that it must leave."""
    timeline = ledger.timeline
    scores = {entry.version: entry.score for entry in ranked}
    pinned = sorted(
        {v for wording in ledger.pinned for v in timeline.by_wording[wording] if v.holds(as_of)},
        key=lambda version: (scores.get(version, 0), version.sayings[0].place),
        reverse=True,
    )
    instructions = [version for version in pinned if version.category == "instruction"]
    fitting = [entry.version for entry in ranked if entry.relevance >= FITS]
    yield from ((version, 0) for version in fitting[:1])
    yield from ((version, 0.35) for version in instructions)
    yield from ((version, 0) for version in fitting)
    yield from ((version, 0) for version in instructions)
    yield from ((version, 0) for version in pinned if version.favourite)
    newest = (version for version in reversed(timeline.versions) if version.holds(as_of))
    for versions in (scores, newest):
        for version in versions:
            over = version.category == "event" and now - version.last_said(now) > _PAST_EVENT
            if version.votes >= 0 and not over:
                yield version, 0


def _opposed(version: Version, as_of: datetime | None) -> Iterator[Version]:
    for other, verdict in reversed(version.links.items()):
        if verdict.kind == "contradicts" and other.holds(as_of):
            yield other


def _line(ledger: Ledger, sides: list[Version], now: datetime) -> Line:
    def mention(version: Version) -> Mention:
        replaces = any(other.successor is version for other in version.links)
        # A relative date has its day written beside it already.
        dated = len(sides) > 1 or (
            not mentions_date(ledger.text(version))
            and (
                replaces
                or version.category == "event"
                or UNSURE in version.links.values()
                or (version.category == "fact" and now - version.last_said(now) > _STALE)
            )
        )
        repeat = ledger.timeline.by_wording[version.sayings[0].wording].index(version)
        day = version.last_said(now).date() if dated else None
        return Mention(ledger.fact(version), day, replaces, repeat)

    return fact_line([mention(side) for side in sorted(sides, key=lambda v: v.last_said(now))])
