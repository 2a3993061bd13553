"""A scripted model, and short ways to run ADK."""

from collections.abc import Callable

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.events import Event
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.genai.types import Content, Part

from turnkeep_adk import MessageCodec, TurnkeepPlugin, TurnkeepSessionService

IDS = {"app_name": "travel", "user_id": "ann", "session_id": "chat"}
FACT = "I prefer window seats."


class Model(BaseLlm):
    """Gives `steps` in turn, and then "Noted.". Each is text, parts or a function."""

    model: str = "scripted"
    steps: list = []  # noqa: RUF012  Pydantic copies it.
    requests: list = []  # noqa: RUF012
    otherwise: Callable = lambda request: "Noted."
    traces: dict = {"finish_reason": "STOP"}  # noqa: RUF012

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append(llm_request)
        step = self.steps.pop(0) if self.steps else self.otherwise
        yield reply(step(llm_request) if callable(step) else step, **self.traces)

    @property
    def prompt(self):
        return "\n".join(texts(self.requests[-1]))


def texts(request):
    return [part.text for each in request.contents for part in MessageCodec().describe(each)]


def content(said, role="user"):
    parts = said if isinstance(said, list) else [said]
    return Content(role=role, parts=[Part(text=p) if isinstance(p, str) else p for p in parts])


def reply(said, **fields):
    return LlmResponse(content=content(said, "model"), **fields)


def call(name, **arguments):
    return Part.from_function_call(name=name, args=arguments)


def said(text, author="user", **fields):
    role = "user" if author == "user" else "model"
    return Event(author=author, content=content(text, role), **fields)


def agent(*steps, name="assistant", **options):
    return LlmAgent(name=name, model=Model(steps=list(steps)), **options)


def runner(keep, root, *, plugins=None, sessions=None, memory=None, **app):
    """`plugins` are Turnkeep's alone unless given."""
    plugins = [TurnkeepPlugin(keep)] if plugins is None else plugins
    return Runner(
        app=App(name="travel", root_agent=root, plugins=plugins, **app),
        session_service=sessions or TurnkeepSessionService(keep),
        memory_service=memory,
        auto_create_session=True,
    )


async def say(runner, text, session_id="chat", user_id="ann", **options):
    run = runner.run_async(
        user_id=user_id, session_id=session_id, new_message=content(text), **options
    )
    return [event async for event in run]


def facts(user):
    user.keep.wait()
    return sorted(fact.text for fact in user.memory.list())


def transcript(user, session_id="chat", **options):
    return [(turn.role, turn.content) for turn in user.history.list(session_id, **options)]
