"""A `Memory` with a Turnkeep store, recalled facts and, if asked for, a budget."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, TextBlock
from llama_index.core.memory import BaseMemoryBlock, InsertMethod, Memory
from llama_index.core.memory.memory import DEFAULT_FLUSH_SIZE, DEFAULT_TOKEN_LIMIT
from llama_index.core.utils import get_tokenizer
from pydantic import BaseModel, Field

from turnkeep import Budget, ValidationError
from turnkeep.context import Prompter
from turnkeep.kit import UserOption
from turnkeep_llamaindex._agents import Caller
from turnkeep_llamaindex._chat import Chat, Overflow
from turnkeep_llamaindex._compat import archive_overflow
from turnkeep_llamaindex._notes import is_note
from turnkeep_llamaindex._prompt import MessageCodec
from turnkeep_llamaindex._recall import RecallBlock, is_being_answered
from turnkeep_llamaindex._stores import TurnkeepDBChatStore
from turnkeep_llamaindex._turns import role_of

_REMEMBERED_COUNTS = 100_000
# `Memory` tokenizes every message on every put and get. Keys are hashes, so no text is kept.
_token_counts: dict[int, int] = {}


class TurnkeepMemory(Memory):
    """What `create_memory` returns."""

    sql_store: TurnkeepDBChatStore = Field(exclude=True)
    prompter: Prompter[ChatMessage] | None = Field(default=None, exclude=True, repr=False)
    system_prompt: str = Field(default="", exclude=True, repr=False)

    @property
    def tools(self) -> list[Callable[..., str]]:
        """Give these to the agent: one reads a result that was cut, one updates the scratchpad."""
        if self.prompter is None:
            return []
        return self.prompter.tools(lambda: self.sql_store.user().session(self.session_id))

    async def aput(self, message: ChatMessage) -> None:
        await self.aput_messages([message])

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        """Add messages. What they push out of the queue is archived in the same write."""
        # A cancelled caller must not leave a finished exchange unsent.
        await asyncio.shield(self._put(Chat(self.sql_store.user(), self.session_id), messages))

    async def _put(self, chat: Chat, messages: list[ChatMessage]) -> None:
        await chat.aappend(messages, end=False)
        try:
            if self.token_limit < sys.maxsize:
                await archive_overflow(self.model_copy(update={"sql_store": Overflow(chat)}))
        finally:
            if messages and chat.is_answer(messages[-1]):
                await chat.aend()

    async def aget(
        self, input: str | ChatMessage | None = None, **block_kwargs: Any
    ) -> list[ChatMessage]:
        """Return the messages for a prompt. `input` is a question that may not be stored yet."""
        if self.prompter is None:
            return await super().aget(input, **block_kwargs)
        outside = [self.system_prompt]
        if caller := await Caller.of(self):
            await caller.move_results_to(self)
            outside += await caller.additions()
        elif not self.system_prompt:
            # A chat engine gives only the size of its prompt. This word is a token to any counter.
            outside.append(" the" * block_kwargs.get("initial_token_count", 0))

        history = await super().aget(input, **block_kwargs)
        question = ChatMessage(role="user", content=input) if isinstance(input, str) else input
        if question and (caller or is_being_answered(question.content or "", history)):
            question = None
        prompt = await self.prompter.aprepare(
            [*history, question] if question else history,
            user=self.sql_store.user(),
            session_id=self.session_id,
            # Each is a message of its own, and the separator stands for its framing.
            system="\n\n[message]\n\n".join(filter(None, outside)),
        )
        return _question_last(prompt, drop_question=question is not None)

    def _estimate_token_count(self, message_or_blocks: Any) -> int:
        message = message_or_blocks
        if not isinstance(message, ChatMessage) or self.tokenizer_fn is not _default_tokenizer():
            return super()._estimate_token_count(message)
        blocks, extras = message.blocks, message.additional_kwargs
        if len(blocks) != 1 or type(blocks[0]) is not TextBlock:
            return super()._estimate_token_count(message)
        key = hash((blocks[0].text, str(extras)) if extras else blocks[0].text)
        if (count := _token_counts.get(key)) is None:
            if len(_token_counts) >= _REMEMBERED_COUNTS:
                _token_counts.clear()
            count = _token_counts[key] = super()._estimate_token_count(message)
        return count


_default_tokenizer = cache(get_tokenizer)


def _question_last(prompt: list[ChatMessage], *, drop_question: bool) -> list[ChatMessage]:
    """Move the closing note in front of the user's latest message.

    An agent takes a prompt's last message for the user's: it writes its state into it, and
    forces `initial_tool_choice` whenever it has the user's role.
    """
    asked = (i for i in reversed(range(len(prompt))) if role_of(prompt[i]) == "user")
    place = next((i for i in asked if not is_note(prompt[i])), None)
    if place is None:
        return prompt
    notes = [message for message in prompt[place:] if is_note(message)]
    rest = [message for message in prompt[place + drop_question :] if not is_note(message)]
    return [*prompt[:place], *notes, *rest]


def create_memory(
    user: UserOption,
    session_id: str,
    *,
    recall_tokens: int = 200,
    budget: Budget | None = None,
    scratchpad: type[BaseModel] | None = None,
    role: str | None = None,
    system_prompt: str = "",
    memory_blocks: Sequence[BaseMemoryBlock[Any]] | None = (),
    chat_history: Sequence[ChatMessage] | None = None,
    **options: Any,
) -> TurnkeepMemory:
    """Return a `Memory` that keeps the session in Turnkeep and recalls facts about the user.

    `budget` covers history, facts, the scratchpad and an agent's own prompt. `system_prompt` is
    any other text that goes to the model: it is counted, not returned. `options` are `Memory`'s
    fields, such as `token_limit`. There is no I/O unless `chat_history` is given.
    """
    allowed = Memory.model_fields.keys() - {"sql_store", "session_id"}
    if unknown := options.keys() - allowed:
        raise ValidationError(f"create_memory has no option {min(unknown)!r}")
    if not (isinstance(session_id, str) and session_id):
        raise ValidationError("session_id must be a string that is not empty")
    store = TurnkeepDBChatStore(user)
    prompter = Prompter(
        MessageCodec(), budget=budget, scratchpad=scratchpad, role=role, recall_tokens=recall_tokens
    )
    has_prompter = budget is not None or scratchpad is not None
    blocks = list(memory_blocks or ())
    if recall_tokens and not has_prompter:
        blocks.append(RecallBlock(user, tokens=recall_tokens))
    # A budget chooses from the whole history, so nothing is archived.
    limit = options.get("token_limit", DEFAULT_TOKEN_LIMIT if budget is None else sys.maxsize)
    if not isinstance(limit, int) or limit < 1:
        raise ValidationError("token_limit must be a whole number above 0")
    defaults: dict[str, Any] = {
        "token_limit": limit,
        "token_flush_size": DEFAULT_FLUSH_SIZE if limit >= DEFAULT_FLUSH_SIZE else int(limit * 0.7),
        # Facts in a system message would defeat prompt caches, and `ReActAgent` would drop them.
        "insert_method": InsertMethod.SYSTEM if has_prompter else InsertMethod.USER,
    }
    memory = TurnkeepMemory(
        **defaults | options,
        session_id=session_id,
        sql_store=store,
        memory_blocks=blocks,
        prompter=prompter if has_prompter else None,
        system_prompt=system_prompt,
    )
    if chat_history is not None:
        Chat(store.user(), session_id).replace(chat_history)
    return memory
