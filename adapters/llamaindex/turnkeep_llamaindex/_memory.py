"""A `Memory` with a Turnkeep store, recalled facts and, if asked for, a budget."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, TextBlock
from llama_index.core.memory import BaseMemoryBlock, Memory
from llama_index.core.memory.memory import DEFAULT_FLUSH_SIZE, DEFAULT_TOKEN_LIMIT
from llama_index.core.utils import get_tokenizer
from pydantic import BaseModel, Field, PrivateAttr

from turnkeep import Budget, User, ValidationError
from turnkeep.context import OnRecall, OnRecallError, Prompter
from turnkeep.kit import UserOption, checks_flags
from turnkeep_llamaindex._agents import CallingAgent
from turnkeep_llamaindex._chat import Chat, Overflow, WithReceipts, checked
from turnkeep_llamaindex._compat import archive_overflow, run_id
from turnkeep_llamaindex._interrupted import stop_watching, unstored, watch_step
from turnkeep_llamaindex._notes import without_notes
from turnkeep_llamaindex._prompt import RECEIPT, MessageCodec
from turnkeep_llamaindex._recall import is_being_answered
from turnkeep_llamaindex._stores import TurnkeepDBChatStore
from turnkeep_llamaindex._turns import role_of

_REMEMBERED_COUNTS = 100_000
# `Memory` tokenizes every message on every put and get. Keys are hashes, so no text is kept.
_token_counts: dict[int, int] = {}
_NOTED = MessageCodec().reply("Noted.")


class TurnkeepMemory(Memory):
    """What `create_memory` returns."""

    sql_store: TurnkeepDBChatStore = Field(exclude=True)
    prompter: Prompter[ChatMessage] | None = Field(default=None, exclude=True, repr=False)
    system_prompt: str = Field(default="", exclude=True, repr=False)
    # That of the last prompt that was not an agent's, until its reply is put.
    _receipt: dict[str, Any] | None = PrivateAttr(default=None)

    @property
    def tools(self) -> list[Callable[..., str]]:
        """The tools that the options of `create_memory` call for. Give them to the agent."""
        if self.prompter is None:
            return []
        return self.prompter.tools(lambda: self.sql_store.user().session(self.session_id))

    async def aput(self, message: ChatMessage) -> None:
        await self.aput_messages([message])

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        """Add messages. What they push out of the queue is archived in the same write."""
        caller, receipt = await CallingAgent.of(self) if self.prompter else None, None
        roles = [role_of(message) for message in checked(messages)]
        if caller and roles[:1] == ["user"]:
            # A run that was stopped has left these in the context that this one uses again.
            await self._put_steps(caller)
        if "assistant" in roles:
            receipt = await self._swap_receipt(caller, None)
        chat = Chat(self.sql_store.user(), self.session_id)
        if caller:
            stop_watching()
            messages = await unstored(chat, messages)
            # If the reply was stored already, so was its receipt.
            receipt = receipt if len(messages) == len(roles) else None
        # A cancelled caller must not leave a finished exchange unsent.
        await asyncio.shield(self._put(chat, messages, receipt))

    async def _put_steps(self, caller: CallingAgent) -> None:
        if steps := await caller.take_steps():
            await self.aput_messages(steps)

    async def _swap_receipt(
        self, caller: CallingAgent | None, receipt: dict[str, Any] | None
    ) -> dict[str, Any] | None:
        if caller:
            return await caller.swap_receipt(receipt)
        last, self._receipt = self._receipt, receipt
        return last

    async def _put(self, chat: Chat, messages: list[ChatMessage], receipt: Any) -> None:
        await chat.aappend(messages, receipt=receipt, end=False)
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
            history = await self._history(input, block_kwargs)
            if not any(RECEIPT in message.additional_kwargs for message in history):
                return history
            # Recall was on earlier in this chat, so the thinking that followed its notes must go.
            self.prompter = Prompter(MessageCodec(), recall_tokens=0)
        outside, tools, user = [self.system_prompt], [], self.sql_store.user()
        if caller := await CallingAgent.of(self):
            await self._put_steps(caller)
            outside, tools = outside + await caller.additions(), await caller.definitions()
        elif not self.system_prompt:
            # A chat engine gives only the size of its prompt. This word is a token to any counter.
            outside.append(" the" * block_kwargs.get("initial_token_count", 0))

        history = await self._history(input, block_kwargs)
        question = ChatMessage(role="user", content=input) if isinstance(input, str) else input
        if question and (caller or is_being_answered(question.content or "", history)):
            question = None
        prompt = await self.prompter.abuild(
            [*history, question] if question else history,
            user=user,
            session_id=self.session_id,
            # Each is a message of its own, and the separator stands for its framing.
            system="\n\n[message]\n\n".join(
                filter(None, [*outside, _NOTED.content if question else ""])
            ),
            tools=tools,
            run=run_id() if caller else None,
        )
        if question is None:
            await self._swap_receipt(caller, prompt.receipt)
            if caller:
                watch_step(Chat(user, self.session_id), prompt.receipt)
            return prompt.messages
        # The caller adds the question itself, so the note cannot be in it and cannot be repeated.
        await self._swap_receipt(caller, None)
        *earlier, asked = prompt.messages
        if next(without_notes([asked])) is asked:
            return earlier
        return [*earlier, ChatMessage(role="user", blocks=asked.blocks[:1]), _NOTED.model_copy()]

    async def _history(
        self, input: str | ChatMessage | None, block_kwargs: dict[str, Any]
    ) -> list[ChatMessage]:
        """Return what a stock `Memory` would, with a receipt on each reply that has one."""
        store = WithReceipts(Chat(self.sql_store.user(), self.session_id))
        return await Memory.aget(
            self.model_copy(update={"sql_store": store}), input, **block_kwargs
        )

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


@checks_flags
def create_memory(
    user: UserOption,
    session_id: str,
    *,
    recall_tokens: int = 200,
    budget: Budget | None = None,
    scratchpad: type[BaseModel] | None = None,
    role: str | None = None,
    quotes: bool = True,
    shared: Sequence[User] = (),
    memory_tools: bool = False,
    on_recall: OnRecall | None = None,
    on_recall_error: OnRecallError = "raise",
    system_prompt: str = "",
    delete_derived_facts: bool = False,
    memory_blocks: Sequence[BaseMemoryBlock[Any]] | None = (),
    chat_history: Sequence[ChatMessage] | None = None,
    **options: Any,
) -> TurnkeepMemory:
    """Return a `Memory` that keeps the session in Turnkeep and recalls facts about the user.

    The options up to `on_recall_error` are those of `Prompter`. `budget` also covers an agent's own
    prompt and tools. `system_prompt` is any other text that goes to the model: it is counted, not
    returned. With `delete_derived_facts`, `reset()` takes the session's facts too. `options` are
    `Memory`'s fields, such as `token_limit`. There is no I/O unless `chat_history` is given.
    """
    allowed = Memory.model_fields.keys() - {"sql_store", "session_id"}
    if unknown := options.keys() - allowed:
        raise ValidationError(f"create_memory has no option {min(unknown)!r}")
    if not (isinstance(session_id, str) and session_id):
        raise ValidationError("session_id must be a string that is not empty")
    store = TurnkeepDBChatStore(user, delete_derived_facts=delete_derived_facts)
    prompter = Prompter(
        MessageCodec(),
        budget=budget,
        scratchpad=scratchpad,
        role=role,
        recall_tokens=recall_tokens,
        quotes=quotes,
        shared=shared,
        memory_tools=memory_tools,
        on_recall=on_recall,
        on_recall_error=on_recall_error,
    )
    # A budget chooses from the whole history, so nothing is archived.
    limit = options.get("token_limit", DEFAULT_TOKEN_LIMIT if budget is None else sys.maxsize)
    if not isinstance(limit, int) or limit < 1:
        raise ValidationError("token_limit must be a whole number above 0")
    defaults: dict[str, Any] = {
        "token_limit": limit,
        "token_flush_size": DEFAULT_FLUSH_SIZE if limit >= DEFAULT_FLUSH_SIZE else int(limit * 0.7),
    }
    memory = TurnkeepMemory(
        **defaults | options,
        session_id=session_id,
        sql_store=store,
        memory_blocks=list(memory_blocks or ()),
        prompter=prompter if budget or scratchpad or recall_tokens or memory_tools else None,
        system_prompt=system_prompt,
    )
    if chat_history is not None:
        Chat(store.user(), session_id).replace(chat_history)
    return memory
