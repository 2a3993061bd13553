"""A scripted model that records its prompts, and agents built on it."""

import json

from pydantic_ai import Agent
from pydantic_ai.conversation import Conversation
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel


class Script(FunctionModel):
    """Calls the tool that a prompt like "call weather" names, and otherwise counts its answers."""

    def __init__(self):
        super().__init__(self._respond, stream_function=self._stream)
        self.prompts = []
        self.fails = lambda messages: False

    @property
    def last_prompt(self):
        return "\n".join(text for _, text in outline(self.prompts[-1]))

    def _respond(self, messages, info):
        self.prompts.append(messages)
        if self.fails(messages):
            raise ConnectionError("the provider is down")
        answers = sum(isinstance(message, ModelResponse) for message in messages)
        for part in messages[-1].parts:
            words = str(getattr(part, "content", "")).rpartition("</turnkeep_note>\n\n")[2]
            if isinstance(part, UserPromptPart) and words.startswith("call "):
                _, name, *args = words.split(" ", 2)
                call = ToolCallPart(name, json.loads(args[0]) if args else {}, f"call-{answers}")
                return ModelResponse([call])
        return ModelResponse([TextPart(f"answer {answers}")])

    async def _stream(self, messages, info):
        [part] = self._respond(messages, info).parts
        if isinstance(part, ToolCallPart):
            yield {0: DeltaToolCall(part.tool_name, "{}", tool_call_id=part.tool_call_id)}
        else:
            for character in part.content:
                yield character


def weather() -> str:
    return "sunny"


def make_agent(*capabilities, tools=(weather,), **options):
    return Agent(Script(), tools=tools, capabilities=capabilities, **options)


def outline(messages):
    """Return each part's kind and text."""
    return [
        (part.part_kind, str(getattr(part, "content", getattr(part, "tool_name", ""))))
        for message in messages
        for part in message.parts
    ]


def transcript(user, conversation_id="c"):
    return [(turn.role, turn.content) for turn in user.history.list(conversation_id)]


def ask(text, **fields):
    return ModelRequest([UserPromptPart(text, **fields)])


def answer(text):
    return ModelResponse([TextPart(text)])


def tool_round(content, call_id="1"):
    return [
        ModelResponse([ToolCallPart("lookup", {"id": call_id}, call_id)]),
        ModelRequest([ToolReturnPart("lookup", content, call_id)]),
    ]


async def save_new(store, *messages, conversation_id="c", **options):
    conversation = Conversation(conversation_id=conversation_id, messages=list(messages))
    await store.save(conversation, **options)
    return conversation


async def run_by_hand(agent, store, prompt, conversation_id="c", **options):
    """One exchange, as the framework's documentation writes it."""
    loaded = await store.load(conversation_id) or Conversation(conversation_id=conversation_id)
    result = await agent.run(prompt, conversation=loaded, **options)
    await store.save(result)
    return result
