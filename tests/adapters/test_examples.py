"""The README's examples, with each framework's real client in place of the scripted model."""

import pytest

from examples import (
    travel,
    travel_adk,
    travel_crewai,
    travel_langgraph,
    travel_llamaindex,
    travel_pydantic_ai,
)
from tests.support.providers import clients
from tests.support.providers.prompts import Call
from tests.support.providers.server import Provider


def script(request):
    reply = travel.scripted_reply((block.role, block.text) for block in request.blocks)
    return reply if isinstance(reply, str) else Call(*reply)


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize(
    ("example", "client", "dialect"),
    [
        (travel_langgraph, clients.langchain, "anthropic"),
        (travel_langgraph, clients.langchain, "alternating"),
        (travel_langgraph, clients.langchain, "responses"),
        (travel_llamaindex, clients.llamaindex, "anthropic"),
        (travel_llamaindex, clients.llamaindex, "alternating"),
        (travel_pydantic_ai, clients.pydantic_ai, "anthropic"),
        (travel_crewai, clients.crewai, "anthropic"),
        (travel_crewai, clients.crewai, "alternating"),
        (travel_adk, clients.adk, "anthropic"),
    ],
)
def test_the_travel_story_passes_a_strict_provider(
    keep, ann, monkeypatch, example, client, dialect
):
    monkeypatch.setattr(travel_llamaindex, "_real_model", lambda model: model)
    with Provider(dialect, script) as provider:

        def say(thread_id, text):
            return example.chat(ann, thread_id, text, client(provider))

        assert "I found TK" in say("first", travel.ASK_FOR_FLIGHT)
        keep.wait()
        assert "It was TK" in say("first", travel.ASK_AGAIN)
        assert "window seat" in say("second", travel.ASK_FOR_SEAT)
        assert "I found TK" in say("second", "Find me a flight to Oslo.")
    assert [request.faults for request in provider.refused] == []
