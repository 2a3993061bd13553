"""Scripted models and small helpers. The agents and engines that use them are the real ones."""

import itertools

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms import MockFunctionCallingLLM
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent

from turnkeep_llamaindex import TurnkeepChatStore, TurnkeepDBChatStore, create_memory

_ids = itertools.count()

MEMORIES = {
    "create_memory": lambda user, key, **options: create_memory(
        user, key, recall_tokens=0, **options
    ),
    "Memory": lambda user, key, **options: Memory.from_defaults(
        key, chat_store=TurnkeepDBChatStore(user), **options
    ),
    "ChatMemoryBuffer": lambda user, key, **options: ChatMemoryBuffer.from_defaults(
        chat_store=TurnkeepChatStore(user), chat_store_key=key, **options
    ),
}


def user(text):
    return ChatMessage(role="user", content=text)


def assistant(text):
    return ChatMessage(role="assistant", content=text)


def call(name, **arguments):
    block = ToolCallBlock(tool_call_id=f"call-{next(_ids)}", tool_name=name, tool_kwargs=arguments)
    return ChatMessage(role="assistant", blocks=[block])


def texts(messages):
    return [message.content for message in messages]


def transcript(who, key):
    return [(turn.role, turn.content) for turn in who.history.list(key)]


def scripted(reply, prompts=None):
    """Return a model that answers with `reply(messages)`, and adds each prompt to `prompts`."""

    def generate(messages, **_):
        if prompts is not None:
            prompts.append([message.model_copy(deep=True) for message in messages])
        answer = reply(messages)
        return assistant(answer) if isinstance(answer, str) else answer

    return MockFunctionCallingLLM(response_generator=generate, is_chat_model=True)


def weather(city: str) -> str:
    """Return a city's weather."""
    return f"Sunny in {city}"


def one_call(messages):
    return messages[-1].content if messages[-1].role == "tool" else call("weather", city="Oslo")


def weather_agent(prompts=None, **options):
    return FunctionAgent(llm=scripted(one_call, prompts), **{"tools": [weather]} | options)


async def book(ctx: Context, city: str) -> str:
    """Book a flight, once a person agrees."""
    asking = InputRequiredEvent(prefix=f"Book {city}?")
    reply = await ctx.wait_for_event(HumanResponseEvent, waiter_event=asking, waiter_id="book")
    return f"Booked {city}: {reply.response}"


def booking_agent(prompts=None):
    def reply(messages):
        return messages[-1].content if messages[-1].role == "tool" else call("book", city="Oslo")

    return FunctionAgent(llm=scripted(reply, prompts), tools=[book])
