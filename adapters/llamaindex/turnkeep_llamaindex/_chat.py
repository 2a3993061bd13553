"""One key of a chat store, as a `MessageLog`. Both kinds of store are made of this."""

from collections.abc import Container, Iterable
from functools import cache
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.chat_store.base_db import MessageStatus

from turnkeep import Draft, ValidationError, async_twin
from turnkeep.kit import Listing, MessageLog, UserOption, as_speaker
from turnkeep_llamaindex._agents import agent_workflow, current_step
from turnkeep_llamaindex._notes import without_notes
from turnkeep_llamaindex._parts import parts_of
from turnkeep_llamaindex._prompt import RECEIPT
from turnkeep_llamaindex._tool_calls import is_in_tool
from turnkeep_llamaindex._turns import is_answer, role_of, to_message, to_turn

SOURCE = "llamaindex"


class Chat(MessageLog[ChatMessage]):
    """Made for one call to a store. It stores no text that was added to a prompt."""

    source = SOURCE
    decode = staticmethod(to_message)
    is_answer = staticmethod(is_answer)
    parts = staticmethod(parts_of)

    def __init__(self, user: UserOption, key: str) -> None:
        # An agent reads its memory twice more in the step that stores its answer.
        self._step = current_step()
        self._user_role = "prompt" if is_in_tool() else "user"
        super().__init__(user, key, run=self._step)

    def encode(self, message: ChatMessage) -> tuple[str, str, Any]:
        return to_turn(message, user_role=self._user_role)

    def speaker(self, message: ChatMessage) -> str | None:
        return as_speaker(message.additional_kwargs.get("name"))

    def append(self, messages: Iterable[ChatMessage], **options: Any) -> None:
        if messages := list(without_notes(checked(messages))):
            # `CodeActAgent` hands over its run with the output of its code in the user's role.
            if agent_workflow(self._step) is not None and role_of(messages[0]) == "assistant":
                self._user_role = "tool"
            super().append(messages, **options)

    def replace(self, messages: Iterable[ChatMessage], *, archived: bool = False) -> None:
        @cache
        def said() -> list[str]:
            return [turn.content for turn in self.listing().turns.values() if turn.role == "user"]

        super().replace(without_notes(checked(messages), said), archived=archived)

    def insert(
        self, messages: Iterable[ChatMessage], index: int | None = None, *, archived: bool = False
    ) -> None:
        """Add messages before the active one at `index`, or at the end."""
        turns = [(self.encode(m), m) for m in without_notes(checked(messages))]

        def change(draft: Draft, listing: Listing) -> None:
            refs = [
                draft.add(*turn, speaker=draft.speaker_named(self.speaker(m)), parts=self.parts(m))
                for turn, m in turns
            ]
            before = listing.refs.copy()
            following = [] if index is None else listing.select()[index:]
            position = listing.refs.index(following[0]) if following else len(listing.refs)
            listing.refs[position:position] = refs
            draft.follow(before, listing.refs)
            listing.archived.update(refs if archived else ())
            listing.save(draft)

        if turns:
            self.update(change)

    def archive(self, count: int, among: Container[str] | None = None) -> list[ChatMessage]:
        """Archive the oldest `count` active messages, of those with these refs, and return them."""

        def change(draft: Draft, listing: Listing) -> list[ChatMessage]:
            if refs := [ref for ref in listing.select() if among is None or ref in among][:count]:
                listing.archived.update(refs)
                listing.save(draft)
            return self.messages(listing, refs)

        return self.update(change, through=False)

    ainsert = async_twin(insert)
    aarchive = async_twin(archive)


class Overflow:
    """The store as `Memory` sees it while it shortens its queue.

    `Memory` reads the queue and then archives by count. If another writer archived in between,
    that count would take newer messages, so this archives the ones that were counted.
    """

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._read: list[str] = []

    @async_twin
    def get_messages(self, key: str, status: MessageStatus) -> list[ChatMessage]:
        listing = self._chat.listing()
        self._read = listing.select(archived=status == MessageStatus.ARCHIVED)
        return self._chat.messages(listing, self._read)

    async def archive_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        counted, self._read = set(self._read[:n]), self._read[n:]
        return await self._chat.aarchive(n, counted)


class WithReceipts:
    """The store as `Memory` sees it while it builds a prompt: each reply has its receipt."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    async def get_messages(self, key: str, status: MessageStatus) -> list[ChatMessage]:
        listed = await self._chat.alist_with_receipts()
        for message, receipt in listed:
            if receipt is not None:
                message.additional_kwargs[RECEIPT] = receipt
        return [message for message, _ in listed]


def checked(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    messages = list(messages)
    for message in messages:
        if not isinstance(message, ChatMessage):
            raise ValidationError(f"A message must be a ChatMessage, not {type(message).__name__}")
    return messages
