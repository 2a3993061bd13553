"""What a memory can learn about the agent that is calling it."""

from typing import Any

from llama_index.core.agent.workflow import (
    AgentWorkflow,
    BaseWorkflowAgent,
    FunctionAgent,
    ReActAgent,
)
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import BaseMemory
from llama_index.core.workflow import Context
from workflows.errors import WorkflowRuntimeError

from turnkeep_llamaindex import _compat

_RECEIPT = "turnkeep_receipt"


def current_step() -> Context[Any] | None:
    """Return the context of the workflow step that is running, which is new for each step."""
    try:
        return Context.get_step_context()
    except WorkflowRuntimeError:
        return None


def agent_workflow(step: Context[Any] | None) -> BaseWorkflowAgent | AgentWorkflow | None:
    """Return the workflow that a step belongs to, if it is an agent or a team of them."""
    workflow = step and _compat.workflow_of(step)
    return workflow if isinstance(workflow, BaseWorkflowAgent | AgentWorkflow) else None


class PendingReceipt(dict[str, Any]):
    """The receipt of an agent's last prompt, as its context holds it."""


class CallingAgent:
    """An agent, in a step in which it reads its memory to build a prompt."""

    def __init__(self, ctx: Context[Any], workflow: Any, agent: BaseWorkflowAgent) -> None:
        self._store = ctx.store
        self._workflow = workflow
        self._agent = agent

    @classmethod
    async def of(cls, memory: BaseMemory) -> "CallingAgent | None":
        ctx = current_step()
        if ctx is None or await ctx.store.get(_compat.MEMORY, default=None) is not memory:
            return None
        agent = workflow = agent_workflow(ctx)
        if isinstance(workflow, AgentWorkflow):
            agent = workflow.agents.get(await ctx.store.get(_compat.AGENT_NAME))
        return cls(ctx, workflow, agent) if isinstance(agent, BaseWorkflowAgent) else None

    async def take_steps(self) -> list[ChatMessage]:
        """Take the replies and tool results that the agent has kept out of its memory so far.

        The agent would otherwise add them to the prompt itself, after the prompt was checked.
        """
        key = getattr(self._agent, "scratchpad_key", None)
        messages: list[ChatMessage] = await self._store.get(key, default=[]) if key else []
        # `CodeActAgent` keeps its steps there too, with results in the user's role.
        if not (key and messages and isinstance(self._agent, FunctionAgent)):
            return []
        await self._store.set(key, [])
        return messages

    async def swap_receipt(self, receipt: dict[str, Any] | None) -> dict[str, Any] | None:
        """Keep a prompt's receipt until its reply comes, over a pause too. Return the last one."""
        last: dict[str, Any] | None = await self._store.get(_RECEIPT, default=None)
        await self._store.set(_RECEIPT, PendingReceipt(receipt or {}))
        return last or None

    async def definitions(self) -> list[Any]:
        """Return as JSON the tools that are sent beside the messages."""
        if not isinstance(self._agent, FunctionAgent):
            return []
        return [
            tool.metadata.to_openai_tool(skip_length_check=True) for tool in await self._tools()
        ]

    async def _tools(self) -> Any:
        question = await self._store.get(_compat.QUESTION, default="")
        names = () if self._workflow is self._agent else (self._agent.name,)
        return await self._workflow.get_tools(*names, question)

    async def additions(self) -> list[str]:
        """Return the texts that the agent adds to the messages from its memory."""
        agent, texts = self._agent, [self._agent.system_prompt or ""]
        if isinstance(agent, ReActAgent):
            tools = await self._tools()
            reasoning = await self._store.get(agent.reasoning_key, default=[])
            texts = [m.content or "" for m in agent.formatter.format(tools, [], reasoning)]
        if state := await self._store.get(_compat.STATE, default=None):
            texts.append(self._workflow.state_prompt.format(state=state, msg=""))
        return texts
