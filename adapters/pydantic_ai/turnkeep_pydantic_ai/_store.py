"""Pydantic AI's `ConversationStore`, with one thread for each conversation."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from heapq import heappush, heappushpop
from typing import Any, TypeVar

from pydantic_ai import AgentRunResult
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)

from turnkeep import ConflictError, DataError, Draft, Thread, User, ValidationError, View
from turnkeep_pydantic_ai import _entries, _turns

T = TypeVar("T")

SOURCE = "pydantic-ai"
_RECORD = "conversation"
_MAX_HINTS = 4096

# Within `save`, the revision that it expects.
_saving: ContextVar[tuple[str | None] | None] = ContextVar("turnkeep_saving", default=None)


class _MissingEntry(DataError, LookupError):
    """The framework takes a `LookupError` as a sign to check for a concurrent delete."""


class TurnkeepConversationStore(ConversationStore):
    """Keeps a user's conversations as history sessions, and draws facts from their prompts.

    `user` is a `User`, or a function that returns the current one. No call can reach another
    user's conversations, whatever its `scope`. A write is stored when it returns. `delete` removes
    a conversation's messages and branches, and leaves its forks and its facts.
    """

    def __init__(self, user: User | Callable[[], User]) -> None:
        self._user = user if callable(user) else checked_user(user)
        # Reads of entries name no conversation, so note where those asked for next will be,
        # and whether that thread has only just been checked against the store.
        self._hints: OrderedDict[str, tuple[str, bool]] = OrderedDict()
        self._prompted = True

    async def save(
        self, conversation: Conversation | AgentRunResult[Any], *, scope: str | None = None
    ) -> list[ConversationEntry]:
        """Save as `ConversationStore.save` does."""
        saved = (
            conversation.conversation if isinstance(conversation, AgentRunResult) else conversation
        )
        token = _saving.set((saved.revision,))
        try:
            return await super().save(conversation, scope=scope)
        finally:
            _saving.reset(token)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        return await self._run(self._read_current, conversation_id)

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> Sequence[ConversationRecord]:
        return await self._run(_read_records, scope, limit)

    async def read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        if head_id is None or limit == 0:
            return []
        return await self._run(self._read_history, head_id, limit)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        await self._run(self._write_record, record, new_entries, expected_revision)

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        if unknown := {*details, *(expected or ())} - {"title", "metadata"}:
            raise NotImplementedError(f"A conversation has no detail {min(unknown)!r}")

        def change(draft: Draft) -> ConversationRecord:
            stored = _record_at(draft, conversation_id, expected_revision)
            if stored is None or any(getattr(stored, k) != v for k, v in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            data = _turns.dump_record(replace(stored, **details))
            draft.put(_RECORD, data)
            return _turns.load_record(data)

        return await self._run(lambda user: _update(_thread(user, conversation_id), change))

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        await self._run(_delete, conversation_id, expected_revision)

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        user = checked_user(self._user()) if callable(self._user) else self._user
        return await asyncio.to_thread(work, user, *args)

    def _read_current(self, user: User, conversation_id: str) -> ConversationRecord | None:
        thread, saving = _thread(user, conversation_id), _saving.get()
        if saving:
            # The write that follows is conditional, so a cached record that agrees will do.
            with thread.read(cached=True) as view:
                record = _record(view)
        if not saving or saving != (record and record.revision,):
            with thread.read() as view:
                record = _record(view)
        if record:
            for tip in [*record.branches, record.head_id]:
                self._hint(tip, conversation_id, checked=not saving)
        return record

    def _read_history(self, user: User, head_id: str, limit: int | None) -> list[ConversationEntry]:
        def read(thread: Thread, view: View) -> list[ConversationEntry]:
            entries = _entries.read(view, head_id, limit)
            self._hint(entries[0].parent_id, thread.session_id, checked=False)
            return entries

        return self._find(user, head_id, read)

    def _write_record(
        self,
        user: User,
        record: ConversationRecord,
        entries: Sequence[ConversationEntry],
        expected_revision: str | None,
    ) -> None:
        conversation_id, data = record.conversation_id, _turns.dump_record(record)
        new_ids = {entry.id for entry in entries}
        wanted = {record.head_id, *(entry.parent_id for entry in entries)}
        bases = [entry_id for entry_id in wanted - new_ids if entry_id is not None]
        # A new conversation that builds on stored entries is a fork.
        inherited = (
            [self._export(user, record, base) for base in bases]
            if expected_revision is None
            else []
        )

        def change(draft: Draft) -> None:
            stored = _record_at(draft, conversation_id, expected_revision)
            elsewhere = [base for base in bases if stored and base != stored.head_id]
            try:
                draft.turns(elsewhere)
            except DataError:
                raise ConversationConflict(conversation_id) from None
            for copy in inherited:
                copy.add_to(draft)
            rewrites = bool(entries and stored and entries[0].parent_id != stored.head_id)
            _entries.add(draft, entries, rewrites=rewrites, prompted=self._prompted)
            if stored is None or (stored.title, stored.metadata) == (record.title, record.metadata):
                draft.put(_RECORD, data)
            else:
                kept = replace(record, title=stored.title, metadata=stored.metadata)
                draft.put(_RECORD, _turns.dump_record(kept))

        _update(_thread(user, conversation_id), change)

    def _export(self, user: User, fork: ConversationRecord, head_id: str) -> _entries.Copy:
        if fork.forked_from is not None:
            self._hint(head_id, fork.forked_from, checked=False)
        try:
            return self._find(user, head_id, lambda _, view: _entries.export(view, head_id))
        except _MissingEntry:
            raise ConversationConflict(fork.conversation_id) from None

    def _find(self, user: User, entry_id: str, read: Callable[[Thread, View], T]) -> T:
        """Return what `read` makes of the first of the user's threads that holds an entry."""
        for conversation_id, checked in self._candidates(user, entry_id):
            thread = _thread(user, conversation_id)
            with thread.read(cached=checked) as view:
                try:
                    return read(thread, view)
                except DataError as error:
                    # Going on could find a deleted turn again, in a fork.
                    record = _record(view)
                    if record and entry_id in (record.head_id, *record.branches):
                        raise _MissingEntry(str(error)) from None
        raise _MissingEntry(f"No conversation of this user has the history of {entry_id!r}.")

    def _candidates(self, user: User, entry_id: str) -> Iterator[tuple[str, bool]]:
        hinted, checked = self._hints.get(entry_id, (None, False))
        if hinted is not None:
            self._hint(entry_id, hinted, checked=False)
            yield hinted, checked
        for session in user.history.sessions(source=SOURCE, limit=None):
            yield session.id, False

    def _hint(self, entry_id: str | None, conversation_id: str, *, checked: bool) -> None:
        if entry_id is not None:
            self._hints.pop(entry_id, None)
            self._hints[entry_id] = conversation_id, checked
            if len(self._hints) > _MAX_HINTS:
                self._hints.popitem(last=False)

    def __repr__(self) -> str:
        return f"TurnkeepConversationStore({self._user!r})"


def checked_user(user: object) -> User:
    if not isinstance(user, User):
        raise ValidationError(
            "user must be a User, as from keep.user(id), or a function that returns one; "
            f"got {type(user).__name__}"
        )
    return user


def _thread(user: User, conversation_id: str) -> Thread:
    return user.thread(conversation_id, source=SOURCE)


def _record(view: View) -> ConversationRecord | None:
    data = view.get(_RECORD)
    return None if data is None else _turns.load_record(data)


def _record_at(view: View, conversation_id: str, revision: str | None) -> ConversationRecord | None:
    record = _record(view)
    if (record and record.revision) != revision:
        raise ConversationConflict(conversation_id)
    return record


def _update(thread: Thread, change: Callable[[Draft], T]) -> T:
    """Commit `change` on what was last read, or if that turns out to be stale, on a fresh read.

    A new title moves the thread's revision but not the framework's, so `change` has the last word.
    """
    with (
        suppress(ConflictError, ConversationConflict),
        thread.write(exclusive=True, through=True, cached=True) as draft,
    ):
        return change(draft)
    try:
        return thread.update(change)
    except ConflictError as error:
        raise ConversationConflict(thread.session_id) from error


def _read_records(user: User, scope: str | None, limit: int | None) -> list[ConversationRecord]:
    newest: list[tuple[float, int, ConversationRecord]] = []
    for rank, session in enumerate(user.history.sessions(source=SOURCE, limit=None)):
        # Sessions come last written first, and no record is newer than its session.
        is_full = len(newest) == limit
        if is_full and (not newest or newest[0][0] > session.updated_at.timestamp()):
            break
        with _thread(user, session.id).read() as view:
            record = _record(view)
        if record and scope in (None, record.scope):
            (heappushpop if is_full else heappush)(
                newest, (record.updated_at.timestamp(), -rank, record)
            )
    return [record for _, _, record in sorted(newest, reverse=True)]


def _delete(user: User, conversation_id: str, expected_revision: str) -> None:
    thread = _thread(user, conversation_id)
    with thread.read() as view:
        if _record_at(view, conversation_id, expected_revision) is None:
            raise ConversationConflict(conversation_id)
        revision = view.revision
    try:
        thread.delete(revision=revision)
    except ConflictError as error:
        raise ConversationConflict(conversation_id) from error
