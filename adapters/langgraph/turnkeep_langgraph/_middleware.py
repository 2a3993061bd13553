"""Memory for an agent: in each model call, or as a tool."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, cast

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.tools import ToolRuntime
from langchain_core.callbacks import CallbackManager
from langchain_core.messages import AnyMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import patch_config, set_config_context
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM
from pydantic import BaseModel

from turnkeep import Keep, ValidationError
from turnkeep.context import Budget, Prompter, Session
from turnkeep_langgraph._owner import UserOption, checked_keep, thread_id_of
from turnkeep_langgraph._prompt import MessageCodec
from turnkeep_langgraph._runs import user_of_run

_NO_USER = "This run names no user, so nothing is kept for it."
# LangChain fills in or drops the tool arguments that have these names, whatever the model sent.
_RESERVED = frozenset({"args", "callbacks", "config", "kwargs", "run_manager", "runtime"})
_READ_TOOL = "read_tool_result"

_tool_session: ContextVar[Session] = ContextVar("turnkeep_tool_session")


class TurnkeepMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Ends each model call with the facts that bear on the user's turn, within a budget.

    The graph's state is never changed, so nothing recalled is stored. Memory is asked once for
    each user turn. List it last, so that the budget covers what other middleware adds.

    Args:
        keep: Where to recall from. The middleware never closes it.
        user: A user, or a function from the call's config to one. By default the user as
            `TurnkeepSaver` finds it, and else the thread's owner.
        budget: One limit for the system prompt, history, facts and scratchpad. Tool definitions
            are not counted. The agent gets a tool to read the results that it cuts.
        scratchpad: A model of the task's state, shown with each call. The agent gets a tool to
            update it.
        role: Whose scratchpad it is, where several agents share a thread.
        recall_tokens: The most that recalled facts may take; 0 turns recall off.
    """

    def __init__(
        self,
        keep: Keep,
        *,
        user: UserOption = None,
        budget: Budget | None = None,
        scratchpad: type[BaseModel] | None = None,
        role: str | None = None,
        recall_tokens: int = 200,
    ) -> None:
        self._keep = checked_keep(keep)
        self._user = user
        self._budget = budget
        self._prompter = Prompter(
            MessageCodec(),
            budget=budget,
            scratchpad=scratchpad,
            role=role,
            recall_tokens=recall_tokens,
        )
        if scratchpad and (taken := _RESERVED.intersection(scratchpad.model_fields)):
            raise ValidationError(f"Rename the scratchpad's {min(taken)!r}: LangChain reserves it")
        self.tools = [self._as_tool(tool) for tool in self._prompter.tools(_tool_session.get)]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._prepare(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await handler(await asyncio.to_thread(self._prepare, request))

    def _prepare(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        config = get_config()
        session = self._session(config, request.state["messages"])
        # A summariser's model would otherwise stream its words to the user as the agent's.
        callbacks = CallbackManager.configure(
            config.get("callbacks"), inheritable_tags=[TAG_NOSTREAM]
        )
        with set_config_context(patch_config(config, callbacks=callbacks)) as context:
            messages = context.run(
                self._prompter.prepare,
                request.messages,
                user=session.user if session else None,
                session_id=session.id if session else None,
                system=request.system_prompt or "",
            )
        tools = request.tools
        if session is None:
            useless = [own for own in self.tools if own.name != _READ_TOOL]
            tools = [tool for tool in tools if not any(tool is own for own in useless)]
        return request.override(messages=cast("list[AnyMessage]", messages), tools=tools)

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


def recall_tool(
    keep: Keep, *, user: UserOption = None, name: str = "recall_memory", tokens: int = 200
) -> BaseTool:
    """Return a tool that searches the memory of the run's user, in at most `tokens`.

    The user is found as `TurnkeepMiddleware` finds it. The model cannot name another.
    """
    checked_keep(keep)

    def recall(query: str, config: RunnableConfig) -> str:
        """Search what the user has said about themselves: facts, preferences and instructions.

        Args:
            query: What you want to know, in plain words.
        """
        if (found := user_of_run(keep, config, user)) is None:
            return _NO_USER
        return found.brief(query, tokens=tokens).text or "Nothing is remembered about that."

    return StructuredTool.from_function(recall, name=name, parse_docstring=True)
