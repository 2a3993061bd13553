"""A session's working memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from turnkeep import _check
from turnkeep._async import async_twin
from turnkeep._backend import WORKING_SOURCE
from turnkeep.context.excerpts import pointer
from turnkeep.context.handoff import brief, transcript
from turnkeep.context.scratchpad import Model, Scratchpad, stored_pads
from turnkeep.context.tool_cache import ToolCache
from turnkeep.threads.views import Draft

if TYPE_CHECKING:
    from turnkeep._keep import User

_SUMMARIES = "summaries"
# A few, so that going back to an earlier turn or to another branch finds one to extend.
_STORED_SUMMARIES = 4


class Session:
    """What an agent needs while it works on one session. Get one from `User.session`.

    All of it goes when the session is deleted or swept, or its user is erased.
    """

    def __init__(self, user: User, session_id: str) -> None:
        self.user = user
        self.id = session_id
        self._thread = user.thread(session_id, source=WORKING_SOURCE)
        self.tools = ToolCache(self._thread)

    def scratchpad(self, model: type[Model], role: str | None = None) -> Scratchpad[Model]:
        """Return the task state of `role`, or the session's own, as a Pydantic model."""
        return Scratchpad(self._thread, model, role)

    def handoff(
        self,
        *,
        goal: str | None = None,
        constraints: Iterable[str] | None = None,
        role: str | None = None,
        tokens: int = 500,
    ) -> str:
        """Return a brief for the next agent: goal, constraints, scratchpads and the latest turns.

        It has every role's scratchpad, or that of `role`. The goal and constraints default to
        their fields of those names, and the goal then to the first user turn. Constraints, and a
        goal that is given, are never cut: if they exceed `tokens`, this raises.
        """
        tokens = _check.count(tokens, "tokens")
        pads = stored_pads(self._thread, role)
        turns = self.user.history.list(self.id)
        return brief(goal, constraints, pads, turns, tokens)

    def transcript(self, *, tokens: int = 4000, source: str = "api") -> str:
        """Return one source's newest messages within `tokens`, quoted for an agent's instructions.

        The default source holds what was imported or appended, which no framework's thread has.
        """
        tokens = _check.count(tokens, "tokens")
        return transcript(self.user.history.list(self.id, source=source, limit=tokens), tokens)

    ahandoff = async_twin(handoff)
    atranscript = async_twin(transcript)

    def _refresh(self, run: object) -> None:
        """Look for other processes' changes, once for each run and after any deletion."""
        with self._thread.read(cached=True) as view:
            if view.memo.get("run") is run:
                return
        with self._thread.read() as view:
            view.memo["run"] = run

    def _summaries(self) -> dict[str, str]:
        with self._thread.read(cached=True) as view:
            return dict(view.get(_SUMMARIES) or ())

    def _keep_summary(self, digest: str, text: str) -> str:
        """Store a summary. Return it, or the one that another process stored first."""

        def change(draft: Draft) -> str:
            stored: dict[str, str] = dict(draft.get(_SUMMARIES) or ())
            if digest not in stored:
                stored[digest] = text
                draft.put(_SUMMARIES, [list(pair) for pair in stored.items()][-_STORED_SUMMARIES:])
            return stored[digest]

        return self._thread.update(change)

    def _offer(self, results: Sequence[str]) -> None:
        """Keep at hand the results that a prompt shows cut. History already stores them."""
        if results:
            with self._thread.read(cached=True) as view:
                view.memo["results"] = results

    def _result(self, name: str) -> str | None:
        with self._thread.read(cached=True) as view:
            offered: Sequence[str] = view.memo.get("results", ())
        for text in offered:
            if pointer(text) == name:
                return text
        stored = (turn.content for turn in self.user.history.list(self.id))
        return next((text for text in stored if pointer(text) == name), None)

    def __repr__(self) -> str:
        return f"Session({self.user!r}, {self.id!r})"
