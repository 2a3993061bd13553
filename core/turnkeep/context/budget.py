"""Fits a history into a number of tokens."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any, Literal, NamedTuple, get_args

from turnkeep import _check
from turnkeep._async import async_twin
from turnkeep._errors import ValidationError
from turnkeep.context import excerpts, summary
from turnkeep.context.codec import Codec, M, check_codec
from turnkeep.context.dicts import DictCodec
from turnkeep.context.reasoning import drop_stale
from turnkeep.context.retrieval import retrieve
from turnkeep.context.session import Session
from turnkeep.context.steps import FILLER, Piece, Source, Step, Steps, describe
from turnkeep.context.tokens import token_counter
from turnkeep.context.truncate import truncate
from turnkeep.context.window import jumps

Strategy = Literal["window", "pinned", "summary", "retrieval"]

_LEAST_RESULT_TOKENS = 256
_MOST_EXCERPT_TOKENS = 500
_MOST_SUMMARY_TOKENS = 2000
_REMEMBERED_SUMMARIES = 256
# Some frameworks and APIs have no flag for an error.
_ERROR = re.compile(r"\s*(error\b|traceback \()", re.IGNORECASE)


class Selection(NamedTuple):
    """The steps chosen for a prompt, before any last resort."""

    steps: list[Step]
    spare: list[Step]
    """Those that may go if there is still too little room, the first of them first."""
    unbroken: list[Step]
    """The end of the history, over which no choice has changed what came before."""


class Budget:
    """A limit on the tokens in a prompt, and a way to choose what goes in it.

    `"window"` keeps the latest turns. `"pinned"` also keeps the first user message and whatever
    is pinned, by its codec or by `pin(message)`. `"summary"` adds a rolling summary of the rest,
    from `summariser(summary, turns)` or else from its own sentences. `"retrieval"` keeps pins, the
    latest turns and the older ones whose words best match the newest user turn.

    `counter` is a function from text to its tokens or their number, or has one as `encode`. A
    tool result of over `result_tokens` becomes an excerpt, unless it is an error; by default one
    of over an eighth of the budget does, once the history no longer fits whole.

    A hook also counts tool definitions and the output schema. Leave room for the reply.
    """

    def __init__(
        self,
        tokens: int,
        *,
        strategy: Strategy = "pinned",
        counter: Any = None,
        pin: Callable[[Any], bool] | None = None,
        summariser: summary.Summarise | None = None,
        result_tokens: int | None = None,
    ) -> None:
        if not _check.count(tokens, "tokens"):
            raise ValidationError("tokens must be at least 1")
        if strategy not in get_args(Strategy):
            raise ValidationError(f"strategy must be one of {', '.join(get_args(Strategy))}")
        if summariser is not None and not (strategy == "summary" and callable(summariser)):
            raise ValidationError('summariser must be a function, with strategy="summary"')
        if inspect.iscoroutinefunction(summariser):
            raise ValidationError("summariser must not be async: async callers run it in a thread")
        if pin is not None and (strategy == "window" or not callable(pin)):
            raise ValidationError('pin must be a function, with a strategy other than "window"')
        if result_tokens is not None:
            _check.count(result_tokens, "result_tokens")
        self.tokens = tokens
        self.strategy = strategy
        self._count = token_counter(counter)
        self._pin = pin
        self._summariser = summariser
        self._always_excerpt = result_tokens is not None
        self._result_tokens = (
            max(tokens // 8, _LEAST_RESULT_TOKENS) if result_tokens is None else result_tokens
        )
        self._summaries: dict[str, str] = {}

    def count(self, messages: Iterable[M], *, codec: Codec[M] | None = None) -> int:
        """Return what the messages cost, with every block and the framing round it."""
        io = Steps(_codec(codec), self._count)
        sources = describe(_check.many(messages, "messages"), io.codec)
        return sum(piece.fixed + piece.tokens for s in sources for piece in io.measure(s))

    def fit(
        self,
        messages: Iterable[M],
        *,
        codec: Codec[M] | None = None,
        system: str = "",
        session: Session | None = None,
    ) -> list[M]:
        """Return a prompt within the budget that providers accept. `messages` is not changed.

        It has the system prompt and the newest user turn, and each call with its results; or
        else this raises `ValidationError`. `system` is a prompt that is sent apart from the
        messages, and only counted. A summary is stored in `session`, or else in this object.
        Claude's thinking from before the latest cut is left out, as Claude would refuse it.
        """
        if not (session is None or isinstance(session, Session)):
            raise ValidationError(
                f"session must be from user.session(id), not {type(session).__name__}"
            )
        io = Steps(_codec(codec), self._count)
        sources = describe(_check.many(messages, "messages"), io.codec)
        room = self._room(system, io)
        chosen = self._choose(self._read(sources, io), io, room, session)
        steps = truncate(chosen.steps, chosen.spare, room, io)
        drop_stale(steps, dict.fromkeys(chosen.unbroken, True), io)
        return io.write(steps)

    afit = async_twin(fit)

    def reader(self, messages: Sequence[M], *, codec: Codec[M] | None = None) -> Callable[..., str]:
        """Return the tool that reads the rest of a cut result in `messages`, which may grow."""

        def find(name: str) -> str | None:
            parts = (part for s in describe(messages, _codec(codec)) for part in s.parts)
            results = (part.text for part in parts if part.kind == "result")
            return next((text for text in results if excerpts.pointer(text) == name), None)

        return self._reader(find)

    def _reader(self, find: Callable[[str], str | None]) -> Callable[..., str]:
        return excerpts.reader(find, max(self._result_tokens, 64), self._count)

    def _room(self, system: str, io: Steps) -> int:
        room = self.tokens - (io.note(system).cost if _check.text(system, "system") else 0)
        if room < 0:
            raise ValidationError(
                f"The budget is too small: it is {self.tokens:,} tokens, and the system prompt "
                f"and any tool definitions take {self.tokens - room:,}."
            )
        return room

    def _read(self, sources: list[Source], io: Steps) -> list[Step]:
        """Return the steps, with those that every prompt must hold marked as pinned."""
        steps = io.read(sources)
        pinned = {source for source in sources if self._pin and self._pin(source.message)}
        answered = has_system = False
        for step in steps:
            if step.side == "system":
                step.pinned = not (answered and has_system)
                has_system = True
            if step.side == "system" or self.strategy != "window":
                for piece in step.pieces:
                    piece.pinned = piece.part.pinned or piece.source in pinned
                    step.pinned |= piece.pinned
            answered |= step.side == "assistant"
        return steps

    def _choose(
        self, steps: list[Step], io: Steps, room: int, session: Session | None
    ) -> Selection:
        """Choose the steps to send, leaving room for the notes of their turns."""
        broken_at = -1
        overflow = _overflow(steps, room)
        if self._always_excerpt or overflow is not None:
            self._excerpt(steps, io)
            if not self._always_excerpt and any(p.cut for s in steps[:overflow] for p in s.pieces):
                broken_at = overflow or 0
            overflow = _overflow(steps, room)
        if overflow is None:
            return Selection(steps, [], steps[broken_at + 1 :])

        users = [position for position, step in enumerate(steps) if step.side == "user"]
        held = {position for position, step in enumerate(steps) if step.pinned}
        free = max(0, room - sum(steps[i].cost for i in held if steps[i].side == "system"))
        spare = []
        if self.strategy in ("pinned", "summary") and users:
            held.add(users[0])
            if len(users) > 1 and not (first := steps[users[0]]).pinned:
                spare.append(first)
                if first.cost > free // 2:
                    broken_at = max(broken_at, users[1])
                    for piece in first.pieces:
                        _limit(piece, free // 4 // len(first.pieces), io)
        # The user's side must speak first, even if the earliest pin is a reply, or a summary is.
        leads = range(len(steps)) if self.strategy == "summary" else held
        lead = min((i for i in leads if steps[i].side != "system"), default=None)
        if lead is not None and (opener := steps[lead].opener) is not None:
            held.add(opener)

        shares = {"summary": min(free // 5, _MOST_SUMMARY_TOKENS), "retrieval": free * 2 // 5}
        share = shares.get(self.strategy, 0)
        gap = io.note(FILLER).cost
        moves = jumps(steps, held, room - share, gap)
        cut, summarised = max(moves.values(), default=0), None
        if self.strategy == "summary" and moves:
            cut, summarised = self._summary(steps, list(moves.values()), share, io, session)
        start = steps[cut].opener if steps else None
        kept = held | set(range(cut, len(steps))) | ({start} if start is not None else set())
        if self.strategy == "retrieval" and users:
            share = min(share, room - sum(steps[i].cost + steps[i].note_tokens for i in kept))
            kept |= retrieve(steps, kept, steps[users[-1]].text, share, gap)
            broken_at = max(broken_at, users[-1])
        chosen = [steps[i] for i in sorted(kept)]
        if summarised:
            after = cut if start is None or start in held else start
            chosen.insert(chosen.index(steps[after]), summarised)
            spare.insert(0, summarised)
        return Selection(chosen, spare, steps[max(broken_at, overflow, *moves) + 1 :])

    def _excerpt(self, steps: list[Step], io: Steps) -> None:
        tokens = min(self._result_tokens // 2, _MOST_EXCERPT_TOKENS)
        for step in steps:
            for piece in step.pieces:
                part = piece.part
                if part.kind != "result" or piece.tokens <= self._result_tokens or piece.pinned:
                    continue
                if not (part.error or _ERROR.match(part.text) or _is_page(part.call_id, step)):
                    _limit(piece, tokens, io)

    def _summary(
        self, steps: list[Step], moves: list[int], tokens: int, io: Steps, session: Session | None
    ) -> tuple[int, Step | None]:
        """Return where to cut, and the summary of the steps before that, if there is room."""
        if (tokens := tokens - io.note(summary.HEADING).cost) <= 0:
            return moves[-1], None
        known = self._summaries if session is None else session._summaries()
        cut, digest, text = summary.fold(steps, moves, known, self._summariser, tokens, io)
        if digest in known:
            pass
        elif session is None:
            # Replaced whole, so that threads need no lock.
            self._summaries = dict(
                [*self._summaries.items(), (digest, text)][-_REMEMBERED_SUMMARIES:]
            )
        else:
            text = session._keep_summary(digest, text)
        # As a reply, it parts the two user turns on either side of the cut.
        told = summary.HEADING + text
        return cut, (io.reply(told) or io.note(told)) if text else None

    def __repr__(self) -> str:
        return f"Budget({self.tokens}, strategy={self.strategy!r})"


def _codec(codec: Codec[Any] | None) -> Codec[Any]:
    return DictCodec() if codec is None else check_codec(codec)


def _overflow(steps: list[Step], room: int) -> int | None:
    """Return the position of the first step with which the history no longer fits whole."""
    sizes = accumulate(step.cost + step.note_tokens for step in steps)
    return next((position for position, size in enumerate(sizes) if size > room), None)


def _limit(piece: Piece, tokens: int, io: Steps) -> None:
    piece.limit(max(tokens, io.count(io.shortened(piece, 0))))


def _is_page(call_id: str | None, step: Step) -> bool:
    parts = (piece.part for piece in step.pieces)
    return any(part.call_id == call_id and part.name == excerpts.READ_TOOL for part in parts)
