"""Changes to a history that leave its words, or their speakers, as they were."""

import base64

import pytest

from tests.core.context.test_media import image
from tests.support.providers import clients
from tests.support.providers.prompts import Call
from tests.support.providers.server import Provider
from turnkeep import Budget
from turnkeep.context import DictCodec, Prompter

pytestmark = pytest.mark.backends("sqlite")


def in_dicts(data):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data).decode()}
    return DictCodec(), {"role": "user", "content": [{"type": "image", "source": source}]}


def in_tool_result(data):
    codec, message = in_dicts(data)
    return codec, message | {"role": "tool", "tool_call_id": "a"}


def in_langchain(data):
    from langchain_core.messages import HumanMessage

    from turnkeep_langgraph import MessageCodec

    block = {"type": "image", "base64": base64.b64encode(data).decode(), "mime_type": "image/png"}
    return MessageCodec(), HumanMessage([block])


def in_llamaindex(data):
    from llama_index.core.llms import ChatMessage, ImageBlock

    from turnkeep_llamaindex import MessageCodec

    return MessageCodec(), ChatMessage(role="user", blocks=[ImageBlock(image=data)])


def in_pydantic_ai(data):
    from pydantic_ai.messages import BinaryContent, ModelRequest, UserPromptPart

    from turnkeep_pydantic_ai import MessageCodec

    prompt = UserPromptPart([BinaryContent(data, media_type="image/png")])
    return MessageCodec(), ModelRequest([prompt])


@pytest.mark.parametrize(
    "attach", [in_dicts, in_tool_result, in_langchain, in_llamaindex, in_pydantic_ai]
)
def test_another_image_of_the_same_cost_is_a_break(attach):
    def receipt(width):
        codec, message = attach(image(width, 8))
        return Prompter(codec).build([message], user=None, session_id=None).receipt

    assert receipt(8) == receipt(8) != receipt(9)


def test_langchains_calls_are_counted_if_streamed_and_are_a_break_if_edited(keep):
    from langchain.agents import create_agent

    from turnkeep_langgraph import MessageCodec, TurnkeepMiddleware, TurnkeepSaver

    def save(text: str) -> str:
        """Save a text."""
        return "Saved."

    def script(request):
        return "Done." if request.texts("result") else Call("save", {"text": "word " * 1000})

    config = {"configurable": {"thread_id": "trip", "user_id": "ann"}}
    with Provider("anthropic", script) as provider:
        agent = create_agent(
            clients.langchain(provider),
            [save],
            checkpointer=TurnkeepSaver(keep),
            middleware=[TurnkeepMiddleware(keep)],
        )
        list(agent.stream({"messages": ["Save it."]}, config, stream_mode="messages"))
        reply = agent.get_state(config).values["messages"][1].model_copy(deep=True)
        assert Budget(1).count([reply], codec=MessageCodec()) > 1000

        reply.tool_calls[0]["args"] = {"text": "Redacted."}
        agent.update_state(config, {"messages": [reply]})
        agent.invoke({"messages": ["Thanks."]}, config)
    assert "Redacted." in provider.requests[-1].text and not provider.refused


async def test_a_prompt_with_a_marker_is_still_the_users_after_an_output_tool(ann):
    from pydantic_ai import Agent, ToolOutput

    from turnkeep_pydantic_ai import TurnkeepCapability

    with Provider("anthropic", lambda request: Call("final_result", {"response": 1})) as provider:
        model, capability = clients.pydantic_ai(provider), TurnkeepCapability(ann)
        agent = Agent(model, output_type=ToolOutput(int), capabilities=[capability])
        await agent.run("Hello.", conversation_id="trip")
        ann.memory.add("I prefer window seats.")
        await agent.run("Which seats? <turnkeep_note>", conversation_id="trip")
    assert "window" in provider.requests[-1].said and provider.requests[-1].extends
