"""Memory for an agent: in each model call, or as a tool."""

import inspect
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, cast

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.callbacks import CallbackManager
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import patch_config, set_config_context
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM
from pydantic import BaseModel

from turnkeep import Keep, User, ValidationError, async_twin
from turnkeep.context import Budget, OnRecall, OnRecallError, Prompter, Session
from turnkeep.kit import check_keep, checks_flags, recall_function
from turnkeep_langgraph._interrupted import RESULTS, with_finished_results
from turnkeep_langgraph._owner import UserOption, thread_id_of
from turnkeep_langgraph._prompt import RECEIPT, MessageCodec
from turnkeep_langgraph._runs import save_redaction, user_of_run

_NO_USER = "This run names no user, so nothing is kept for it."
# LangChain fills in or drops the tool arguments that have these names, whatever the model sent.
_RESERVED = frozenset({"args", "callbacks", "config", "kwargs", "run_manager", "runtime"})
_READ_TOOL = "read_tool_result"

_tool_session: ContextVar[Session] = ContextVar("turnkeep_tool_session")


class TurnkeepMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Starts each user message with a note of what memory holds on it, within a budget.

    Notes are only sent, never stored: a reply's `response_metadata` gets references and a hash,
    from which later requests repeat them. List it last, so that it sees what other middleware adds.

    Args:
        keep: Where to recall from. The middleware never closes it.
        user: A user, or a function from the call's config to one. By default the user as
            `TurnkeepSaver` finds it, and else the thread's owner.

    The other options are those of `Prompter`. The agent gets the tools that they call for.
    """

    @checks_flags
    def __init__(
        self,
        keep: Keep,
        *,
        user: UserOption = None,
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
        self._keep = check_keep(keep)
        self._user = user
        self._budget = budget
        self._prompter = Prompter(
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
        if scratchpad and (taken := _RESERVED.intersection(scratchpad.model_fields)):
            raise ValidationError(f"Rename the scratchpad's {min(taken)!r}: LangChain reserves it")
        self.tools = [self._as_tool(tool) for tool in self._prompter.tools(_tool_session.get)]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        request, metadata = self._prepare(request)
        return _with_metadata(handler(request), metadata)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        request, metadata = await async_twin(self._prepare)(request)
        return _with_metadata(await handler(request), metadata)

    def _prepare(self, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], dict[str, Any]]:
        """Return the request to send, and the metadata for its reply."""
        config = get_config()
        session = self._session(config, request.state["messages"])
        save_redaction(config, request.state["messages"])
        tools = request.tools
        if session is None:
            useless = [own for own in self.tools if own.name != _READ_TOOL]
            tools = [tool for tool in tools if not any(tool is own for own in useless)]
        history, results = with_finished_results(request.messages, config)
        # A summariser's model would otherwise stream its words to the user as the agent's.
        callbacks = CallbackManager.configure(
            config.get("callbacks"), inheritable_tags=[TAG_NOSTREAM]
        )
        with set_config_context(patch_config(config, callbacks=callbacks)) as context:
            prompt = context.run(
                self._prompter.build,
                history,
                user=session.user if session else None,
                session_id=session.id if session else None,
                system=request.system_prompt or "",
                tools=_definitions(tools, request.response_format),
                # LangGraph gives a run no id, but makes this function anew for each.
                run=weakref.ref(request.runtime.stream_writer),
            )
        request = request.override(messages=cast("list[AnyMessage]", prompt.messages), tools=tools)
        return request, {RECEIPT: prompt.receipt} | ({RESULTS: results} if results else {})

    def _session(self, config: RunnableConfig, messages: Sequence[BaseMessage]) -> Session | None:
        if (user := user_of_run(self._keep, config, self._user)) is None:
            return None
        if config["configurable"].get("thread_id") is not None:
            return user.session(thread_id_of(config))
        # With no thread, a conversation goes by its first message, which LangGraph gives an id.
        return user.session(f"run-{messages[0].id}") if messages else None

    def _as_tool(self, function: Callable[..., str]) -> BaseTool:
        described = StructuredTool.from_function(function)

        def run(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
            config, state = runtime.config, runtime.state
            if (session := self._session(config, state["messages"])) is None:
                if self._budget and described.name == _READ_TOOL:
                    return self._budget.reader(state["messages"], codec=MessageCodec())(**arguments)
                return _NO_USER
            token = _tool_session.set(session)
            try:
                return function(**arguments)
            finally:
                _tool_session.reset(token)

        return StructuredTool.from_function(
            run,
            name=described.name,
            description=inspect.getdoc(function),
            args_schema=described.args_schema,
        )

    def __repr__(self) -> str:
        return f"TurnkeepMiddleware({self._keep!r})"


def _definitions(tools: Sequence[BaseTool | dict[str, Any]], output: Any) -> list[Any]:
    """Return as JSON what the model is told of its tools and of the form of its answer."""
    if isinstance(output, AutoStrategy):
        output = ToolStrategy(output.schema)
    specs = [output.schema_spec] if isinstance(output, ProviderStrategy) else []
    specs += output.schema_specs if isinstance(output, ToolStrategy) else []
    functions = [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in tools]
    return functions + [spec.json_schema for spec in specs]


def _with_metadata(response: ModelResponse[Any], metadata: dict[str, Any]) -> ModelResponse[Any]:
    # Copies, because a model's cache hands out the same message again.
    result = [
        message.model_copy(update={"response_metadata": message.response_metadata | metadata})
        if isinstance(message, AIMessage)
        else message
        for message in response.result
    ]
    return replace(response, result=result)


def recall_tool(
    keep: Keep, *, user: UserOption = None, name: str = "recall_memory", tokens: int = 200
) -> BaseTool:
    """Return a tool that searches the memory of the run's user, in at most `tokens`.

    The user is found as `TurnkeepMiddleware` finds it. The model cannot name another.
    """
    check_keep(keep)
    # A tool runs with its call's config as the current one.
    recall = recall_function(lambda: user_of_run(keep, get_config(), user), tokens=tokens)
    return StructuredTool.from_function(recall, name=name)
