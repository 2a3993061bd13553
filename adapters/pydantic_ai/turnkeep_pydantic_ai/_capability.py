"""One line on an `Agent`: load the conversation, recall facts and save the exchange."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import anyio
from pydantic import BaseModel
from pydantic_ai import AgentRunResult, FunctionToolset, RunContext, UserPromptNode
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
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    repair_messages,
)
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters
from pydantic_ai.tools import AgentDepsT, ToolDefinition

from turnkeep import User, ValidationError
from turnkeep.context import Budget, Codec, OnRecall, OnRecallError, Prompt, Prompter, Session
from turnkeep.kit import check_user, checks_flags, resolve_user
from turnkeep_pydantic_ai._compat import calling_tool
from turnkeep_pydantic_ai._notes import JoiningNotes
from turnkeep_pydantic_ai._prompt import RECEIPT, MessageCodec, RunCodec
from turnkeep_pydantic_ai._run_history import RunHistory

logger = logging.getLogger("turnkeep")

# Other capabilities then see the loaded history, and what they change or redact is what is saved.
_OUTERMOST = CapabilityOrdering(position="outermost")

_MakePrompter = Callable[[Codec[ModelMessage]], Prompter[ModelMessage]]


class TurnkeepCapability(AbstractCapability[AgentDepsT]):
    """Continues the conversation that a run's `conversation_id` names, and saves what it adds.

    Each user prompt is sent with a note of what memory holds on it, and the request is cut to the
    budget. Neither is stored: a response's `metadata` gets references and a hash, from which later
    requests repeat them. A run that fails or is stopped saves what it got to, and a new prompt
    closes calls that still wait for approval. If another run saved the conversation meanwhile,
    this one raises `ConversationConflict`.

    Args:
        user: A `User`, or a function from the `RunContext` to one, called once for each run.

    The other options are those of `Prompter`. The agent gets the tools that they call for.
    """

    @checks_flags
    def __init__(
        self,
        user: User | Callable[[RunContext[AgentDepsT]], User],
        *,
        budget: Budget | None = None,
        scratchpad: type[BaseModel] | None = None,
        role: str | None = None,
        recall_tokens: int = 200,
        quotes: bool = True,
        shared: Sequence[User] = (),
        memory_tools: bool = False,
        on_recall: OnRecall | None = None,
        on_recall_error: OnRecallError = "raise",
    ) -> None:
        self._user = check_user(user)
        self._prompter: _MakePrompter = partial(
            Prompter,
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
        self._prompter(MessageCodec())  # Refuses bad options now, not in the first run.
        self._shapes_prompts = bool(budget or scratchpad or recall_tokens or memory_tools)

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
        return _Run(session, self._prompter, shapes_prompts=self._shapes_prompts)

    def __repr__(self) -> str:
        return f"TurnkeepCapability({self._user!r})"


class _Run(AbstractCapability[Any]):
    """The capability as bound to one run."""

    def __init__(self, session: Session, prompter: _MakePrompter, *, shapes_prompts: bool) -> None:
        self._session = session
        self._prompter = prompter
        self._shapes_prompts = shapes_prompts
        self._caller = calling_tool()
        self._history: list[ModelMessage] = []
        self._results: dict[str, Any] = {}
        self._prompt: Prompt[ModelMessage] = Prompt([], {})

    def get_ordering(self) -> CapabilityOrdering:
        return _OUTERMOST

    def get_toolset(self) -> FunctionToolset[Any] | None:
        tools = self._prompter(MessageCodec()).tools(self._session)
        return FunctionToolset(tools) if tools else None

    def get_wrapper_model(self, model: Model) -> Model | None:
        return JoiningNotes(model, lambda: self._prompt.messages) if self._shapes_prompts else None

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        history = await RunHistory.open(ctx, self._session.user, self._session.id, self._caller)
        try:
            result = await handler()
        except BaseException as error:
            with anyio.CancelScope(shield=True):
                try:
                    await history.abandon(self._history, self._results, error)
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
        # The framework refuses a new prompt from a user who has ignored a request for approval.
        if (
            isinstance(node, UserPromptNode)
            and node.user_prompt is not None
            and node.deferred_tool_results is None
            and (results := _closing_results(ctx.messages))
        ):
            ctx.messages.append(ModelRequest(results, state="interrupted", run_id=ctx.run_id))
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
        # A request that resumes a suspended response is the one that began it, and then that.
        suspended = [message for message in messages[-1:] if isinstance(message, ModelResponse)]
        # If recall was on earlier in this chat, the thinking that followed its notes must go.
        if not (self._shapes_prompts or any(map(MessageCodec().receipt, messages))):
            return request_context
        parameters = request_context.model_request_parameters
        self._prompt = await self._prompter(RunCodec(ctx.run_id, messages)).abuild(
            messages[:-1] if suspended else messages,
            user=self._session.user,
            session_id=self._session.id,
            system=InstructionPart.join(parameters.instruction_parts or []) or "",
            tools=_definitions(parameters),
            run=ctx.run_id,
        )
        return replace(request_context, messages=[*self._prompt.messages, *suspended])

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if receipt := self._prompt.receipt:
            response.metadata = (response.metadata or {}) | {RECEIPT: receipt}
        return response


def _closing_results(messages: list[ModelMessage]) -> list[ToolReturnPart]:
    """Return the framework's own results for the calls that a history ends waiting on."""
    if not messages or messages[-1].state != "complete":
        return []
    given = {id(part) for message in messages for part in message.parts}
    parts = (part for message in repair_messages(messages)[-1:] for part in message.parts)
    return [part for part in parts if isinstance(part, ToolReturnPart) and id(part) not in given]


def _definitions(parameters: ModelRequestParameters) -> list[Any]:
    """Return as JSON what the model is told of its tools and of the form of its answer."""
    tools = [*parameters.function_tools, *parameters.output_tools]
    definitions: list[Any] = [
        {"name": tool.name, "description": tool.description, "schema": tool.parameters_json_schema}
        for tool in tools
        if not tool.defer_loading or tool.name in parameters.revealed_tool_names
    ]
    return definitions + ([output.json_schema] if (output := parameters.output_object) else [])
