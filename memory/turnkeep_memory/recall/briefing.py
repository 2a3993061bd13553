"""Writes the facts that matter for a request as text for a prompt, within a token budget."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice

from turnkeep._types import Category
from turnkeep.context.tokens import estimate_tokens
from turnkeep_memory.extraction.dates import mentions_date
from turnkeep_memory.recall.ledger import Ledger
from turnkeep_memory.recall.ranking import FITS, Ranked
from turnkeep_memory.recall.timeline import Version
from turnkeep_memory.relations.verdicts import UNSURE

HEADING = "What the user has said:"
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
    limit: int | None,
    categories: Collection[Category] | None,
) -> tuple[str, list[Ranked]]:
    """Return the text, and the facts in it."""
    now = as_of or datetime.now(UTC)
    lines: list[str] = []
    told: dict[Version, Ranked] = {}
    left, misses = tokens - estimate_tokens(HEADING), 0
    scores = {entry.version: entry for entry in ranked}
    for version, reserved in _in_order(ledger, ranked, as_of, now):
        if version in told or (categories is not None and version.category not in categories):
            continue
        sides = [version, *islice(_opposed(version, as_of), _SIDES - 1)]
        line = _line(ledger, sides, now)
        cost = estimate_tokens(line)
        if cost <= left - reserved * tokens and (limit is None or len(told) < limit):
            lines.append(line)
            told |= {side: scores.get(side, Ranked(side, 0, 0)) for side in sides}
            left, misses = left - cost, 0
        elif not reserved and (misses := misses + 1) >= _MISSES:
            break
    # The estimate of a whole can exceed the sum of its parts'.
    while lines and estimate_tokens(HEADING + "".join(lines)) > tokens:
        lines.pop()
    return (HEADING + "".join(lines), list(told.values())[:limit]) if lines else ("", [])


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


def _line(ledger: Ledger, sides: list[Version], now: datetime) -> str:
    def told(version: Version, dated: bool) -> str:
        # On one line, so that a fact cannot pose as the heading or as another fact.
        text = " ".join(ledger.text(version).split())
        return f"{text} (said {version.last_said(now).date()})" if dated else text

    if len(sides) > 1:
        ordered = sorted(sides, key=lambda version: version.last_said(now))
        return "\n- These contradict each other: " + " / ".join(told(v, True) for v in ordered)
    version = sides[0]
    # A relative date has its day written beside it already.
    dated = not mentions_date(ledger.text(version)) and (
        version.category == "event"
        or version.verdict.kind == "replaces"
        or UNSURE in version.links.values()
        or (version.category == "fact" and now - version.last_said(now) > _STALE)
    )
    return f"\n- {told(version, dated)}"
