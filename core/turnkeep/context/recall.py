"""Finds the lines of a run's notes, asking the store as little as it can."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from turnkeep._brief import Brief, Line
from turnkeep._keep import User
from turnkeep.context.notes import SCRATCHPAD
from turnkeep.context.scratchpad import Scratchpad


@dataclass(repr=False)
class Run:
    """What one run has read. A new run starts with nothing, and so sees every `forget`."""

    lines: dict[str, Line | None] = field(default_factory=dict)
    """By reference; None for one that may no longer be told."""
    briefs: dict[Hashable, Brief] = field(default_factory=dict)
    reported: set[str] = field(default_factory=set)
    """The references that `on_recall` has been given."""
    id: object = field(default_factory=object)


@dataclass(frozen=True, repr=False)
class Recall:
    """The sources of one request's notes."""

    user: User
    session_id: str | None
    run: Run
    scratchpad: Scratchpad[Any] | None
    tokens: int
    quotes: bool

    def repeat(self, refs: Collection[str]) -> dict[str, Line]:
        """Return those of the earlier notes' lines that may still be told."""
        pads = {ref for ref in refs if ref.startswith(f"{SCRATCHPAD}:")}
        known = self.run.lines
        if self.tokens and (missing := sorted(set(refs) - pads - known.keys())):
            known |= dict.fromkeys(missing) | self.user.memory._lines(missing)
        lines = (known.get(ref) for ref in refs if self.tokens)
        found = {line.ref: line for line in lines if line and (self.quotes or not line.quote)}
        return found | (self.scratchpad._lines(pads) if self.scratchpad and pads else {})

    def brief(self, question: str, shown: Iterable[str]) -> Brief:
        """Return what bears on `question`, but for what rests on the `shown` user messages."""
        if not (self.tokens and question.strip()):
            return Brief(())
        if (key := (self.tokens, self.quotes)) not in self.run.briefs:
            brief = self.run.briefs[key] = self.user.memory._brief(
                question,
                tokens=self.tokens,
                session_id=self.session_id,
                quotes=self.quotes,
                shown=list(shown),
            )
            self.run.lines |= {line.ref: line for line in brief.lines}
        return self.run.briefs[key]
