"""`deepagents`, whose messages are a `DeltaChannel`, with a sub-agent and summarisation."""

import re
import uuid

import pytest
from deepagents import create_deep_agent
from deepagents.backends import StateBackend
from deepagents.middleware.summarization import SummarizationMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from tests.adapters.langgraph.graphs import on, texts, transcript
from turnkeep_langgraph import TurnkeepMiddleware, TurnkeepSaver

# Each would be a fact, if it were taken for the user's words.
TASK, SUMMARY = "I work at Acme.", "I live in Oslo."
SAID = ["I'm vegan.", "Please delegate.", "I have a cat.", "Thanks.", "Thanks."]


class Model(BaseChatModel):
    answer: str = "Done."
    prompts: list = []  # noqa: RUF012 (Pydantic copies a default)

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        self.prompts.append("\n".join(message.text for message in messages))
        message = AIMessage(self.answer)
        if messages[-1].text.endswith("delegate."):
            arguments = {"description": TASK, "subagent_type": "researcher"}
            message = AIMessage(
                "", tool_calls=[{"name": "task", "args": arguments, "id": uuid.uuid4().hex}]
            )
        return ChatResult(generations=[ChatGeneration(message=message)])


def deep_agent(keep, model):
    summarising = SummarizationMiddleware(
        Model(answer=SUMMARY), backend=StateBackend(), trigger=("messages", 6), keep=("messages", 2)
    )
    return create_deep_agent(
        model,
        subagents=[{"name": "researcher", "description": "Researches.", "system_prompt": "Dig."}],
        middleware=[summarising, TurnkeepMiddleware(keep)],
        checkpointer=TurnkeepSaver(keep),
    )


def test_only_the_users_input_is_learnt_and_a_summary_takes_none_of_it_back(place):
    keep, model = place.connect(embedder=None), Model()
    agent, ann = deep_agent(keep, model), keep.user("ann")
    for text in SAID:
        agent.invoke({"messages": text}, on())

    # A note may quote the turn that the summary replaced, once its job has run.
    messages = re.sub("(?s)<turnkeep_note>.*?</turnkeep_note>", "", model.prompts[-1])
    assert SUMMARY in messages and "Please delegate." not in messages
    assert [text for role, text in transcript(ann) if role == "user"] == SAID
    assert ("prompt", TASK) in transcript(ann)
    keep.wait()
    assert {fact.text for fact in ann.memory.list(wait=20)} == {"I'm vegan.", "I have a cat."}

    restarted = deep_agent(place.connect(embedder=None), model)
    assert [text for text in texts(restarted) if text in SAID] == SAID
    restarted.invoke({"messages": "Am I vegan?"}, on("another"))
    assert "I'm vegan." in model.prompts[-1]


@pytest.mark.backends("sqlite")
def test_input_in_any_form_is_one_user_turn(place):
    keep, text = place.connect(embedder=None), SAID[0]
    agent, restarted = (deep_agent(k, Model()) for k in (keep, place.connect(embedder=None)))
    for i, given in enumerate([text, [text], ("user", text), [("ai", "Hello."), text]]):
        for durability in ("async", "exit"):
            config = on(thread_id := f"{i} {durability}")
            agent.invoke({"messages": given}, config, durability=durability)
            assert transcript(keep.user("ann"), thread_id).count(("user", text)) == 1
            assert texts(restarted, config)[-2:] == [text, "Done."]
