import asyncio

from pydantic_ai import Agent, DeferredToolRequests, Tool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from tests.support.contract import OnEveryBackend
from turnkeep_pydantic_ai import MessageCodec, TurnkeepCapability, TurnkeepConversationStore


class TestCapability(OnEveryBackend):
    def run(self, user, session_id, text, model):
        def respond(messages, info):
            answer = model.reply(part.text for m in messages for part in MessageCodec().describe(m))
            return ModelResponse([TextPart(answer) if answer else ToolCallPart("look_up", {})])

        agent = Agent(
            FunctionModel(respond), tools=[model.look_up], capabilities=[TurnkeepCapability(user)]
        )
        asyncio.run(agent.run(text, conversation_id=session_id))

    def edit(self, user, session_id, text):
        store = TurnkeepConversationStore(user)
        conversation = asyncio.run(store.load(session_id))
        conversation.messages[0].parts[0].content = text
        conversation.new_message_index = None
        asyncio.run(store.save(conversation))

    def pause(self, user, session_id):
        def respond(messages, info):
            return ModelResponse([TextPart("Done.") if messages[1:] else ToolCallPart("book", {})])

        agent = Agent(
            FunctionModel(respond),
            tools=[Tool(lambda: "Booked.", name="book", requires_approval=True)],
            output_type=[str, DeferredToolRequests],
            capabilities=[TurnkeepCapability(user)],
        )
        asked = asyncio.run(agent.run("Book it.", conversation_id=session_id)).output
        results = asked.build_results(approve_all=True)
        return lambda: asyncio.run(
            agent.run(conversation_id=session_id, deferred_tool_results=results)
        )
