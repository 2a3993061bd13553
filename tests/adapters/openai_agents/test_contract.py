import asyncio

import pytest
from agents import Agent, RunConfig, Runner, function_tool

from examples.travel import ToolCall
from examples.travel_openai_agents import ScriptedModel
from tests.support.contract import OnEveryBackend
from tests.support.openai_agents import call, run, scripted
from turnkeep_openai_agents import TurnkeepInputFilter, TurnkeepSession

pytestmark = pytest.mark.openai3


class TestSession(OnEveryBackend):
    def run(self, user, session_id, text, model):
        def script(prompt):
            return model.reply(text for _, text in prompt) or ToolCall("look_up", {})

        agent = Agent("agent", model=ScriptedModel(script), tools=[function_tool(model.look_up)])
        session = TurnkeepSession(user, session_id)
        config = RunConfig(call_model_input_filter=TurnkeepInputFilter(session))
        asyncio.run(Runner.run(agent, text, session=session, run_config=config))

    def pause(self, user, session_id):
        tool = function_tool(lambda: "Paid.", name_override="pay", needs_approval=True)
        agent, session = scripted(call("pay"), tools=[tool]), TurnkeepSession(user, session_id)
        state = asyncio.run(run(agent, "Pay.", session)).to_state()
        state.approve(state.get_interruptions()[0])
        return lambda: asyncio.run(run(agent, state, session))

    def edit(self, user, session_id, text):
        async def rewrite(session):
            first, *rest = await session.get_items()
            await session.clear_session()
            await session.add_items([first | {"content": text}, *rest])

        asyncio.run(rewrite(TurnkeepSession(user, session_id)))
