"""The rolling summary of the steps that a prompt has left behind."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from turnkeep._errors import ValidationError
from turnkeep.context.excerpts import within
from turnkeep.context.steps import Step, Steps, history_digests

Summarise = Callable[[str, list[dict[str, str]]], str]
"""Given the summary so far and the `role` and `content` of the turns since, returns the next."""

HEADING = "Summary of the earlier conversation:\n"
# A caller's summariser is usually a model: it catches up in few calls, each of a size it can read.
_BATCH_TOKENS = 16_000


def fold(
    steps: Sequence[Step],
    jumps: Sequence[int],
    known: Mapping[str, str],
    summariser: Summarise | None,
    tokens: int,
    io: Steps,
) -> tuple[int, str, str]:
    """Return a cut, the digest of the steps before it, and their summary within `tokens`.

    Summaries are `known` under the digest of the steps they stand for, so one of a history that
    has since been edited or has branched is passed over. The cut is the last jump, unless a known
    summary already goes past it: the jumps shift with the room, and no step is summarised twice.
    """
    cut, digests = jumps[-1], history_digests(steps)[:-1]
    found = [position for position, digest in enumerate(digests) if digest in known]
    cut = next((position for position in found if position >= cut), cut)
    start = max((position for position in found if position <= cut), default=0)
    text = known.get(digests[start], "")

    for end in jumps:
        if end <= start:
            continue
        batch = steps[start:end]
        if summariser is None:
            text = _extend(text, batch, tokens, io)
        elif end == jumps[-1] or sum(step.cost for step in batch) >= _BATCH_TOKENS:
            text = summariser(text, [{"role": r, "content": c} for r, c in _turns(batch, io)])
            if not isinstance(text, str):
                raise ValidationError(f"summariser must return str, not {type(text).__name__}")
            text = within(text, tokens, io.count)
        else:
            continue
        start = end
    return cut, digests[cut], within(text, tokens, io.count)


def _turns(steps: Sequence[Step], io: Steps) -> Iterator[tuple[str, str]]:
    for piece in (piece for step in steps if step.side != "system" for piece in step.pieces):
        part = piece.part
        text = io.shortened(piece, piece.tokens) if piece.cut else part.text
        if part.kind == "call":
            yield "tool", f"{part.name}({text})"
        elif text and part.kind != "reasoning":
            yield "tool" if part.kind == "result" else part.kind, text


def _extend(summary: str, steps: Sequence[Step], tokens: int, io: Steps) -> str:
    """Add the steps' most telling sentences, and condense the older ones as room runs out."""
    from turnkeep_memory.search.summary import summarise
    from turnkeep_memory.search.words import keywords

    older = summary.splitlines()
    newer = [line for line in summarise(_turns(steps, io)).splitlines() if line not in older]

    def fits() -> bool:
        return io.count("\n".join(older + newer)) <= tokens

    if not fits():
        older = summarise(line.partition(": ")[::2] for line in older).splitlines()
    words = cache(lambda line: set(keywords(line)))
    while not fits() and (older or newer):
        lines = older if len(older) > len(newer) else newer
        lines.remove(_least_telling(lines, {line: words(line) for line in older + newer}))
    return "\n".join(older + newer)


def _least_telling(lines: list[str], words: Mapping[str, set[str]]) -> str:
    """Return a reply if there is one, and of those the line whose words the rest best cover."""
    counts = Counter(word for found in words.values() for word in found)
    return min(
        lines,
        key=lambda line: (line.startswith("user: "), sum(counts[w] == 1 for w in words[line])),
    )
