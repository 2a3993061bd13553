"""Pydantic AI's `ConversationStore`, with one thread for each conversation."""

import logging
from bisect import insort
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Self, TypeVar, cast

from pydantic_ai import AgentRunResult
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)

from turnkeep import (
    ConflictError,
    DataError,
    Draft,
    Keep,
    SessionInfo,
    User,
    ValidationError,
    View,
    async_twin,
)
from turnkeep.kit import (
    Exchange,
    SharedCache,
    UserOption,
    as_speaker,
    check_user,
    checks_flags,
    resolve_user,
)
from turnkeep_pydantic_ai import _details, _entries, _turns
from turnkeep_pydantic_ai._compat import calling_tool

logger = logging.getLogger("turnkeep")

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Awaitable[Any]])

SOURCE = "pydantic-ai"
_RECORD = "conversation"
_MAX_HINTS = 4096

# Within `save`, the revision that it expects.
_saving: ContextVar[tuple[str | None] | None] = ContextVar("turnkeep_saving", default=None)
# The `scope` of the call under way, which the base class does not pass to the storage methods.
_scope: ContextVar[str | None] = ContextVar("turnkeep_scope", default=None)
# False within the calls that show no title, which saves them a read.
_wants_details: ContextVar[bool] = ContextVar("turnkeep_details", default=True)


def _scoped(method: Method) -> Method:
    @wraps(method)
    async def within_scope(self: "TurnkeepConversationStore", *args: Any, **options: Any) -> Any:
        scope = options.get("scope")
        if isinstance(self._user, Keep) and options.get("source_scope", scope) != scope:
            raise ValidationError("Here a scope is a user, and a fork cannot go to another user")
        token, wanted = _scope.set(scope), _wants_details.set(method.__name__ == "update")
        try:
            return await method(self, *args, **options)
        finally:
            _scope.reset(token)
            _wants_details.reset(wanted)

    return cast(Method, within_scope)


class _MissingEntry(DataError, LookupError):
    """The framework takes a `LookupError` as a sign to check for a concurrent delete."""


class TurnkeepConversationStore(ConversationStore):
    """Keeps a user's conversations as history sessions, and draws facts from their prompts.

    A write is stored when it returns. `delete` removes a conversation's messages and branches, and
    leaves its forks.

    Args:
        user: A `User`, or a function that returns the current one. No call can reach another user's
            conversations, and one saved under a `scope` other than the user's id forms no facts,
            because it may be someone else's. Or a `Keep`: each call's `scope` then names its user.
        delete_derived_facts: Whether `delete` also removes the facts that rest on it alone.
    """

    @checks_flags
    def __init__(self, user: UserOption | Keep, *, delete_derived_facts: bool = False) -> None:
        self._user = user if isinstance(user, Keep) else check_user(user)
        self._delete_derived_facts = delete_derived_facts
        # A read of entries names no conversation. It follows a read of the record or the entry
        # that points to them, so it goes on with that read's exchange.
        self._hints: SharedCache[tuple[User, str | None], Exchange] = SharedCache(_MAX_HINTS)
        # Set by the capability, which has a store for each run and knows more than a message shows.
        self._authorship: _entries.Authorship | None = None
        self._has_warned = False

    load = _scoped(ConversationStore.load)
    load_entries = _scoped(ConversationStore.load_entries)
    branch = _scoped(ConversationStore.branch)
    fork = _scoped(ConversationStore.fork)
    list_conversations = _scoped(ConversationStore.list_conversations)
    update = _scoped(ConversationStore.update)
    delete = _scoped(ConversationStore.delete)

    @_scoped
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
        if unknown := {*details, *(expected or ())} - {*_details.NAMES}:
            raise NotImplementedError(f"A conversation has no detail {min(unknown)!r}")

        def write(user: User) -> ConversationRecord:
            stored = _read_record(_exchange(user, conversation_id))
            if stored is None or stored.revision != expected_revision:
                raise ConversationConflict(conversation_id)
            return _write_details(user, stored, details, expected or {})

        return await self._run(write)

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        await self._run(_delete, conversation_id, expected_revision, self._delete_derived_facts)

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        if not isinstance(self._user, Keep):
            return await async_twin(work)(resolve_user(self._user), *args)
        if (scope := _scope.get()) is None:
            raise ValidationError("This store serves a whole Keep, so pass the user's id as scope=")
        return await async_twin(work)(self._user.user(scope), *args)

    def _authorship_in(self, user: User, scope: str | None) -> _entries.Authorship:
        authorship = self._authorship or _entries.Authorship(caller=calling_tool())
        if scope in (None, user.id):
            return authorship
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "A conversation whose scope is not its user's id forms no facts. If scopes are "
                "people, pass the Keep itself: TurnkeepConversationStore(keep)."
            )
        return authorship._replace(speaker=as_speaker(scope) or "unknown")

    def _read_current(self, user: User, conversation_id: str) -> ConversationRecord | None:
        # A save's write is conditional, so a cached record with the expected revision will do.
        saving = _saving.get()
        exchange = _exchange(user, conversation_id, fresh=saving is not None)
        record = _read_record(exchange)
        if saving:
            exchange = _exchange(user, conversation_id)
            if saving != (record and record.revision,):
                record = _read_record(exchange)
        for tip in (record.head_id, *record.branches) if record else ():
            self._hints.put((user, tip), exchange)
        return _details.read(user, record) if record and _wants_details.get() else record

    def _read_history(self, user: User, head_id: str, limit: int | None) -> list[ConversationEntry]:
        exchange, entries = self._find(user, head_id, partial(_entries.read, limit=limit))
        self._hints.put((user, entries[0].parent_id), exchange)
        return entries

    def _write_record(
        self,
        user: User,
        record: ConversationRecord,
        entries: Sequence[ConversationEntry],
        expected_revision: str | None,
    ) -> None:
        conversation_id = record.conversation_id
        new_ids = {entry.id for entry in entries}
        wanted = {record.head_id, *(entry.parent_id for entry in entries)}
        bases = [entry_id for entry_id in wanted - new_ids if entry_id is not None]
        # A new conversation that builds on stored entries is a fork.
        inherited = (
            [self._export(user, record, base) for base in bases]
            if expected_revision is None
            else []
        )
        authorship = self._authorship_in(user, record.scope)

        def change(draft: Draft) -> ConversationRecord:
            stored = _record_at(draft, conversation_id, expected_revision)
            elsewhere = [base for base in bases if stored and base != stored.head_id]
            try:
                draft.turns(elsewhere)
            except DataError:
                raise ConversationConflict(conversation_id) from None
            for copy in inherited:
                copy.add_to(draft)
            rewrites = bool(entries and stored and entries[0].parent_id != stored.head_id)
            added = _entries.add(draft, entries, authorship, rewrites=rewrites)
            base = entries[0].parent_id if entries else record.head_id
            if stored and stored.head_id not in (base, record.head_id):
                # A branch that can no longer be read is no reason to refuse a way back from it.
                with suppress(DataError):
                    rewound = not (entries or _saving.get())
                    _entries.follow(draft, stored.head_id, base, added, rewound=rewound)
            if _approvals(record) or (stored and _approvals(stored)):
                draft.set_waiting(_approvals(record))
            kept = (
                replace(record, title=stored.title, metadata=stored.metadata) if stored else record
            )
            draft.put(_RECORD, _turns.dump_record(kept))
            return kept

        if _details.in_record(written := _update(user, conversation_id, change)):
            _write_details(user, written, {}, {})

    def _export(self, user: User, fork: ConversationRecord, head_id: str) -> _entries.Export:
        if fork.forked_from is not None:
            self._hints.put((user, head_id), _exchange(user, fork.forked_from))
        try:
            return self._find(user, head_id, _entries.export)[1]
        except _MissingEntry:
            raise ConversationConflict(fork.conversation_id) from None

    def _find(
        self, user: User, entry_id: str, read: Callable[[View, str], T]
    ) -> tuple[Exchange, T]:
        """Return the first of the user's threads that holds an entry, and what `read` returns."""
        for exchange in self._candidates(user, entry_id):
            with exchange.read() as view:
                # The next read may come much later.
                exchange.refresh()
                try:
                    return exchange, read(view, entry_id)
                except DataError as error:
                    # Going on could find a deleted turn again, in a fork.
                    record = _record(view)
                    if record and entry_id in (record.head_id, *record.branches):
                        raise _MissingEntry(str(error)) from None
        raise _MissingEntry(f"No conversation of this user has the history of {entry_id!r}.")

    def _candidates(self, user: User, entry_id: str) -> Iterator[Exchange]:
        if hinted := self._hints.get((user, entry_id)):
            yield hinted
        for session in user.history.sessions(source=SOURCE, limit=None):
            yield _exchange(user, session.id)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"TurnkeepConversationStore({self._user!r})"


def _exchange(user: User, conversation_id: str, *, fresh: bool = False) -> Exchange:
    return Exchange(user.thread(conversation_id, source=SOURCE), fresh=fresh)


def _read_record(exchange: Exchange) -> ConversationRecord | None:
    with exchange.read() as view:
        return _record(view)


def _record(view: View) -> ConversationRecord | None:
    data = view.get(_RECORD)
    return None if data is None else _turns.load_record(data)


def _record_at(view: View, conversation_id: str, revision: str | None) -> ConversationRecord | None:
    record = _record(view)
    if (record and record.revision) != revision:
        raise ConversationConflict(conversation_id)
    return record


def _update(user: User, conversation_id: str, change: Callable[[Draft], T]) -> T:
    """Commit `change` on what was last read, or if that turns out to be stale, on a fresh read.

    The thread's revision can move while the framework's stays, so `change` has the last word.
    """
    exchange = _exchange(user, conversation_id, fresh=True)
    try:
        with suppress(ConversationConflict):
            return exchange.update(change)
        return exchange.thread.update(change)
    except ConflictError as error:
        raise ConversationConflict(conversation_id) from error


def _approvals(record: ConversationRecord) -> list[dict[str, str]]:
    calls = record.deferred_tool_requests.approvals if record.deferred_tool_requests else []
    return [{"call_id": call.tool_call_id, "name": call.tool_name} for call in calls]


def _write_details(
    user: User, record: ConversationRecord, details: Mapping[str, Any], expected: Mapping[str, Any]
) -> ConversationRecord:
    """Write the session's details, and then drop any that the record holds, as they are stale."""

    def drop(draft: Draft) -> None:
        if stored := _record(draft):
            draft.put(_RECORD, _turns.dump_record(replace(stored, title=None, metadata=None)))

    written = _details.write(user, record, details, expected)
    if _details.in_record(record):
        _update(user, record.conversation_id, drop)
    return written


def _read_records(user: User, scope: str | None, limit: int | None) -> list[ConversationRecord]:
    newest: list[ConversationRecord] = []
    for session in user.history.sessions(source=SOURCE, limit=None):
        # Sessions come last written first, and no record is newer than its session.
        enough = limit is not None and len(newest) >= limit
        if enough and (not limit or _age(newest[limit - 1]) < _age(session)):
            break
        record = _read_record(_exchange(user, session.id))
        if record and scope in (None, record.scope):
            insort(newest, _details.read(user, record, session), key=_age)
    return newest[:limit]


def _age(written: ConversationRecord | SessionInfo) -> float:
    return -written.updated_at.timestamp()


def _delete(user: User, conversation_id: str, expected_revision: str, with_facts: bool) -> None:
    thread = user.thread(conversation_id, source=SOURCE)
    with thread.read() as view:
        if _record_at(view, conversation_id, expected_revision) is None:
            raise ConversationConflict(conversation_id)
        revision = view.revision
    try:
        thread.delete(revision=revision, delete_derived_facts=with_facts)
    except ConflictError as error:
        raise ConversationConflict(conversation_id) from error
