"""What a memory can learn about the agent that is calling it."""

from typing import Any

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent, ReActAgent
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import BaseMemory
from llama_index.core.workflow import Context
from workflows.errors import WorkflowRuntimeError

from turnkeep_llamaindex import _compat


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


class Caller:
    """An agent, in a step in which it reads its memory to build a prompt."""

    def __init__(self, ctx: Context[Any], workflow: Any, agent: BaseWorkflowAgent) -> None:
        self._store = ctx.store
        self._workflow = workflow
        self._agent = agent

    @classmethod
    async def of(cls, memory: BaseMemory) -> "Caller | None":
        ctx = current_step()
        if ctx is None or await ctx.store.get(_compat.MEMORY, default=None) is not memory:
            return None
        agent = workflow = agent_workflow(ctx)
        if isinstance(workflow, AgentWorkflow):
            agent = workflow.agents.get(await ctx.store.get(_compat.AGENT_NAME))
        return cls(ctx, workflow, agent) if isinstance(agent, BaseWorkflowAgent) else None

    async def move_results_to(self, memory: BaseMemory) -> None:
        """Move the run's answered tool calls into the memory, as a handoff does.

        The agent would otherwise add them to the prompt itself, outside any budget.
        """
        key = getattr(self._agent, "scratchpad_key", None)
        messages: list[ChatMessage] = await self._store.get(key, default=[]) if key else []
        if key and messages and messages[-1].role == "tool":
            await memory.aput_messages(messages)
            await self._store.set(key, [])

    async def additions(self) -> list[str]:
        """Return the texts that the agent adds to the messages from its memory."""
        agent, texts = self._agent, [self._agent.system_prompt or ""]
        if isinstance(agent, ReActAgent):
            question = await self._store.get(_compat.QUESTION, default="")
            names = () if self._workflow is agent else (agent.name,)
            tools = await self._workflow.get_tools(*names, question)
            reasoning = await self._store.get(agent.reasoning_key, default=[])
            texts = [m.content or "" for m in agent.formatter.format(tools, [], reasoning)]
        if state := await self._store.get(_compat.STATE, default=None):
            texts.append(self._workflow.state_prompt.format(state=state, msg=""))
        return texts
