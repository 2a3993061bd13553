"""Finds the older steps that bear on the newest user turn."""

from collections.abc import Sequence
from itertools import islice

from turnkeep import _check
from turnkeep.context.steps import Step

_MAX_CANDIDATES = 200


def retrieve(steps: Sequence[Step], kept: set[int], question: str, room: int, gap: int) -> set[int]:
    """Return the positions of the best matches within `room`, each with its question or reply.

    A filler of `gap` tokens may follow each.
    """
    from turnkeep_memory.search.index import Index
    from turnkeep_memory.search.turns import put_turn, rank_turns, turn_query

    index: Index[int] = Index()
    for position, step in enumerate(steps):
        if position not in kept and step.side != "system":
            text = _check.query(step.text)
            put_turn(index, position, session=0, role=step.side, content=text, occurred_at=None)

    found: set[int] = set()
    ranked = rank_turns(index.match(turn_query(_check.query(question), None)))
    for position, _ in islice(ranked, _MAX_CANDIDATES):
        opener = steps[position].opener
        needed = {position} if opener is None else {position, opener}
        reply = position + 1
        answered = reply < len(steps) and steps[reply].opener == opener
        for group in (needed | {reply}, needed) if answered else (needed,):
            new = group - kept - found
            if (cost := sum(steps[i].cost + steps[i].note_tokens + gap for i in new)) <= room:
                found |= new
                room -= cost
                break
    return found
