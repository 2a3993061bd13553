"""Finds the lines of a run's notes, asking the store as little as it can."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from turnkeep._brief import Brief, Line, fingerprint, one_line
from turnkeep._keep import User
from turnkeep.context.notes import SCRATCHPAD
from turnkeep.context.scratchpad import Scratchpad
from turnkeep.context.tokens import estimate_tokens


@dataclass(repr=False)
class Run:
    """What one run has read. A new run starts with nothing, and so sees every `forget`."""

    lines: dict[str, Line | None] = field(default_factory=dict)
    """By reference; None for one that may no longer be told."""
    successors: dict[str, Line] = field(default_factory=dict)
    """What holds now in place of the facts among those lines that were replaced."""
    briefs: dict[Hashable, Brief] = field(default_factory=dict)
    reported: set[str] = field(default_factory=set)
    """The references that `on_recall` has been given."""
    has_failed: bool = False
    """Whether the run goes on without memory, so that no later step waits for the store again."""
    id: object = field(default_factory=object)


@dataclass(frozen=True, repr=False)
class Recall:
    """The sources of one request's notes."""

    user: User
    shared: tuple[User, ...]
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
            looked_up = self._look_up(missing)
            known |= dict.fromkeys(missing) | looked_up
            self.run.successors |= {r: line for r, line in looked_up.items() if r not in refs}
        lines = (known.get(ref) for ref in refs if self.tokens)
        found = {line.ref: line for line in lines if line and (self.quotes or not line.quote)}
        return found | (self.scratchpad._lines(pads) if self.scratchpad and pads else {})

    def brief(self, question: str, shown: Iterable[str]) -> Brief:
        """Return what bears on `question`, but for what rests on the `shown` user messages."""
        if not (self.tokens and question.strip()):
            return Brief(())
        if (key := (self.tokens, self.quotes, self.shared)) not in self.run.briefs:
            brief = self.run.briefs[key] = self._ask(question, list(shown))
            self.run.lines |= {line.ref: line for line in brief.lines}
        return self.run.briefs[key]

    def _ask(self, question: str, shown: list[str]) -> Brief:
        def ask(user: User, tokens: int) -> tuple[Line, ...]:
            return user.memory._brief(
                question, tokens=tokens, session_id=self.session_id, quotes=self.quotes, shown=shown
            ).lines

        # The user's own memory gets an equal share, and whatever the others leave.
        share = self.tokens // (len(self.shared) + 1)
        others = [_shared(line, user) for user in self.shared for line in ask(user, share)]
        left = max(0, self.tokens - estimate_tokens(Brief(tuple(others)).text))
        return Brief((*ask(self.user, left), *others))

    def _look_up(self, refs: list[str]) -> dict[str, Line]:
        found = self.user.memory._lines(ref for ref in refs if "/" not in ref)
        for user in self.shared:
            prefix = _prefix(user)
            theirs = (ref.removeprefix(prefix) for ref in refs if ref.startswith(prefix))
            lines = (_shared(line, user) for line in user.memory._lines(theirs).values())
            found |= {line.ref: line for line in lines}
        return found


def _shared(line: Line, user: User) -> Line:
    """Return a line of a shared memory, under a heading and a reference that say whose it is."""
    heading = f"From the shared memory {one_line(user.id)!r}:"
    return replace(line, ref=_prefix(user) + line.ref, heading=heading)


def _prefix(user: User) -> str:
    return f"{fingerprint(f'{user.tenant} {user.id}')}/"
