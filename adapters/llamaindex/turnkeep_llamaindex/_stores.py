"""LlamaIndex's two chat store interfaces. A key is a history session of the user."""

import asyncio
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.chat_store.base import BaseChatStore
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus
from llama_index.core.storage.chat_store.loading import RECOGNIZED_CHAT_STORES

from turnkeep import ValidationError
from turnkeep_llamaindex._chat import ACTIVE, Chat, queues
from turnkeep_llamaindex._users import Binding, BoundUser, UserOption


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
        return Chat(self.user(), key).get(ACTIVE)

    def add_message(self, key: str, message: ChatMessage, idx: int | None = None) -> None:
        """Add a message at the end, or before position `idx`."""
        if idx is None:
            Chat(self.user(), key).add([message])
        else:
            Chat(self.user(), key).insert(message, _index(idx))

    def set_messages(self, key: str, messages: list[ChatMessage]) -> None:
        """Replace the list. Only the messages that it lacked are stored."""
        Chat(self.user(), key).set(messages)

    def delete_messages(self, key: str) -> list[ChatMessage] | None:
        """Empty the list and return it. The transcript stays until `history.delete(key)`."""
        return Chat(self.user(), key).clear()

    def delete_message(self, key: str, idx: int) -> ChatMessage | None:
        """Delete the message at a position, from history too. Return it, or None."""
        return Chat(self.user(), key).remove_at(ACTIVE, _index(idx))

    def delete_last_message(self, key: str) -> ChatMessage | None:
        """Delete the newest message, from history too. Return it, or None."""
        return self.delete_message(key, -1)

    def get_keys(self) -> list[str]:
        """Return the user's keys, oldest first."""
        return [key for key, queue in queues(self.user()) if queue.exists]


# A buffer is rebuilt from JSON between two runs on one `Context`, and looks its store up here.
RECOGNIZED_CHAT_STORES[TurnkeepChatStore.class_name()] = TurnkeepChatStore  # type: ignore[assignment]


class TurnkeepDBChatStore(AsyncDBChatStore):
    """A chat store for `Memory`. It serves any event loop.

    `user` is a `User`, or a function that returns the current one. Deleting removes turns from
    history; setting and archiving never do.
    """

    user: BoundUser

    def __init__(self, user: UserOption, **data: Any) -> None:
        data["user"] = Binding(user)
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
        return await asyncio.to_thread(Chat(self.user(), key).get, _filter(status), part)

    async def count_messages(self, key: str, status: MessageStatus | None = ACTIVE) -> int:
        queue = await asyncio.to_thread(Chat(self.user(), key).queue)
        return len(queue.select(_filter(status)))

    async def add_message(
        self, key: str, message: ChatMessage, status: MessageStatus = ACTIVE
    ) -> None:
        await self.add_messages(key, [message], status)

    async def add_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = ACTIVE
    ) -> None:
        """Add the messages together. If one cannot be stored, none is."""
        await asyncio.to_thread(Chat(self.user(), key).add, messages, _status(status))

    async def set_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = ACTIVE
    ) -> None:
        """Replace the messages of both statuses. Only those that the key lacked are stored."""
        await asyncio.to_thread(Chat(self.user(), key).set, messages, _status(status))

    async def delete_message(self, key: str, idx: int) -> ChatMessage | None:
        """Delete the message at a position in `Memory.get_all()`. Return it, or None."""
        return await asyncio.to_thread(Chat(self.user(), key).remove_at, None, _index(idx))

    async def delete_messages(self, key: str, status: MessageStatus | None = None) -> None:
        """Delete the messages of one status, or the whole session. Facts stay."""
        if status is None:
            await asyncio.to_thread(Chat(self.user(), key).delete)
        else:
            await asyncio.to_thread(Chat(self.user(), key).remove, _status(status), slice(None))

    async def delete_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        """Delete the oldest `n` active messages, and return them."""
        return await asyncio.to_thread(Chat(self.user(), key).remove, ACTIVE, slice(_count(n, "n")))

    async def archive_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        """Archive the oldest `n` active messages, and return them."""
        return await asyncio.to_thread(Chat(self.user(), key).archive, _count(n, "n"))

    async def get_keys(self) -> list[str]:
        """Return the user's keys that have messages, oldest first."""
        user = self.user()
        return await asyncio.to_thread(lambda: [key for key, queue in queues(user) if queue.listed])


def _status(status: object) -> MessageStatus:
    if status not in list(MessageStatus):
        raise ValidationError("status must be MessageStatus.ACTIVE or MessageStatus.ARCHIVED")
    return MessageStatus(status)


def _filter(status: object) -> MessageStatus | None:
    return None if status is None else _status(status)


def _index(value: object) -> int:
    if not isinstance(value, int):
        raise ValidationError(f"idx must be a whole number, not {type(value).__name__}")
    return value


def _count(value: object, what: str) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValidationError(f"{what} must be a whole number, 0 or more")
    return value
