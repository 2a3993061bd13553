"""Moving chats in from LlamaIndex's stores, and out to them."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import BaseMemory
from llama_index.core.storage.chat_store.base import BaseChatStore
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore

from turnkeep import DataError, ValidationError
from turnkeep.kit import Migrated, Migration, checks_flags, migration_twin, remainder
from turnkeep_llamaindex._chat import Chat, checked
from turnkeep_llamaindex._compat import row_timestamps
from turnkeep_llamaindex._notes import without_notes
from turnkeep_llamaindex._stores import TurnkeepChatStore, TurnkeepDBChatStore

Store: TypeAlias = BaseChatStore | AsyncDBChatStore

_Ours = TurnkeepChatStore | TurnkeepDBChatStore


class _Row(NamedTuple):
    message: ChatMessage
    status: MessageStatus = MessageStatus.ACTIVE
    said_at: datetime | None = None


@checks_flags
def migrate(
    old: Store | BaseMemory,
    new: Store | BaseMemory,
    *,
    user_of: Callable[[str], object] | None = None,
    threads: Iterable[str] | None = None,
    progress: bool = True,
) -> Migrated:
    """Copy chats into a Turnkeep store or out of one, and check the copy.

    `old` is only read, and running it again adds what is missing. A chat that cannot be copied does
    not stop the others: `DataError` names them at the end.

    Args:
        old: A chat store of either kind. A `Memory` or a buffer stands for its own chat.
        new: The same. A memory takes one chat, under its own key.
        user_of: A function from a key to its `User` or their id, for a store that holds many users'
            chats. By default all are those of the user of `new`.
        threads: The keys to copy, if not all of them.
        progress: Whether to draw a progress bar on standard error.
    """
    (source, old_key), (target, new_key) = _store_of(old), _store_of(new)
    if not isinstance(target, _Ours) and (user_of or not isinstance(source, _Ours)):
        raise ValidationError("new must be a Turnkeep store, or else old must, with no user_of")
    # A memory's own chat may be empty, but one that is asked for by name must exist.
    is_named = threads is not None or (new_key and not old_key)
    if threads is None and (key := old_key or new_key):
        threads = [key]

    def copy(key: str) -> int:
        rows = _read(migration, source, key)
        if not rows and is_named:
            raise ValidationError("the old store has no such chat")
        if isinstance(target, _Ours):
            chat = Chat(migration.owner(key, target.user), new_key or key)
            if isinstance(source, _Ours):
                if chat.thread.session_id != key:
                    raise ValidationError("between Turnkeep stores, a chat keeps its key")
                migration.transfer(Chat(source.user(), key).thread, chat.user)
            _copy_in(chat, rows)
        else:
            _copy_out(migration, target, new_key or key, rows)
        return len(rows)

    with Migration(progress=progress, user_of=user_of, threads=threads) as migration:
        keys = migration.select(lambda: _keys(migration, source))
        if new_key and len(keys) > 1:
            raise ValidationError("A memory holds one chat. For several, pass its store as new.")
        count = migration.copy("Chat", keys, copy)
    return Migrated(threads=len(keys), messages=count)


amigrate = migration_twin(migrate)


def _store_of(holder: Any) -> tuple[Store, str | None]:
    """Return a store, and the key of its one chat if it was given as a memory."""
    if isinstance(holder, Store):
        return holder, None
    for store, key in ("sql_store", "session_id"), ("chat_store", "chat_store_key"):
        if isinstance(getattr(holder, store, None), Store):
            return getattr(holder, store), getattr(holder, key)
    raise ValidationError(
        f"migrate takes chat stores, or memories that have one, not {type(holder).__name__}"
    )


def _keys(migration: Migration, store: Store) -> list[str]:
    if isinstance(store, BaseChatStore):
        return store.get_keys()
    return migration.wait(store.get_keys())


def _read(migration: Migration, store: Store, key: str) -> list[_Row]:
    if isinstance(store, _Ours):
        chat = Chat(store.user(), key)
        listing = chat.listing()
        turns = (listing.turns[ref] for ref in listing.refs)
        return [
            _Row(chat.decode(turn), _status(turn.ref in listing.archived), turn.occurred_at)
            for turn in turns
        ]
    if isinstance(store, BaseChatStore):
        return list(map(_Row, checked(store.get_messages(key))))
    return migration.wait(_read_database(store, key))


async def _read_database(store: AsyncDBChatStore, key: str) -> list[_Row]:
    messages = await store.get_messages(key, None)
    archived = deque(await store.get_messages(key, MessageStatus.ARCHIVED))
    dates: Sequence[datetime | None] = [None] * len(messages)
    if isinstance(store, SQLAlchemyChatStore):
        dates = _dates(await row_timestamps(store, key))
    rows = []
    for message, said_at in zip(messages, dates, strict=True):
        if is_archived := bool(archived) and archived[0] == message:
            archived.popleft()
        rows.append(_Row(message, _status(is_archived), said_at))
    return rows


def _status(is_archived: bool) -> MessageStatus:
    return MessageStatus.ARCHIVED if is_archived else MessageStatus.ACTIVE


def _dates(nanoseconds: list[int]) -> list[datetime | None]:
    """Rows a nanosecond apart are from `set_messages`, which stamps old messages with its time."""
    stamps = set(nanoseconds)
    return [
        None if at - 1 in stamps or at + 1 in stamps else datetime.fromtimestamp(at / 1e9, UTC)
        for at in nanoseconds
    ]


def _copy_in(chat: Chat, rows: list[_Row]) -> None:
    rows = [row._replace(message=m) for row in rows for m in without_notes([row.message])]
    chat.copy_in(
        [row.message for row in rows],
        dates=[row.said_at for row in rows],
        archived=[i for i, row in enumerate(rows) if row.status == MessageStatus.ARCHIVED],
    )


def _copy_out(migration: Migration, store: Store, key: str, rows: list[_Row]) -> None:
    def missing() -> Sequence[_Row]:
        held = _read(migration, store, key)
        return remainder(rows, held, key=lambda row: row.message.model_dump(mode="json"))

    for status, run in groupby(missing(), lambda row: row.status):
        if isinstance(store, BaseChatStore):
            for row in run:
                store.add_message(key, row.message)
        else:
            # One statement, which has a limit on its parameters.
            messages = [row.message for row in run]
            for start in range(0, len(messages), 100):
                migration.wait(store.add_messages(key, messages[start : start + 100], status))
    if missing():
        raise DataError("it differs from its copy")
