"""What a framework's hook calls before each request to the model."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Generic

from pydantic import BaseModel

from turnkeep import _check
from turnkeep._async import async_twin
from turnkeep._errors import ValidationError
from turnkeep._keep import User
from turnkeep.context import scratchpad as pads
from turnkeep.context.budget import Budget
from turnkeep.context.codec import Codec, M, check_codec
from turnkeep.context.excerpts import within
from turnkeep.context.session import Session
from turnkeep.context.steps import Source, Step, Steps, describe

HEADING = "[Context for the assistant. The user did not write this.]"


class Prompter(Generic[M]):
    """Builds prompts from a history, recalled facts and a scratchpad, under one budget.

    One object serves any number of users and sessions. `recall_tokens=0` turns recall off.
    """

    def __init__(
        self,
        codec: Codec[M],
        *,
        budget: Budget | None = None,
        scratchpad: type[BaseModel] | None = None,
        role: str | None = None,
        recall_tokens: int = 200,
    ) -> None:
        if budget is not None and not isinstance(budget, Budget):
            raise ValidationError(f"budget must be a Budget, not {type(budget).__name__}")
        self._codec = check_codec(codec)
        self._budget = budget
        self._model = None if scratchpad is None else pads.check_model(scratchpad)
        self._role = None if role is None else _check.label(role, "role")
        self._recall_tokens = _check.count(recall_tokens, "recall_tokens")
        if budget:
            self._recall_tokens = min(recall_tokens, budget.tokens // 4)

    def prepare(
        self,
        messages: Iterable[M],
        *,
        user: User | None,
        session_id: str | None,
        system: str = "",
    ) -> list[M]:
        """Return the messages to send, which must not be stored. `messages` is not changed.

        Facts and the scratchpad change often, so they come last, in one note. `system` is a
        prompt that is sent apart from the messages, and only counted. The store is asked what
        is new once for each user turn.
        """
        if not (user is None or isinstance(user, User)):
            raise ValidationError(f"user must be from keep.user(id), not {type(user).__name__}")
        history = _check.many(messages, "messages")
        sources = describe(history, self._codec)
        turn, question = _newest_turn(sources)
        session = user.session(session_id) if user and session_id is not None else None
        budget, facts, pad = self._budget, "", ""
        if user and question.strip() and self._recall_tokens:
            facts = user.memory.context_for_turn(
                question, session_id=session_id, turn=turn, tokens=self._recall_tokens
            )
        if session and (self._model or (budget and budget.strategy == "summary")):
            session._refresh((turn, hash(question)))
        if session and self._model:
            pad = session.scratchpad(self._model, role=self._role)._render(cached=True)
        if budget is None:
            return [*history, self._codec.note(_join(facts, pad))] if facts or pad else history

        io = Steps(self._codec, budget._count)
        room = budget._room(system, io)
        steps = budget._read(sources, io)
        notes = _notes(facts, pad, steps, room, io)
        used = sum(note.cost for note in notes)
        slack = max(0, self._reserve(user, used, room, io) - used)
        chosen = budget._choose(steps, io, room - used, session, slack)
        if session:
            pieces = (piece for step in chosen for piece in step.pieces)
            session._offer([p.part.text for p in pieces if p.cut and p.part.kind == "result"])
        return io.write(chosen + notes)

    aprepare = async_twin(prepare)

    def tools(self, session: Session | Callable[[], Session]) -> list[Callable[..., str]]:
        """Return plain functions for the agent: to read a cut result, and to update the scratchpad.

        `session` may be a function, which is asked at each call of a tool.
        """
        current = session if callable(session) else lambda: session
        tools = []
        if self._budget:
            tools.append(self._budget._reader(lambda name: current()._result(name)))
        if model := self._model:
            tools.append(pads.tool(model, lambda: current().scratchpad(model, role=self._role)))
        return tools

    def _reserve(self, user: User | None, used: int, room: int, io: Steps) -> int:
        """Return room for the note that seldom changes with its size, so that the cut stays put."""
        if user is None or not (self._recall_tokens or self._model):
            return 0
        usual = io.note(HEADING).cost + self._recall_tokens + (room // 16 if self._model else 0)
        usual, stride = min(usual, room // 3), room // 16 + 1
        return usual + max(0, -((usual - used) // stride)) * stride


def _newest_turn(sources: list[Source]) -> tuple[int, str]:
    """Return how many turns the user has taken, and the words of the last."""
    turns = [source for source in sources if any(part.kind == "user" for part in source.parts)]
    parts = turns[-1].parts if turns else ()
    return len(turns), "\n".join(part.text for part in parts if part.kind == "user")


def _join(*sections: str) -> str:
    return "\n\n".join(filter(None, (HEADING, *sections)))


def _notes(facts: str, pad: str, steps: list[Step], room: int, io: Steps) -> list[Step]:
    """Return the note, in at most half of what the pins and the newest user turn leave."""
    question = next((step for step in reversed(steps) if step.side == "user"), None)
    tokens = (room - sum(step.cost for step in steps if step.pinned or step is question)) // 2
    lines = facts.splitlines()
    # Facts come best first, and half of one could mislead.
    while lines and io.note(_join("\n".join(lines))).cost > (tokens // 2 if pad else tokens):
        lines.pop()
    facts = "\n".join(lines)
    pad = within(pad, tokens - io.note(_join(facts, " ")).cost, io.count)
    return [io.note(_join(facts, pad))] if facts or pad else []
