"""Keeps a model's reasoning in a prompt only while all that came before it is unchanged.

Claude signs its thinking together with the system prompt, the tools and every earlier message. It
refuses a request in which any of those differ, or in which thinking is missing between two blocks
that are there.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from turnkeep.context.steps import FILLER, Step, Steps


def prefix_hashes(steps: Sequence[Step], preamble: str) -> dict[Step | None, str]:
    """Return a hash of what the model is sent before each reply, and under None of all of it.

    `preamble` is what is sent apart from the messages. Reasoning is left out of the hashes, as
    the oldest of it may be left out of a request.
    """
    running = hashlib.sha256(_as_bytes(preamble))
    hashes: dict[Step | None, str] = {}
    for step in steps:
        if step.side == "assistant":
            hashes[step] = running.hexdigest()[:16]
        for piece in step.pieces:
            if not (part := piece.part).bound:
                cut = piece.cut and piece.tokens
                about = f"({part.kind!r}, {part.call_id!r}, {part.tokens}, {cut}) {len(part.text)}"
                running.update(f"{about} {part.text}".encode("utf-8", "surrogatepass"))
                for file in part.files:
                    running.update(_as_bytes(file))
    hashes[None] = running.hexdigest()[:16]
    return hashes


def _as_bytes(data: str | bytes) -> bytes:
    return data.encode("utf-8", "surrogatepass") if isinstance(data, str) else data


def has_reasoning(step: Step) -> bool:
    return any(piece.part.bound for piece in step.pieces)


def drop_stale(steps: Sequence[Step], fresh: Mapping[Step, bool], io: Steps) -> None:
    """Keep only the reasoning that comes after the last reply whose reasoning is not `fresh`."""
    bound = (i for i, step in enumerate(steps) for piece in step.pieces if piece.part.bound)
    stale = (i for i in bound if not fresh.get(steps[i]))
    without_reasoning(steps[: max(stale, default=-1) + 1], io)


def without_reasoning(steps: Iterable[Step], io: Steps) -> None:
    """Take the bound reasoning out of the steps. A reply that was nothing else becomes a filler."""
    for step in filter(has_reasoning, steps):
        rest = [piece for piece in step.pieces if not piece.part.bound]
        step.pieces = rest or (io.reply(FILLER) or io.note(FILLER)).pieces
