"""The travel assistant on Google ADK: `python examples/travel_adk.py`.

For a real model, add `--model gemini-flash-latest` or any other name that ADK knows.
"""

if not __package__:
    import _script  # noqa: F401

from collections.abc import AsyncGenerator

from google.adk.agents import LlmAgent, RunConfig
from google.adk.apps import App
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import Runner
from google.genai.types import ModelContent, Part, UserContent

import turnkeep
from examples import travel
from turnkeep_adk import MessageCodec, TurnkeepPlugin, TurnkeepSessionService


class ScriptedModel(BaseLlm):
    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        parts = (part for each in llm_request.contents for part in MessageCodec().describe(each))
        reply = travel.scripted_reply((part.kind, part.text) for part in parts)
        said = reply if isinstance(reply, str) else Part.from_function_call(**reply._asdict())
        yield LlmResponse(content=ModelContent(said))


scripted_model = ScriptedModel(model="scripted")


def chat(user: turnkeep.User, thread_id: str, text: str, model: str | None = None) -> str:
    agent = LlmAgent(
        name="assistant",
        model=model or scripted_model,
        instruction=travel.SYSTEM_PROMPT,
        tools=[travel.search_flights],
    )
    runner = Runner(
        app=App(name="travel", root_agent=agent, plugins=[TurnkeepPlugin(user.keep)]),
        session_service=TurnkeepSessionService(user.keep),
        auto_create_session=True,
    )
    *_, last = runner.run(
        user_id=user.id,
        session_id=thread_id,
        new_message=UserContent(text),
        run_config=RunConfig(max_llm_calls=travel.MAX_STEPS),
    )
    parts = (last.content and last.content.parts) or []
    return "".join(part.text for part in parts if part.text and not part.thought)


if __name__ == "__main__":
    travel.main(chat)
