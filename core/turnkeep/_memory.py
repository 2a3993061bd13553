"""What is known about a user."""

from __future__ import annotations

import builtins
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, get_args

from turnkeep import _check, _telemetry
from turnkeep._async import async_twin
from turnkeep._backend import BriefRequest, MemoryStore, Wait
from turnkeep._brief import Brief, Line, fingerprint
from turnkeep._calls import store_calls
from turnkeep._errors import ValidationError
from turnkeep._scope import Scope
from turnkeep._timeout import one_call
from turnkeep._types import Category, Fact, Hit, Relation


@store_calls
class Memory:
    """Facts drawn from the user's own words: current, dated and traceable to their turns.

    Facts form in the background. A read waits up to `wait` seconds for this user's, and with
    `as_of` answers as it would have on that date.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @property
    def _store(self) -> MemoryStore:
        return self._scope.backend.memory

    def list(
        self,
        *,
        limit: int | None = None,
        offset: int = 0,
        as_of: _check.When | None = None,
        wait: float = 2.0,
    ) -> builtins.list[Fact]:
        """Return the current facts, newest first."""
        return self._store.list(
            self._scope.owner,
            _check.limit(limit),
            _check.count(offset, "offset"),
            _check.when(as_of, "as_of"),
            _wait(wait),
        )

    def get(self, fact_id: str) -> Fact | None:
        """Return one fact, current or not, or None."""
        return self._store.get(self._scope.owner, _check.name(fact_id, "fact_id"))

    def search(
        self, query: str, *, limit: int = 10, as_of: _check.When | None = None, wait: float = 2.0
    ) -> builtins.list[Hit[Fact]]:
        """Rank the current facts, best first."""
        return self._store.search(
            self._scope.owner,
            _check.query(query),
            _check.count(limit, "limit"),
            _check.when(as_of, "as_of"),
            _wait(wait),
        )

    def recall(
        self, query: str, *, as_of: _check.When | None = None, wait: float = 2.0
    ) -> Fact | None:
        """Return the one best fact, or None when nothing fits."""
        return self._store.recall(
            self._scope.owner, _check.query(query), _check.when(as_of, "as_of"), _wait(wait)
        )

    def context(
        self, query: str, *, tokens: int = 200, as_of: _check.When | None = None, wait: float = 2.0
    ) -> str:
        """Return the facts that bear on `query` as text for a prompt, within `tokens`; or ""."""
        return self._store.context(
            self._scope.owner,
            _check.query(query),
            _check.count(tokens, "tokens"),
            _check.when(as_of, "as_of"),
            _wait(wait),
        )

    def context_for_turn(
        self, query: str, *, session_id: str | None, turn: Hashable, tokens: int = 200
    ) -> str:
        """Return `context` for an agent that is answering a user turn.

        The store is asked once for each `turn`, which is anything that tells this user turn
        from the session's others. The call does not wait for the session's own jobs.
        """
        owner, query, tokens = (
            self._scope.owner,
            _check.query(query),
            _check.count(tokens, "tokens"),
        )
        session = None if session_id is None else _check.name(session_id, "session_id")
        return self._scope.recalls.get(
            (owner, session, turn, hash(query), tokens),
            lambda: self._store.context(owner, query, tokens, None, Wait(2.0, session)),
        )

    def _brief(
        self,
        query: str,
        *,
        tokens: int,
        session_id: str | None,
        quotes: bool = True,
        shown: Collection[str] = (),
    ) -> Brief:
        """Return the brief for a prompt hook, without waiting for the session's own jobs.

        Whatever comes from one of the user's messages in `shown` is left out.
        """
        request = BriefRequest(
            query=_check.query(query),
            tokens=_check.count(tokens, "tokens"),
            quotes=quotes,
            shown=frozenset(map(fingerprint, shown)),
        )
        session = None if session_id is None else _check.name(session_id, "session_id")
        return self._recall(request, Wait(2.0, session))

    @one_call()
    def _recall(self, request: BriefRequest, wait: Wait) -> Brief:
        return _telemetry.recall(lambda: self._store.brief(self._scope.owner, request, wait))

    @one_call()
    def _lines(self, refs: Iterable[str]) -> dict[str, Line]:
        """Write lines of earlier briefs again, less what was forgotten, plus what replaced them."""
        if not (wanted := builtins.list(dict.fromkeys(refs))):
            return {}
        return {line.ref: line for line in self._store.lines(self._scope.owner, wanted)}

    def add(
        self,
        text: str,
        *,
        category: Category | None = None,
        occurred_at: _check.When | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Fact | None:
        """Store `text` as one fact, classified against those held, without extraction.

        Return the fact that now holds it, or None if the policy excludes it.
        """
        if category is not None and category not in get_args(Category):
            raise ValidationError(f"category must be one of {', '.join(get_args(Category))}")
        fact = self._store.add(
            self._scope.owner,
            _check.fact_text(text, "text"),
            category,
            _check.when(occurred_at, "occurred_at"),
            _check.metadata(metadata),
        )
        self._scope.recalls.clear()
        return fact

    def update(self, fact_id: str, text: str) -> Fact:
        """Correct a fact, and return its next version. The earlier ones stay in `versions`.

        Raise `ValidationError` if there is no such fact, or if the policy excludes `text`.
        """
        fact = self._store.correct(
            self._scope.owner, _check.name(fact_id, "fact_id"), _check.fact_text(text, "text")
        )
        if fact is None:
            cause = "the policy excludes the text" if self.get(fact_id) else "it does not exist"
            raise ValidationError(f"Fact {fact_id!r} was not updated: {cause}")
        self._scope.recalls.clear()
        return fact

    @one_call()
    def _save(
        self,
        text: str,
        *,
        session_id: str | None,
        replaces: str | None = None,
        speaker: str | None = None,
    ) -> Fact | None:
        """Store a fact that a model wrote, marked as the agent's, or the next version of one.

        Return None, having stored nothing, if the user is paused, the session does not remember,
        the policy excludes the text, or there is no fact `replaces`.
        """
        fact = self._store.save(
            self._scope.owner,
            _check.fact_text(text, "text"),
            None if session_id is None else _check.name(session_id, "session_id"),
            None if replaces is None else _check.name(replaces, "fact_id"),
            speaker,
        )
        self._scope.recalls.clear()
        return fact

    def pause(self) -> None:
        """Learn nothing from what the user says until `resume`. What is known is still recalled."""
        self._set_paused(True)

    def resume(self) -> None:
        """Learn again, from the turns that follow. Those said during the pause are never learnt."""
        self._set_paused(False)

    def _set_paused(self, paused: bool) -> None:
        self._scope.threads.send_held(self._scope.owner)
        self._store.set_paused(self._scope.owner, paused)

    def forget(self, fact_id: str) -> builtins.list[str]:
        """Remove a fact and its versions, and return their ids. A replay does not restore it."""
        removed = self._store.forget(self._scope.owner, _check.name(fact_id, "fact_id"))
        self._scope.recalls.clear()
        return removed

    @_check.checks_flags
    def feedback(
        self, fact_id: str, *, helpful: bool | None = None, favourite: bool | None = None
    ) -> Fact | None:
        """Move a fact up or down the ranking. Return it, or None if there is no such fact."""
        if helpful is None and favourite is None:
            raise ValidationError("Give helpful, favourite or both")
        fact_id = _check.name(fact_id, "fact_id")
        return self._store.feedback(self._scope.owner, fact_id, helpful, favourite)

    def versions(self, fact_id: str) -> builtins.list[Fact]:
        """Return every version of a fact, oldest first."""
        return self._store.versions(self._scope.owner, _check.name(fact_id, "fact_id"))

    def relations(self, fact_id: str) -> builtins.list[Relation]:
        """Return the facts that this one is linked to, with how and why."""
        return self._store.relations(self._scope.owner, _check.name(fact_id, "fact_id"))

    alist = async_twin(list)
    aget = async_twin(get)
    asearch = async_twin(search)
    arecall = async_twin(recall)
    acontext = async_twin(context)
    acontext_for_turn = async_twin(context_for_turn)
    aadd = async_twin(add)
    aupdate = async_twin(update)
    apause = async_twin(pause)
    aresume = async_twin(resume)
    aforget = async_twin(forget)
    afeedback = async_twin(feedback)
    aversions = async_twin(versions)
    arelations = async_twin(relations)


def _wait(seconds: float) -> Wait:
    return Wait(_check.seconds(seconds, "wait"))
