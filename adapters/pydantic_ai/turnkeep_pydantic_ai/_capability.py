"""One line on an `Agent`: load the conversation, recall facts and save the exchange."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import anyio
from pydantic import BaseModel
from pydantic_ai import AgentRunResult, FunctionToolset, RunContext
from pydantic_ai.capabilities import (
    AbstractCapability,
    AgentNode,
    CapabilityOrdering,
    ValidatedToolArgs,
    WrapRunHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelResponse,
    ToolCallPart,
    ToolReturn,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import AgentDepsT, ToolDefinition

from turnkeep import User, ValidationError
from turnkeep.context import Budget, Codec, Prompter, Session
from turnkeep.kit import check_user, resolve_user
from turnkeep_pydantic_ai._prompt import MessageCodec, RunCodec
from turnkeep_pydantic_ai._run_history import RunHistory

logger = logging.getLogger("turnkeep")

# Other capabilities then see the loaded history, and what they change or redact is what is saved.
_OUTERMOST = CapabilityOrdering(position="outermost")

_MakePrompter = Callable[[Codec[ModelMessage]], Prompter[ModelMessage]]


class TurnkeepCapability(AbstractCapability[AgentDepsT]):
    """Continues the conversation that a run's `conversation_id` names, and saves what it adds.

    Each request to the model ends with the facts that bear on the user's prompt, and is cut to
    the budget. Neither changes the run's messages or what is stored. A run that fails or is
    stopped saves what it got to. If another run saved the conversation meanwhile, this one raises
    `ConversationConflict`.

    Args:
        user: A `User`, or a function from the `RunContext` to one, called once for each run.
        budget: One limit for instructions, history, facts and scratchpad. Tool definitions are
            not counted. The agent gets a tool to read the results that it cuts.
        scratchpad: A model of the task's state, shown with each request. The agent gets a tool to
            update it.
        role: Whose scratchpad it is, where several agents share a conversation.
        recall_tokens: The most that recalled facts may take; 0 turns recall off.
    """

    def __init__(
        self,
        user: User | Callable[[RunContext[AgentDepsT]], User],
        *,
        budget: Budget | None = None,
        scratchpad: type[BaseModel] | None = None,
        role: str | None = None,
        recall_tokens: int = 200,
    ) -> None:
        self._user = check_user(user)
        self._prompter: _MakePrompter = partial(
            Prompter, budget=budget, scratchpad=scratchpad, role=role, recall_tokens=recall_tokens
        )
        self._prompter(MessageCodec())  # Refuses bad options now, not in the first run.
        self._shapes_prompts = bool(budget or scratchpad or recall_tokens)

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent spec cannot name a `User`, so it cannot hold this capability."""

    def get_ordering(self) -> CapabilityOrdering:
        return _OUTERMOST

    async def for_run(self, ctx: RunContext[AgentDepsT]) -> AbstractCapability[AgentDepsT]:
        user = resolve_user(self._user, ctx)
        if ctx.conversation_id is None:
            raise ValidationError("TurnkeepCapability needs a run with a conversation_id")
        session = user.session(ctx.conversation_id)
        return _Run(session, self._prompter if self._shapes_prompts else None)

    def __repr__(self) -> str:
        return f"TurnkeepCapability({self._user!r})"


class _Run(AbstractCapability[Any]):
    """The capability as bound to one run."""

    def __init__(self, session: Session, prompter: _MakePrompter | None) -> None:
        self._session = session
        self._prompter = prompter
        self._history: list[ModelMessage] = []
        self._results: dict[str, Any] = {}

    def get_ordering(self) -> CapabilityOrdering:
        return _OUTERMOST

    def get_toolset(self) -> FunctionToolset[Any] | None:
        tools = self._prompter(MessageCodec()).tools(self._session) if self._prompter else []
        return FunctionToolset(tools) if tools else None

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        history = await RunHistory.open(ctx, self._session.user, self._session.id)
        try:
            result = await handler()
        except BaseException as error:
            with anyio.CancelScope(shield=True):
                try:
                    await history.abandon(self._history, self._results)
                except Exception as failure:
                    # The run's own error is the one that its caller is prepared for.
                    error.add_note(f"The unfinished exchange was not saved: {failure}")
                    logger.warning("An unfinished exchange was not saved: %s", failure)
            raise
        with anyio.CancelScope(shield=True):
            await history.finish(result)
        return result

    async def before_node_run(
        self, ctx: RunContext[Any], *, node: AgentNode[Any]
    ) -> AgentNode[Any]:
        # The first node swaps the list that `wrap_run` has for the one that the run adds to.
        self._history, self._results = ctx.messages, {}
        return node

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        result = await handler(args)
        value = result.return_value if isinstance(result, ToolReturn) else result
        self._results[call.tool_call_id] = value
        return result

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # Unlike instructions, what this hook changes never reaches the run's history.
        messages = request_context.messages
        # A request that resumes a suspended response has to end with it.
        if self._prompter is None or not messages or isinstance(messages[-1], ModelResponse):
            return request_context
        instructions = request_context.model_request_parameters.instruction_parts
        prompt = await self._prompter(RunCodec(ctx.prompt, messages)).aprepare(
            messages,
            user=self._session.user,
            session_id=self._session.id,
            system=InstructionPart.join(instructions or []) or "",
        )
        return replace(request_context, messages=prompt)
