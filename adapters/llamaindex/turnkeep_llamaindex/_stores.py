"""LlamaIndex's two chat store interfaces. A key is a history session of the user."""

from collections.abc import Iterator
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.chat_store.base import BaseChatStore
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus

from turnkeep import User, ValidationError, async_twin
from turnkeep.kit import Listing, UserOption, checks_flags
from turnkeep_llamaindex._chat import SOURCE, Chat
from turnkeep_llamaindex._compat import register_chat_store
from turnkeep_llamaindex._users import Binding, BoundUser

ACTIVE = MessageStatus.ACTIVE


class TurnkeepChatStore(BaseChatStore):
    """A chat store for `ChatMemoryBuffer` and `ChatSummaryMemoryBuffer`.

    `user` is a `User`, or a function that returns the current one. A summarising buffer calls
    `delete_messages` and `set_messages` on every read, so those two never remove from history.
    """

    user: BoundUser

    def __init__(self, user: UserOption, **data: Any) -> None:
        data["user"] = Binding(user)
        super().__init__(**data)

    @classmethod
    def class_name(cls) -> str:
        return "TurnkeepChatStore"

    def get_messages(self, key: str) -> list[ChatMessage]:
        """Return new copies of the messages, oldest first."""
        return Chat(self.user(), key).list()

    def add_message(self, key: str, message: ChatMessage, idx: int | None = None) -> None:
        """Add a message at the end, or before position `idx`."""
        if idx is None:
            Chat(self.user(), key).append([message])
        else:
            Chat(self.user(), key).insert([message], _index(idx))

    def set_messages(self, key: str, messages: list[ChatMessage]) -> None:
        """Replace the list. Only the messages that it lacked are stored."""
        Chat(self.user(), key).replace(messages)

    def delete_messages(self, key: str) -> list[ChatMessage] | None:
        """Empty the list and return it. The transcript stays until `history.delete(key)`."""
        return Chat(self.user(), key).clear()

    def delete_message(self, key: str, idx: int) -> ChatMessage | None:
        """Delete the message at a position, from history too. Return it, or None."""
        return Chat(self.user(), key).pop(_index(idx))

    def delete_last_message(self, key: str) -> ChatMessage | None:
        """Delete the newest message, from history too. Return it, or None."""
        return self.delete_message(key, -1)

    def get_keys(self) -> list[str]:
        """Return the user's keys, oldest first."""
        return [key for key, listing in _listings(self.user()) if listing.exists]


register_chat_store(TurnkeepChatStore)


class TurnkeepDBChatStore(AsyncDBChatStore):
    """A chat store for `Memory`. It serves any event loop.

    `user` is a `User`, or a function that returns the current one. Deleting removes turns from
    history; setting and archiving never do. With `delete_derived_facts`, `Memory.reset()` also
    removes the facts that rest on the session alone.
    """

    user: BoundUser
    delete_derived_facts: bool = False

    @checks_flags
    def __init__(
        self, user: UserOption, *, delete_derived_facts: bool = False, **data: Any
    ) -> None:
        data |= {"user": Binding(user), "delete_derived_facts": delete_derived_facts}
        super().__init__(**data)

    @classmethod
    def class_name(cls) -> str:
        return "TurnkeepDBChatStore"

    async def get_messages(
        self,
        key: str,
        status: MessageStatus | None = ACTIVE,
        limit: int | None = None,
        offset: int | None = None,
    ) -> list[ChatMessage]:
        """Return new copies of the messages, oldest first. A `status` of None means all."""
        start = 0 if offset is None else _count(offset, "offset")
        part = slice(start, None if limit is None else start + _count(limit, "limit"))
        return await Chat(self.user(), key).alist(archived=_filter(status), part=part)

    async def count_messages(self, key: str, status: MessageStatus | None = ACTIVE) -> int:
        listing = await Chat(self.user(), key).alisting()
        return len(listing.select(archived=_filter(status)))

    async def add_message(
        self, key: str, message: ChatMessage, status: MessageStatus = ACTIVE
    ) -> None:
        await self.add_messages(key, [message], status)

    async def add_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = ACTIVE
    ) -> None:
        """Add the messages together. If one cannot be stored, none is."""
        if _is_archived(status):
            await Chat(self.user(), key).ainsert(messages, archived=True)
        else:
            await Chat(self.user(), key).aappend(messages)

    async def set_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = ACTIVE
    ) -> None:
        """Replace the messages of both statuses. Only those that the key lacked are stored."""
        await Chat(self.user(), key).areplace(messages, archived=_is_archived(status))

    async def delete_message(self, key: str, idx: int) -> ChatMessage | None:
        """Delete the message at a position in `Memory.get_all()`. Return it, or None."""
        return await Chat(self.user(), key).apop(_index(idx), archived=None)

    async def delete_messages(self, key: str, status: MessageStatus | None = None) -> None:
        """Delete the messages of one status, or the whole session."""
        if status is None:
            await Chat(self.user(), key).adelete(delete_derived_facts=self.delete_derived_facts)
        else:
            await Chat(self.user(), key).aremove(slice(None), archived=_is_archived(status))

    async def delete_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        """Delete the oldest `n` active messages, and return them."""
        return await Chat(self.user(), key).aremove(slice(_count(n, "n")))

    async def archive_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        """Archive the oldest `n` active messages, and return them."""
        return await Chat(self.user(), key).aarchive(_count(n, "n"))

    async def get_keys(self) -> list[str]:
        """Return the user's keys that have messages, oldest first."""
        listings = _listings(self.user())
        return await async_twin(lambda: [key for key, listing in listings if listing.refs])()


def _listings(user: User) -> Iterator[tuple[str, Listing]]:
    """Yield each of the user's keys with its listing, oldest first."""
    sessions = user.history.sessions(source=SOURCE, limit=None)
    for session in sorted(sessions, key=lambda session: session.created_at):
        yield session.id, Chat(user, session.id).listing()


def _is_archived(status: object) -> bool:
    if status not in list(MessageStatus):
        raise ValidationError("status must be MessageStatus.ACTIVE or MessageStatus.ARCHIVED")
    return status == MessageStatus.ARCHIVED


def _filter(status: object) -> bool | None:
    return None if status is None else _is_archived(status)


def _index(value: object) -> int:
    if not isinstance(value, int):
        raise ValidationError(f"idx must be a whole number, not {type(value).__name__}")
    return value


def _count(value: object, what: str) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValidationError(f"{what} must be a whole number, 0 or more")
    return value
