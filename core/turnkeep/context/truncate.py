"""The last resort, for when the steps that a prompt needs are too large by themselves."""

from collections.abc import Iterator, Sequence

from turnkeep._errors import ValidationError
from turnkeep.context.reasoning import without_reasoning
from turnkeep.context.steps import Piece, Step, Steps

TOO_LARGE = "[Your last step was too large to show here.]"

_EDITABLE = ("user", "note", "assistant", "result")
# A cut that leaves less of the text than this leaves nothing to go on.
_LEAST_TOKENS = 8


def truncate(chosen: list[Step], spare: Sequence[Step], room: int, io: Steps) -> list[Step]:
    """Return the steps, alternating, within `room`.

    The newest user turn is cut only if nothing else helps. The `spare` steps may be left out, the
    first of them first.
    """
    whole = io.alternate(chosen)
    if sum(step.cost for step in whole) <= room:
        return whole
    # Whatever is cut, the reasoning that follows it would be stale.
    without_reasoning(chosen, io)
    question = next((step for step in reversed(chosen) if step.side == "user"), None)
    for uncut in (question, None):
        for steps in map(io.alternate, _choices(chosen, spare, io)):
            pieces = [
                piece
                for step in steps
                if step is not uncut and not step.is_preface
                for piece in step.pieces
                if piece.part.kind in _EDITABLE and not piece.pinned
            ]
            if _level(pieces, sum(step.cost for step in steps) - room, io):
                return steps
    system = sum(step.cost for step in chosen if step.side == "system")
    pinned = sum(step.cost for step in chosen if step.pinned and step.side != "system")
    raise ValidationError(
        f"The budget is too small: it has {max(room, 0):,} tokens for messages, but system "
        f"messages take {system:,}, pinned ones {pinned:,} and the newest user turn "
        f"{question.cost if question else 0:,}. Raise it, or send or pin less."
    )


def _choices(chosen: list[Step], spare: Sequence[Step], io: Steps) -> Iterator[list[Step]]:
    endings = [chosen]
    if chosen and chosen[-1].side != "user" and not chosen[-1].pinned:
        endings += [[*chosen[:-1], io.note(TOO_LARGE)], chosen[:-1]]
    for ending in endings:
        for count in range(len(spare) + 1):
            steps = [step for step in ending if step not in spare[:count]]
            if next((s.side for s in steps if s.side != "system"), None) != "assistant":
                yield steps


def _level(pieces: list[Piece], excess: int, io: Steps) -> bool:
    """Cut the longest texts to one length that saves `excess`, or return False and cut none."""
    if excess <= 0:
        return True
    floors = [io.count(io.shortened(piece, 0)) + _LEAST_TOKENS for piece in pieces]

    def saving(level: int) -> int:
        return sum(max(0, p.tokens - max(level, f)) for p, f in zip(pieces, floors, strict=True))

    if saving(0) < excess:
        return False
    low, high = 0, max(piece.tokens for piece in pieces)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if saving(middle) >= excess else (low, middle - 1)
    for piece, floor in zip(pieces, floors, strict=True):
        piece.limit(max(low, floor))
    return True
