import asyncio

from google.adk.events import get_active_events
from google.adk.tools import LongRunningFunctionTool
from google.genai.types import FunctionResponse, Part

from tests.adapters.adk.runs import agent, call, runner, say, texts
from tests.support.contract import OnEveryBackend
from turnkeep.kit.testing.contract import ANSWER


class TestSessionServiceAndPlugin(OnEveryBackend):
    # The session, the app's state, the user's state and recall.
    max_retrievals = 5

    def run(self, user, session_id, text, model):
        root = agent(tools=[model.look_up])
        root.model.otherwise = lambda request: model.reply(texts(request)) or call("look_up")
        asyncio.run(say(runner(user.keep, root), text, session_id, user.id))

    def edit(self, user, session_id, text):
        """ADK's events cannot change, so an application rewinds and says the rest again."""

        async def rewind_and_repeat():
            ids, root = {"user_id": user.id, "session_id": session_id}, agent()
            running, root.model.otherwise = runner(user.keep, root), lambda request: ANSWER
            session = await running.session_service.get_session(app_name="travel", **ids)
            first, *rest = (e for e in get_active_events(session.events) if e.author == "user")
            await running.rewind_async(rewind_before_invocation_id=first.invocation_id, **ids)
            for message in [text, *(event.content.parts for event in rest)]:
                await say(running, message, session_id, user.id)

        asyncio.run(rewind_and_repeat())

    def pause(self, user, session_id):
        def ask() -> None:
            """Ask a person."""

        root = agent(call("ask"), tools=[LongRunningFunctionTool(ask)])
        [event] = asyncio.run(say(runner(user.keep, root), "Go.", session_id, user.id))
        result = FunctionResponse(
            id=event.get_function_calls()[0].id, name="ask", response={"a": 1}
        )
        answer = Part(function_response=result)
        return lambda: asyncio.run(say(runner(user.keep, root), answer, session_id, user.id))
