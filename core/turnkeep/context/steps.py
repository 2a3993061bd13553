"""A history as steps, each of which a prompt holds whole or not at all."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from turnkeep._errors import ValidationError
from turnkeep.context.codec import Codec, Part
from turnkeep.context.excerpts import shorten
from turnkeep.context.tokens import TokenCounter

NO_RESULT = "Error: this call returned no result."
OPENING = "[The conversation starts here.]"
FILLER = "[…]"

# The framing that providers put round a block. Charging it by the part and not by the message
# keeps the count the same however the parts are grouped.
_FRAME_TOKENS, _TOOL_FRAME_TOKENS = 4, 8

Side = Literal["system", "user", "note", "assistant"]
_SIDES: dict[str, Side] = {"system": "system", "user": "user", "note": "note"}


@dataclass(slots=True, eq=False, repr=False)
class Source:
    """A message at one position in the history; the same object may stand at several."""

    message: Any
    parts: Sequence[Part]


@dataclass(slots=True, eq=False, repr=False)
class Piece:
    """A part on its way into a prompt."""

    source: Source
    index: int
    part: Part
    fixed: int
    """What it costs apart from its text."""
    tokens: int
    """The most that its text will cost."""
    cut: bool = False
    pinned: bool = False
    """Whether it is never cut. The rest of its step is kept too, but may be."""

    def limit(self, tokens: int) -> None:
        if tokens < self.tokens:
            self.tokens, self.cut = tokens, True


@dataclass(slots=True, eq=False, repr=False)
class Step:
    """A system or user message, or an assistant's with the results of its calls."""

    side: Side
    pieces: list[Piece]
    pinned: bool = False
    opener: int | None = None
    """The position of the step on the user's side that this one follows from."""
    follows: "Step | None" = None
    """The step before it in the app's history, system steps aside, unless that was repaired."""
    is_preface: bool = False
    """Whether it is a note, to be written into the message of the step after it."""
    note_tokens: int = 0
    """What the note that was sent with this earlier user turn costs."""

    @property
    def cost(self) -> int:
        cost = 0
        for piece in self.pieces:
            cost += piece.fixed + piece.tokens
        return cost

    @property
    def text(self) -> str:
        return "\n".join([p.part.text for p in self.pieces if p.part.kind != "reasoning"])


def describe(messages: Iterable[Any], codec: Codec[Any]) -> list[Source]:
    sources = []
    for position, message in enumerate(messages):
        try:
            sources.append(Source(message, codec.describe(message)))
        except ValidationError as error:
            raise ValidationError(f"messages[{position}] cannot be read: {error}") from None
    _resolve_references(sources)
    return sources


def history_digests(steps: Sequence[Step]) -> list[str]:
    """Return a digest of all that was said before each step, and then one of the whole."""
    digests, running = [], hashlib.sha256()
    for step in steps:
        digests.append(running.hexdigest()[:32])
        # A system prompt often changes while the conversation stays the same: it may hold the time.
        if step.side != "system":
            said = step.text.encode("utf-8", "surrogatepass")
            running.update(f"{step.side} {len(said)} ".encode() + said)
    return [*digests, running.hexdigest()[:32]]


class Steps:
    """Turns one codec's messages into steps and back."""

    def __init__(self, codec: Codec[Any], count: TokenCounter) -> None:
        self.codec = codec
        self.count = count

    def measure(self, source: Source) -> list[Piece]:
        pieces: list[Piece] = []
        for part in source.parts:
            fixed = _TOOL_FRAME_TOKENS if part.kind in ("call", "result") else _FRAME_TOKENS
            if part.name or part.call_id:
                fixed += self.count(part.name + (part.call_id or ""))
            pieces.append(
                Piece(source, len(pieces), part, fixed + part.tokens, self.count(part.text))
            )
        return pieces

    def _made(self, message: Any) -> list[Piece]:
        return self.measure(Source(message, self.codec.describe(message)))

    def note(self, text: str, *, is_preface: bool = False) -> Step:
        """Return a step of Turnkeep's own words, on the user's side."""
        return Step("note", self._made(self.codec.note(text)), is_preface=is_preface)

    def reply(self, text: str) -> Step | None:
        """Return a step of Turnkeep's own words as the assistant's, if the codec can write one."""
        reply = self.codec.reply(text)
        return None if reply is None else Step("assistant", self._made(reply))

    def read(self, sources: Iterable[Source], *, whole: bool = True) -> list[Step]:
        """Group the parts, and repair them into a sequence that providers accept.

        Each result follows its call, a call with none gets one, and a reply comes before the user
        speaks again. If the sources are the `whole` conversation, and not the end of one that the
        provider holds, a result with no call is left out and the user's side speaks first.
        """
        steps: list[Step] = []
        waiting: dict[str | None, deque[tuple[Step, Piece]]] = defaultdict(deque)
        unanswered: dict[Piece, Step] = {}
        for source in sources:
            for piece in self.measure(source):
                part = piece.part
                if part.kind == "result" and (calls := waiting.get(part.call_id)):
                    step, call = calls.popleft()
                    del unanswered[call]
                elif part.kind == "result" and whole:
                    continue
                else:
                    step = _step_for(piece, steps)
                if part.kind == "call":
                    calls = waiting[part.call_id]
                    # Some providers number the calls of each message from zero.
                    if calls and calls[0][0] is not step:
                        calls.clear()
                    calls.append((step, piece))
                    unanswered[piece] = step
                step.pieces.append(piece)
        for call, step in unanswered.items():
            step.pieces += self._made(self.codec.result(call.source.message, call.part, NO_RESULT))

        first = next((i for i, step in enumerate(steps) if step.side != "system"), None)
        if whole and first is not None and steps[first].side == "assistant":
            steps.insert(first, self.note(OPENING))
        repaired, last = set(unanswered.values()), None
        for step in (step for step in steps if step.side != "system"):
            # Attachments alone may follow a result: that is how some APIs take a tool's image.
            interrupts = last and _has_results(last) and step.side == "user" and step.text
            step.follows, last = None if last in repaired or interrupts else last, step
        # A repair's filler is a step of the history, so that a budget counts it.
        steps = self.alternate(steps)
        opener = None
        for position, step in enumerate(steps):
            if step.side == "user" or (step.side == "note" and opener is None):
                opener = position
            step.opener = opener
        return steps

    def alternate(self, steps: Iterable[Step]) -> list[Step]:
        """Put a filler wherever a cut, a repair or a note would have one side speak twice.

        Tool results are on the user's side for Anthropic, so text must not follow them either.
        Steps that the app itself put together are left so.
        """
        result: list[Step] = []
        note: list[Step] = []
        last: Step | None = None
        for step in steps:
            if step.is_preface:
                note = [step]
                continue
            if last and step.side != "system" and (note or step.follows is not last):
                apart, has_results = step.follows is not last, _has_results(last)
                if step.side == "assistant":
                    if apart and last.side == "assistant" and not has_results:
                        result.append(self.note(FILLER))
                elif has_results or (apart and last.side != "assistant"):
                    result += filter(None, [self.reply(FILLER)])
            if note:
                result.append(note.pop())
            result.append(step)
            last = last if step.side == "system" else step
        return result

    def write(self, steps: Sequence[Step]) -> list[Any]:
        """Return the steps as messages. One that needs no change is the caller's own object."""
        notes = {b.pieces[0]: a.text for a, b in pairwise(steps) if a.is_preface}
        runs: list[list[Piece]] = []
        for piece in (piece for step in steps if not step.is_preface for piece in step.pieces):
            if runs and runs[-1][-1].source is piece.source and runs[-1][-1].index < piece.index:
                runs[-1].append(piece)
            else:
                runs.append([piece])
        return self.codec.finish([self._message(run, notes) for run in runs])

    def _message(self, run: list[Piece], notes: dict[Piece, str]) -> Any:
        source = run[0].source
        if len(source.parts) == 1 and not run[0].cut and run[0] not in notes:
            return source.message
        texts: dict[int, str | None] = dict.fromkeys(range(len(source.parts)))
        for piece in run:
            if piece.cut:
                texts[piece.index] = self.shortened(piece, piece.tokens)
            else:
                del texts[piece.index]
        message = self.codec.edit(source.message, texts) if texts else source.message
        note = next((notes[piece] for piece in run if piece in notes), None)
        return message if note is None else self.codec.prepend(message, note)

    def shortened(self, piece: Piece, tokens: int) -> str:
        return shorten(piece.part.text, tokens, self.count, readable=piece.part.kind == "result")


def _has_results(step: Step) -> bool:
    return step.pieces[-1].part.kind == "result"


def _step_for(piece: Piece, steps: list[Step]) -> Step:
    side = _SIDES.get(piece.part.kind, "assistant")
    if steps and steps[-1].side == side:
        last = steps[-1].pieces[-1]
        continues = piece.part.is_nested or (piece.part.continues and last.part.kind != "result")
        if last.source is piece.source or continues:
            return steps[-1]
        # Reasoning that is a message of its own is only accepted with what it led to.
        if side == "assistant" and all(part.kind == "reasoning" for part in last.source.parts):
            return steps[-1]
    steps.append(Step(side, []))
    return steps[-1]


def _resolve_references(sources: list[Source]) -> None:
    """Take a result with no call as the answer to the last reference of its turn."""
    reference, calls = None, set()
    for source in sources:
        for part in source.parts:
            if part.is_reference:
                reference = source
            elif part.kind == "user":
                reference = None
            elif part.kind == "call":
                calls.add(part.call_id)
            elif part.kind == "result" and reference and part.call_id not in calls:
                reference.parts = [*reference.parts, Part("call", call_id=part.call_id)]
