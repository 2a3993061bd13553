"""Loads the conversation for one run, and saves what the run adds to it."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self
from uuid import uuid4

from pydantic_ai import AgentRunError, AgentRunResult, DeferredToolRequests, RunContext
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, ToolReturnPart

from turnkeep import User
from turnkeep.kit import is_outage
from turnkeep_pydantic_ai._entries import Authorship
from turnkeep_pydantic_ai._resent import prompts_in, with_stored_start, with_typed_noted
from turnkeep_pydantic_ai._store import TurnkeepConversationStore


class RunHistory:
    """Tells the messages that a run added from those that it was given, and saves them."""

    def __init__(
        self, ctx: RunContext[Any], store: TurnkeepConversationStore, stored: Conversation
    ) -> None:
        self._ctx = ctx
        self._store = store
        self._stored = stored
        self._usage_before = copy(ctx.usage)
        # A web client's prompt is the last message of the history that it sends.
        sent = [text for message in ctx.messages[-1:] for text in prompts_in(message)]
        self._typed = [ctx.prompt] if isinstance(ctx.prompt, str) else sent[-1:]
        # A caller who passes a history has chosen what the model sees.
        if not ctx.messages:
            ctx.messages.extend(stored.messages)
        # Two, because a run that resumes a suspended response replaces it.
        self._last_given = ctx.messages[-2:]
        # False if the caller passed a history that departs from the stored one.
        self._continues = ctx.messages[-1:] == stored.messages[-1:]
        # A web client sends messages that it built itself, which no run made.
        self._is_rebuilt = not any(message.run_id for message in ctx.messages)

    @classmethod
    async def open(
        cls, ctx: RunContext[Any], user: User, conversation_id: str, caller: RunContext[Any] | None
    ) -> Self:
        """Put the stored messages into the run's history. `caller` is the tool that started it."""
        store = TurnkeepConversationStore(user)
        store._authorship = Authorship(prompted=ctx.prompt is not None, caller=caller)
        stored = await store.load(conversation_id)
        return cls(ctx, store, stored or Conversation(conversation_id=conversation_id))

    async def finish(self, result: AgentRunResult[Any]) -> None:
        # Unlike `all_messages`, this still has what a history processor dropped.
        whole = result.conversation
        await self._save(whole.messages, whole.deferred_tool_requests)

    async def abandon(
        self, messages: list[ModelMessage], results: Mapping[str, Any], error: BaseException
    ) -> None:
        """Save what a run that failed or was stopped got to, so that the next run can go on.

        `results` are those of the latest tool calls that finished, by call id.
        """
        last = messages[-1] if messages else None
        if (
            isinstance(last, ModelResponse)
            and last.tool_calls
            and last.state == "complete"
            and (results or not self._was_given(last))
        ):
            # The framework adds this too, but for a cancelled run only after the hooks are over.
            # Without it, finished results are lost and a new prompt is refused.
            parts = [
                ToolReturnPart(call.tool_name, results[call.tool_call_id], call.tool_call_id)
                for call in last.tool_calls
                if call.tool_call_id in results
            ]
            closing = ModelRequest(
                parts,
                state="interrupted",
                run_id=self._ctx.run_id,
                conversation_id=self._stored.conversation_id,
            )
            messages = [*messages, closing]
        added = self._added(messages)
        has_progress = any(map(_is_progress, added))
        # A guardrail raises an error of its own, where an outage is the model's or the network's.
        is_refusal = not (isinstance(error, AgentRunError) or is_outage(error))
        if is_refusal and not has_progress and (authorship := self._store._authorship):
            self._store._authorship = authorship._replace(refused=True)
        if has_progress or (added and not self._continues):
            await self._save(list(messages), None)
        elif added:
            await self._set_aside(added)
        elif is_refusal and not self._continues and last and prompts_in(last):
            # A web client's prompt came with its history, and will come again in the next.
            await self._set_aside([last])

    async def _save(
        self, messages: list[ModelMessage], waiting_on: DeferredToolRequests | None
    ) -> None:
        conversation = self._stored
        for typed in self._typed:
            messages = with_typed_noted(messages, self._ctx.run_id, typed)
        if self._continues:
            conversation.messages += self._added(messages)
        else:
            if self._is_rebuilt:
                given = len(messages) - len(added := self._added(messages))
                messages = with_stored_start(messages[:given], conversation.messages) + added
            # The store then compares the two, and branches where they differ.
            conversation.messages, conversation.new_message_index = messages, None
        # The total is kept out of the run itself, so that `UsageLimits` still cap each run.
        conversation.usage += self._ctx.usage - self._usage_before
        conversation.deferred_tool_requests = waiting_on
        await self._store.save(conversation)

    async def _set_aside(self, messages: Sequence[ModelMessage]) -> None:
        """Keep an unanswered prompt as a branch.

        In the conversation, a retry would double it, and one that the provider refuses would
        fail every later run.
        """
        conversation_id = self._stored.conversation_id
        stored = await self._store.read_record(conversation_id)
        record = stored or ConversationRecord(conversation_id=conversation_id, head_id=None)
        entries: list[ConversationEntry] = []
        for message in messages:
            parent_id = entries[-1].id if entries else record.head_id
            entries.append(ConversationEntry(parent_id=parent_id, message=message))
        await self._store.write_record(
            replace(
                record,
                branches=[*record.branches, entries[-1].id],
                revision=str(uuid4()),
                updated_at=datetime.now(UTC),
            ),
            new_entries=entries,
            expected_revision=stored.revision if stored else None,
        )

    def _added(self, messages: Sequence[ModelMessage]) -> list[ModelMessage]:
        start = len(messages)
        while start and not self._was_given(messages[start - 1]):
            start -= 1
        return list(messages[start:])

    def _was_given(self, message: ModelMessage) -> bool:
        """Whether this is an earlier run's message, which this run may have merged or rebuilt."""
        if not self._last_given:
            return False
        if message.run_id not in (None, self._ctx.run_id) or message in self._last_given:
            return True
        last = self._last_given[-1]
        return isinstance(last, ModelRequest) and any(
            part is given for part in message.parts for given in last.parts
        )


def _is_progress(message: ModelMessage) -> bool:
    if isinstance(message, ModelResponse):
        return bool(message.parts)
    return any(isinstance(part, ToolReturnPart) for part in message.parts)
