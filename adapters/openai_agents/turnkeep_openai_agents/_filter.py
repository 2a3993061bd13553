"""The prompt hook: a `call_model_input_filter` that adds notes and keeps to a budget."""

from collections.abc import Sequence
from typing import Any, cast
from zlib import crc32

from agents import Agent, FunctionTool, RunContextWrapper, Tool, function_tool
from agents.run_config import CallModelData, ModelInputData
from pydantic import BaseModel

from turnkeep import User, ValidationError, async_twin
from turnkeep.context import Budget, DictCodec, OnRecall, OnRecallError, Part, Prompter
from turnkeep.kit import checks_flags
from turnkeep_openai_agents._compat import get_handoffs, get_output_schema
from turnkeep_openai_agents._runs import Run, current_run
from turnkeep_openai_agents._session import TurnkeepSession
from turnkeep_openai_agents._turns import Item


class TurnkeepInputFilter:
    """Sends each user message with a note of what memory holds on it, within a budget.

    Pass it as `RunConfig(call_model_input_filter=...)`. It changes the request alone: a reply is
    stored with references and a hash, from which later requests repeat the notes.

    Args:
        session: The run's session. If the run is given a wrapper, this is the session inside it.

    The other options are those of `Prompter`. Give the agent the `tools` that they call for.
    """

    @checks_flags
    def __init__(
        self,
        session: TurnkeepSession,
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
        if not isinstance(session, TurnkeepSession):
            raise ValidationError(
                f"session must be a TurnkeepSession, not {type(session).__name__}. If that is a "
                "wrapper, pass the session inside it."
            )
        self._session = session
        self._prompter = Prompter(
            _ItemCodec(),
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
        functions = self._prompter.tools(session.user.session(session.session_id))
        self.tools: list[Tool] = [function_tool(f, strict_mode=False) for f in functions]
        """The tools that the options call for. They act on this session and its user alone."""

    async def __call__(self, data: CallModelData[Any]) -> ModelInputData:
        run = current_run(self._session.user, self._session.session_id, is_filter=True)
        definitions = await _definitions(data.agent, RunContextWrapper(data.context))
        return await self._abuild(data.model_data, definitions, run)

    def _build(self, request: ModelInputData, tools: list[Any], run: Run | None) -> ModelInputData:
        session, run = self._session, run or Run()
        items = cast(list[Item], request.input)
        marked = items.copy()
        # The SDK copies and filters items, and sends every field of them. So a receipt cannot
        # travel on its reply, and says instead where that reply stands in a request.
        for receipt in [*session._log.receipts(), *run.receipts]:
            if (i := receipt["at"][0]) < len(items) and receipt["at"] == _place(items, i):
                marked[i] = items[i] | {"turnkeep": receipt}
        prompt = self._prompter.build(
            marked,
            user=session.user,
            session_id=session.session_id,
            system=request.instructions or "",
            tools=tools,
            run=run.id,
        )
        run.receipts.append(prompt.receipt | {"at": _place(items, len(items))})
        return ModelInputData(cast(Any, prompt.messages), request.instructions)

    _abuild = async_twin(_build)

    def __repr__(self) -> str:
        return f"TurnkeepInputFilter({self._session!r})"


class _ItemCodec(DictCodec):
    """Knows Claude's thinking, which the SDK keeps as a reasoning item that names its model."""

    def describe(self, message: Item) -> list[Part]:
        parts = super().describe(message)
        if message.get("type") == "reasoning":
            model = str((message.get("provider_data") or {}).get("model")).lower()
            parts[0].bound = "claude" in model or "anthropic" in model
        return parts


def _place(items: list[Item], position: int) -> list[int]:
    """Return a position in a request, and a checksum of the item before it."""
    last = items[position - 1] if position else {}
    mark = last.get("call_id") or last.get("content")
    return [position, crc32(ascii(mark).encode())]


async def _definitions(agent: Agent[Any], context: RunContextWrapper[Any]) -> list[Any]:
    """Return as JSON what the model is told of its tools, its handoffs and its answer's form."""
    definitions: list[Any] = [
        [tool.name, tool.description, tool.params_json_schema]
        if isinstance(tool, FunctionTool)
        else tool.name
        for tool in await agent.get_all_tools(context)
    ]
    for handoff in await get_handoffs(agent, context):
        definitions.append([handoff.tool_name, handoff.tool_description, handoff.input_json_schema])
    if (output := get_output_schema(agent)) and not output.is_plain_text():
        definitions.append(output.json_schema())
    return definitions
