import asyncio

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.workflow import HumanResponseEvent, InputRequiredEvent

from tests.adapters.llamaindex.agents import booking_agent, call, scripted
from tests.support.contract import OnEveryBackend
from turnkeep_llamaindex import create_memory, load_context, save_context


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

    def pause(self, user, session_id):
        async def start():
            handler = booking_agent().run("Book it.", memory=create_memory(user, session_id))
            async for event in handler.stream_events():
                if isinstance(event, InputRequiredEvent):
                    save_context(user, session_id, handler.ctx)
                    await handler.cancel_run()
                    return

        async def resume():
            agent = booking_agent()
            handler = agent.run(ctx=load_context(user, session_id, agent))
            handler.ctx.send_event(HumanResponseEvent(response="yes"))
            await handler

        asyncio.run(start())
        return lambda: asyncio.run(resume())
