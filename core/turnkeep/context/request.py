"""Puts one request together: the cut, each turn's note, and the reasoning that is still valid."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from turnkeep._brief import Line
from turnkeep.context import notes
from turnkeep.context.budget import Budget, Selection
from turnkeep.context.codec import Codec
from turnkeep.context.excerpts import within
from turnkeep.context.reasoning import drop_stale, prefix_hashes
from turnkeep.context.recall import Recall
from turnkeep.context.receipts import Receipt
from turnkeep.context.session import Session
from turnkeep.context.steps import Source, Step, Steps
from turnkeep.context.tokens import estimate_tokens
from turnkeep.context.truncate import truncate


class Request:
    """A history on its way to the model. `write` uses it up."""

    def __init__(
        self, sources: list[Source], codec: Codec[Any], budget: Budget | None, preamble: str
    ) -> None:
        self._budget, self._preamble = budget, preamble
        self._io = io = Steps(codec, budget._count if budget else lambda text: 0)
        self._room = budget._room(preamble, io) if budget else 0
        self.steps = steps = budget._read(sources, io) if budget else io.read(sources, whole=False)
        start = steps[-1].opener if steps else None
        self._opener = None if start is None else steps[start]
        self._question = self._opener.text if self._opener and self._opener.side == "user" else ""
        self.turn = start, hash(self._question)
        """Tells the newest user turn from the session's others."""
        self.starts_turn = all(step.side != "assistant" for step in steps[start:])
        self.new_lines: list[Line] = []
        """What `write` recalled for the newest turn, if its note was not just repeated."""

    def write(
        self,
        receipts: Mapping[Step, Receipt] | None,
        recall: Recall | None = None,
        session: Session | None = None,
    ) -> tuple[list[Any], Receipt]:
        """Return the prompt and its receipt.

        `receipts` are the earlier replies'. With None, their prompts are taken to have come from
        this history and this budget, with no notes.
        """
        io = self._io
        # A break within a turn writes its note anew, so the turn's last receipt is the true one.
        last_replies = {self.steps[s.opener]: s for s in receipts or () if s.opener is not None}
        sent = {turn: (receipts or {})[reply] for turn, reply in last_replies.items()}
        for turn, receipt in sent.items():
            turn.note_tokens = 0 if turn is self._opener else receipt.tokens
        pad = recall.scratchpad._line() if recall and recall.scratchpad else None
        chosen = self._choose(recall, pad, session)

        lines: dict[Step, list[Line]] = {}
        if recall:
            refs = {turn: sent[turn].note for turn in chosen.steps if turn in sent}
            found = recall.repeat([ref for note in refs.values() for ref in note])
            lines = {turn: [found[r] for r in note if r in found] for turn, note in refs.items()}
        if recall and self._opener:
            turn = self._opener
            is_repeated = turn in sent and sent[turn].prefix == prefix_hashes(
                io.alternate(self._with_notes(chosen.steps, lines)[0]), self._preamble
            ).get(last_replies[turn])
            if not is_repeated:
                lines[turn] = []
                lines[turn] = self.new_lines = self._lacking(recall, pad, chosen.steps, lines)

        steps, written = self._with_notes(chosen.steps, lines)
        if self._budget:
            steps = truncate(steps, [*written.values(), *chosen.spare], self._room, io)
        else:
            steps = io.alternate(steps)
        hashes = prefix_hashes(steps, self._preamble)
        if receipts is None:
            drop_stale(steps, dict.fromkeys(chosen.unbroken, True), io)
        else:
            drop_stale(steps, {s: r.prefix == hashes.get(s) for s, r in receipts.items()}, io)
        if session:
            pieces = (piece for step in steps for piece in step.pieces)
            session._offer([p.part.text for p in pieces if p.cut and p.part.kind == "result"])

        if self._opener and (note := written.get(self._opener)) and note in steps:
            told = tuple(line.ref for line in lines[self._opener])
            # With no budget nothing was counted, but a later request may have one.
            cost = note.cost + (0 if self._budget else estimate_tokens(note.text))
            return io.write(steps), Receipt(prefix=hashes[None], note=told, tokens=cost)
        self.new_lines = []
        return io.write(steps), Receipt(prefix=hashes[None])

    def _choose(
        self, recall: Recall | None, pad: Line | None, session: Session | None
    ) -> Selection:
        """Place the cut as if the newest turn had the largest note that it could get."""
        if self._budget is None:
            return Selection(self.steps, [], self.steps)
        reserve = recall.tokens if recall else 0
        if recall and recall.scratchpad:
            # In whole strides, so that the cut stays put while the scratchpad grows a little.
            stride = self._budget.tokens // 16 + 1
            size = self._io.count(self._shortened(pad).text) if pad else 0
            reserve += (size // stride + 1) * stride
        reserve += self._io.note(notes.render([])).cost if reserve else 0
        return self._budget._choose(self.steps, self._io, self._room - reserve, session)

    def _lacking(
        self, recall: Recall, pad: Line | None, steps: list[Step], told: dict[Step, list[Line]]
    ) -> list[Line]:
        """Return what the newest turn needs to be told, and the prompt does not hold already."""
        visible = {notes.subject(line): line for lines in told.values() for line in lines}
        said = (s.text for s in steps if s.side == "user" and not any(p.cut for p in s.pieces))
        brief = recall.brief(self._question, said)
        count = self._io.count if self._budget else estimate_tokens
        lines = [line for line in brief.lines if notes.subject(line) not in visible]
        # An earlier note that is out of date is corrected, whatever the question is about.
        held = {(x.heading, fact.id) for x in (*visible.values(), *lines) for fact in x.facts}
        lines[:0] = (
            line
            for line in recall.run.successors.values()
            if (line.heading, line.facts[0].id) not in held
            and count(notes.recalled([line]).text) <= recall.tokens
        )
        # The budget's counter may count more than memory's. Half of a fact could mislead.
        while count(notes.recalled(lines).text) > recall.tokens:
            lines.pop()
        return [*lines, pad] if pad and pad != visible.get(notes.SCRATCHPAD) else lines

    def _with_notes(
        self, steps: list[Step], lines: dict[Step, list[Line]]
    ) -> tuple[list[Step], dict[Step, Step]]:
        """Return the steps with each turn's note before it, and the notes by their turns."""
        written = {
            turn: self._io.note(notes.render([*map(self._shortened, note)]), is_preface=True)
            for turn, note in lines.items()
            if note
        }
        return [each for s in steps for each in (written.get(s), s) if each], written

    def _shortened(self, line: Line) -> Line:
        if self._budget is None or notes.subject(line) != notes.SCRATCHPAD:
            return line
        return replace(line, text=within(line.text, self._budget.tokens // 4, self._io.count))
