"""One key of a chat store, on a thread. Both kinds of store are made of this."""

import asyncio
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.chat_store.base_db import MessageStatus

from turnkeep import Draft, User, ValidationError
from turnkeep_llamaindex._agents import agent_workflow, current_step
from turnkeep_llamaindex._notes import without_memory_blocks, without_notes
from turnkeep_llamaindex._queue import Queue
from turnkeep_llamaindex._turns import is_answer, role_of, to_message, to_turn

T = TypeVar("T")

SOURCE = "llamaindex"
ACTIVE, ARCHIVED = MessageStatus.ACTIVE, MessageStatus.ARCHIVED

# An agent reads its memory twice more in the step that stores its answer. Where calls are metered,
# those reads build on the write.
_written: WeakKeyDictionary[object, set[tuple[User, str]]] = WeakKeyDictionary()


class Chat:
    """Made for one call to a store. Its methods block."""

    def __init__(self, user: User, key: str) -> None:
        self.thread = user.thread(key, source=SOURCE)
        self._batch = user.keep.batch
        self._step = current_step()

    @property
    def _cached(self) -> bool:
        place = self.thread.user, self.thread.session_id
        return self._step is not None and place in _written.get(self._step, ())

    def _wrote(self) -> None:
        if self._batch and self._step is not None:
            _written.setdefault(self._step, set()).add((self.thread.user, self.thread.session_id))

    def queue(self) -> Queue:
        with self.thread.read(cached=self._cached) as view:
            return Queue(view)

    def get(self, status: MessageStatus | None, part: slice = slice(None)) -> list[ChatMessage]:
        queue = self.queue()
        return _messages(queue, queue.select(status)[part])

    def add(self, messages: Iterable[ChatMessage], status: MessageStatus = ACTIVE) -> None:
        if self.add_unended(messages, status):
            self.thread.end()

    def add_unended(self, messages: Iterable[ChatMessage], status: MessageStatus = ACTIVE) -> bool:
        """Add messages, and return whether the caller has to end the exchange."""
        if not (messages := without_notes(_checked(messages))):
            return False
        # `CodeActAgent` hands over its run with the output of its code in the user's role.
        from_agent = role_of(messages[0]) == "assistant" and agent_workflow(self._step) is not None
        turns = [to_turn(message, from_tool=from_agent) for message in messages]
        if status == ARCHIVED:
            self._revise(lambda draft, queue: _insert(draft, queue, turns, None, ARCHIVED))
            return False
        if self._batch and turns[-1][0] == "user":
            self.thread.begin(cached=self._cached)
        with self.thread.write() as draft:
            for turn in turns:
                draft.add(*turn)
        self._wrote()
        return self._batch and is_answer(messages[-1])

    def insert(self, message: ChatMessage, index: int) -> None:
        turns = [to_turn(message) for message in without_notes(_checked([message]))]
        self._revise(lambda draft, queue: _insert(draft, queue, turns, index, ACTIVE))

    def set(self, messages: Iterable[ChatMessage], status: MessageStatus = ACTIVE) -> None:
        """List exactly these messages. Those that were listed before keep their turns."""
        messages = without_notes(map(without_memory_blocks, _checked(messages)))

        def change(draft: Draft, queue: Queue) -> None:
            before, refs = queue.listed, _match(draft, queue, messages)
            added = [ref for ref in refs if ref not in queue.turns]
            only_adds = refs == before + added and (queue.exists or added)
            if not only_adds or status == ARCHIVED or queue.archived or queue.cleared is not None:
                queue.listed, queue.cleared = refs, None
                queue.archived = set(refs) if status == ARCHIVED else set()
                queue.save(draft)

        self._revise(change, holdable=self._step is not None)

    def clear(self) -> list[ChatMessage] | None:
        """List nothing, and leave history alone. Return what was active, or None for no key."""

        def change(draft: Draft, queue: Queue) -> list[ChatMessage] | None:
            if not queue.exists:
                return None
            messages = _messages(queue, queue.select(ACTIVE))
            queue.listed, queue.cleared = [], queue.listed
            queue.save(draft)
            return messages

        return self._revise(change, holdable=self._step is not None)

    def archive(self, count: int, among: Container[str] | None = None) -> list[ChatMessage]:
        def change(draft: Draft, queue: Queue) -> list[ChatMessage]:
            refs = [ref for ref in queue.select(ACTIVE) if among is None or ref in among][:count]
            if refs:
                queue.archived.update(refs)
                queue.save(draft)
            return _messages(queue, refs)

        return self._revise(change, holdable=True)

    def remove(self, status: MessageStatus | None, part: slice) -> list[ChatMessage]:
        """Delete messages from history, and return them."""

        def change(draft: Draft, queue: Queue) -> list[ChatMessage]:
            refs = queue.select(status)[part]
            draft.delete_turns(refs)
            if refs and queue.cleared is not None:
                queue.cleared = None
                queue.save(draft)
            return _messages(queue, refs)

        return self._revise(change)

    def remove_at(self, status: MessageStatus | None, index: int) -> ChatMessage | None:
        return next(iter(self.remove(status, slice(index, index + 1 or None))), None)

    def delete(self) -> None:
        """Delete the session, with its saved context and its working memory."""
        self.thread.user.history.delete(self.thread.session_id, source=SOURCE)
        if self._step is not None:
            _written.pop(self._step, None)

    def _revise(self, change: Callable[[Draft, Queue], T], *, holdable: bool = False) -> T:
        """Change the queue. A change that an exchange can hold is not checked for a race.

        The later record then wins, and the messages that it does not know of stay active.
        """
        if holdable and self._batch:
            with self.thread.write(cached=self._cached) as draft:
                result = change(draft, Queue(draft))
        else:
            result = self.thread.update(lambda draft: change(draft, Queue(draft)))
        self._wrote()
        return result


class Overflow:
    """The store as `Memory` sees it while it shortens its queue.

    `Memory` reads the queue and then archives by count. If another writer archived in between,
    that count would take newer messages, so this archives the ones that were counted.
    """

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._read: list[str] = []

    async def get_messages(self, key: str, status: MessageStatus) -> list[ChatMessage]:
        def read() -> list[ChatMessage]:
            queue = self._chat.queue()
            self._read = queue.select(status)
            return _messages(queue, self._read)

        return await asyncio.to_thread(read)

    async def archive_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        counted, self._read = set(self._read[:n]), self._read[n:]
        return await asyncio.to_thread(self._chat.archive, n, counted)


def queues(user: User) -> Iterable[tuple[str, Queue]]:
    """Yield each of the user's keys with its queue, oldest first."""
    sessions = user.history.sessions(source=SOURCE, limit=None)
    for session in sorted(sessions, key=lambda session: session.created_at):
        yield session.id, Chat(user, session.id).queue()


def _checked(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    messages = list(messages)
    for message in messages:
        if not isinstance(message, ChatMessage):
            raise ValidationError(f"A message must be a ChatMessage, not {type(message).__name__}")
    return messages


def _messages(queue: Queue, refs: Iterable[str]) -> list[ChatMessage]:
    return [to_message(queue.turns[ref]) for ref in refs]


def _insert(
    draft: Draft, queue: Queue, turns: Sequence[Any], index: int | None, status: MessageStatus
) -> None:
    refs = [draft.add(*turn) for turn in turns]
    following = [] if index is None else queue.select(ACTIVE)[index:]
    place = queue.listed.index(following[0]) if following else len(queue.listed)
    queue.listed[place:place] = refs
    if status == ARCHIVED:
        queue.archived.update(refs)
    queue.save(draft)


def _match(draft: Draft, queue: Queue, messages: Sequence[ChatMessage]) -> list[str]:
    """Return a ref for each message. Facts are drawn only from words that the thread lacks."""
    said = {turn.content for turn in queue.turns.values() if turn.role == "user"}
    results = (turn for turn in queue.turns.values() if turn.role == "tool")
    output = {turn.content for turn in results if to_message(turn).role == "user"} - said
    runs: list[tuple[bool, list[Any]]] = [(False, [])]
    for message in messages:
        turn = role, content, _ = to_turn(message, from_tool=message.content in output)
        if role == "user" and (content not in said) != runs[-1][0]:
            runs.append((content not in said, []))
        runs[-1][1].append(turn)

    known = [*(queue.cleared or ()), *queue.listed]
    places = {ref: i for i, ref in enumerate(known)}
    refs, start = [], 0
    for extract, turns in runs:
        found = draft.add_missing(turns, known[start:], extract=extract)
        start = max((places[ref] + 1 for ref in found if ref in places), default=start)
        refs += found
    return refs
