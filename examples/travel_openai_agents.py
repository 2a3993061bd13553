"""The travel assistant on the OpenAI Agents SDK: `python examples/travel_openai_agents.py`.

For a real model, add `--model gpt-5` or any other name that the SDK knows.
"""

if not __package__:
    import _script  # noqa: F401

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any

from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage, function_tool
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

import turnkeep
from examples import travel
from turnkeep_openai_agents import TurnkeepInputFilter, TurnkeepSession


def text_of(item: dict[str, Any]) -> str:
    body = item.get("content") or item.get("output") or ""
    return body if isinstance(body, str) else "\n".join(part.get("text", "") for part in body)


class ScriptedModel(Model):
    """Answers with `script(prompt)`, where the prompt is `(role, text)` pairs."""

    def __init__(self, script: Callable[[Any], str | travel.ToolCall] = travel.scripted_reply):
        self.script = script

    async def get_response(
        self, system_instructions: Any, input: Any, *args: Any, **options: Any
    ) -> ModelResponse:
        reply = self.script((item.get("role", "tool"), text_of(item)) for item in input)
        id = uuid.uuid4().hex
        if isinstance(reply, str):
            text = ResponseOutputText(type="output_text", text=reply, annotations=[])
            item = ResponseOutputMessage(
                type="message", id=f"msg_{id}", role="assistant", status="completed", content=[text]
            )
        else:
            item = ResponseFunctionToolCall(
                type="function_call", call_id=id, name=reply.name, arguments=json.dumps(reply.args)
            )
        return ModelResponse([item], Usage(), f"resp_{id}")

    async def stream_response(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        whole = await self.get_response(*args, **options)
        response = Response.model_construct(id=whole.response_id, output=whole.output)
        yield ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )


def chat(user: turnkeep.User, thread_id: str, text: str, model: str | None = None) -> str:
    agent = Agent(
        "Travel assistant",
        instructions=travel.SYSTEM_PROMPT,
        model=model or ScriptedModel(),
        tools=[function_tool(travel.search_flights)],
    )
    session = TurnkeepSession(user, thread_id)
    config = RunConfig(call_model_input_filter=TurnkeepInputFilter(session))
    run = Runner.run(agent, text, session=session, run_config=config, max_turns=travel.MAX_STEPS)
    return asyncio.run(run).final_output


if __name__ == "__main__":
    travel.main(chat)
