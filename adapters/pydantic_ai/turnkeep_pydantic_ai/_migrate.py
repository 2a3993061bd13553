"""Moving conversations in from another `ConversationStore`, and out to one."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)
from pydantic_ai.messages import ModelMessagesTypeAdapter

from turnkeep import ConflictError, DataError, Keep, Thread, User, ValidationError
from turnkeep.kit import Migrated, Migration, checks_flags, migration_twin
from turnkeep_pydantic_ai._compat import conversation_ids
from turnkeep_pydantic_ai._entries import Authorship
from turnkeep_pydantic_ai._store import SOURCE, TurnkeepConversationStore

Entries = dict[str, ConversationEntry]

_UNFINISHED = "/migrating"


@checks_flags
def migrate(
    old: ConversationStore,
    new: ConversationStore,
    *,
    user_of: Callable[[str], object] | None = None,
    threads: Iterable[str] | None = None,
    progress: bool = True,
) -> Migrated:
    """Copy conversations into a `TurnkeepConversationStore` or out of one, and check the copy.

    Entries keep their ids, and records their revisions. `old` is only read, and running it again
    adds what is missing. A conversation that cannot be copied does not stop the others:
    `DataError` names them at the end.

    Args:
        old: Any store. For one that is bound to an event loop, await `amigrate` in that loop.
        new: Where to copy to.
        user_of: A function from a conversation's id to its `User` or their id. By default that is
            the user of `new` or, if `new` serves a whole `Keep`, the conversation's scope.
        threads: The ids of the conversations to copy, if not all of them.
        progress: Whether to draw a progress bar on standard error.
    """
    if not (isinstance(old, ConversationStore) and isinstance(new, ConversationStore)):
        raise ValidationError(
            f"migrate takes two conversation stores, not {type(old).__name__} and "
            f"{type(new).__name__}"
        )
    if isinstance(old, TurnkeepConversationStore) and any(
        isinstance(getattr(store, "_user", None), Keep) for store in (old, new)
    ):
        raise ValidationError("A Turnkeep store is copied one user at a time: give both a User.")
    if not isinstance(new, TurnkeepConversationStore) and (
        user_of or not isinstance(old, TurnkeepConversationStore)
    ):
        raise ValidationError("new must be a Turnkeep store, or else old must, with no user_of")

    def copy(conversation_id: str) -> int:
        if (record := migration.wait(old.read_record(conversation_id))) is None:
            raise ValidationError("the old store has no such conversation")
        target = new
        if isinstance(new, TurnkeepConversationStore):
            default = new._user
            if isinstance(default, Keep) and record.scope is not None and not user_of:
                default = default.user(record.scope)
            user = migration.owner(conversation_id, default)
            if isinstance(new._user, Keep):
                record = replace(record, scope=user.id)
            if isinstance(old, TurnkeepConversationStore):
                migration.transfer(migration.wait(old._run(_thread, conversation_id)), user)
            target = TurnkeepConversationStore(user)
        try:
            return migration.wait(_copy(old, target, record))
        except ConversationConflict:
            raise ConflictError("its copy was written to meanwhile") from None

    with Migration(progress=progress, user_of=user_of, threads=threads) as migration:
        ids = migration.select(lambda: migration.wait(conversation_ids(old)))
        count = migration.copy("Conversation", ids, copy)
    return Migrated(threads=len(ids), messages=count)


amigrate = migration_twin(migrate)


def _thread(user: User, conversation_id: str) -> Thread:
    return user.thread(conversation_id, source=SOURCE)


async def _copy(old: ConversationStore, new: ConversationStore, record: ConversationRecord) -> int:
    originals = await _entries(old, record)
    held = await new.read_record(record.conversation_id)
    copies = await _entries(new, held)
    is_behind = held is None or (
        held.revision != record.revision
        and held.updated_at <= record.updated_at
        and copies.keys() <= originals.keys()
    )
    if is_behind:
        await _write(new, record, originals, held, set(copies))
        if isinstance(new, TurnkeepConversationStore):
            # The check must read what was stored, not what was cached on the way.
            await (await new._run(_thread, record.conversation_id)).ainvalidate()
        held = await new.read_record(record.conversation_id)
        copies = await _entries(new, held)
        if held != record:
            raise DataError("its record differs from its copy")
    elif held and held.revision == record.revision:
        # Details have no time of change, so only one that the copy lacks is surely the newer.
        lacking = ConversationDetails()
        if record.title and not held.title:
            lacking["title"] = record.title
        if record.metadata and not held.metadata:
            lacking["metadata"] = record.metadata
        if lacking:
            await new.write_details(held.conversation_id, lacking, expected_revision=held.revision)
    if not originals.keys() <= copies.keys():
        raise DataError(
            "it has changed in both stores. To take the old side, delete it from the new store "
            "and run again."
        )
    for entry in originals.values():
        if _stored_form(entry) != _stored_form(copies[entry.id]):
            raise DataError(f"entry {entry.id} differs from its copy")
    return len(originals)


async def _entries(store: ConversationStore, record: ConversationRecord | None) -> Entries:
    """Return the entries of all of a conversation's branches."""
    tips = [record.head_id, *record.branches] if record else []
    return {entry.id: entry for tip in tips for entry in await store.read_history(tip)}


async def _write(
    store: ConversationStore,
    record: ConversationRecord,
    originals: Entries,
    held: ConversationRecord | None,
    stored: set[str],
) -> None:
    """Write a branch at a time and the current one last, so that memory follows as it did."""
    inherited = [record.forked_at] if record.forked_at in originals else []
    tips = [*inherited, *record.branches, record.head_id]
    left = [tip for tip in (*held.branches, held.head_id) if tip] if held else []
    revision = held.revision if held else None
    for step, tip in enumerate(tips, 1):
        if step < len(tips) and tip in stored:
            continue
        missing, entry_id = [], tip
        while entry_id is not None and entry_id not in stored:
            if await _shares(store, entry_id):
                break
            missing.append(originals[entry_id])
            entry_id = missing[-1].parent_id
        written = record
        if step < len(tips):
            # It lists what is stored so far, so that a run after a break goes on from here.
            written = replace(
                record, head_id=tip, branches=[*left], revision=record.revision + _UNFINISHED
            )
        if isinstance(store, TurnkeepConversationStore):
            # What a fork inherited was learnt from its source, which may be another user's.
            store._authorship = Authorship(copied=step <= len(inherited))
        await store.write_record(written, new_entries=missing[::-1], expected_revision=revision)
        stored.update(entry.id for entry in missing)
        left, revision = [*left, tip] if tip else left, written.revision
    if held and (held.title, held.metadata) != (record.title, record.metadata):
        details = ConversationDetails(title=record.title, metadata=record.metadata)
        await store.write_details(
            record.conversation_id, details, expected_revision=record.revision
        )


async def _shares(store: ConversationStore, entry_id: str) -> bool:
    """Whether a store has this entry from another conversation. Turnkeep gives each its own."""
    if isinstance(store, TurnkeepConversationStore):
        return False
    try:
        await store.read_entry(entry_id)
    except LookupError:
        return False
    return True


def _stored_form(entry: ConversationEntry) -> object:
    return entry.parent_id, ModelMessagesTypeAdapter.dump_python([entry.message], mode="json")
