import asyncio

from llama_index.core.agent.workflow import FunctionAgent

from tests.adapters.llamaindex.agents import call, scripted
from tests.support.contract import OnEveryBackend
from turnkeep_llamaindex import create_memory


class TestFunctionAgent(OnEveryBackend):
    def run(self, user, session_id, text, model):
        def reply(messages):
            return model.reply(message.content or "" for message in messages) or call("look_up")

        async def run():
            agent = FunctionAgent(llm=scripted(reply), tools=[model.look_up], streaming=False)
            await agent.run(text, memory=create_memory(user, session_id))

        asyncio.run(run())

    def edit(self, user, session_id, text):
        memory = create_memory(user, session_id)
        messages = memory.get_all()
        messages[0].content = text
        memory.set(messages)
