"""What a chat application reads from history, while it drives LlamaIndex as usual."""

from base64 import b64encode

import pytest
from llama_index.core.base.llms.types import ChatMessage, ImageBlock
from llama_index.core.workflow import (
    HumanResponseEvent,
    InputRequiredEvent,
    StartEvent,
    StopEvent,
    Workflow,
    step,
)

from tests.adapters.llamaindex.agents import assistant, user, weather_agent
from turnkeep import Attachment
from turnkeep_llamaindex import TurnkeepChatStore, create_memory, save_context

pytestmark = pytest.mark.backends("sqlite")


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)


def test_the_current_chat_outlasts_a_summary_but_not_a_reset(ann):
    def current():
        return " ".join(turn.content for turn in ann.history.list("s", current=True))

    store, summary = TurnkeepChatStore(ann), ChatMessage(role="system", content="A summary.")
    store.set_messages("s", [user("q0"), assistant("a0"), user("q1"), assistant("a1")])
    # As `ChatSummaryMemoryBuffer` does.
    store.delete_messages("s")
    store.set_messages("s", [summary, user("q1"), assistant("a1")])
    assert current() == "q0 a0 q1 a1"
    store.set_messages("s", [summary, user("q1")])
    store.add_message("s", assistant("a2"))
    assert current() == "q0 a0 q1 a2"

    store.delete_messages("s")
    assert current() == ""
    store.add_message("s", user("q3"))
    assert current() == "q3"
    store.set_messages("s", [])
    assert current() == ""


async def test_an_image_and_a_failed_tool_have_the_common_form(ann):
    def weather(city: str) -> str:
        """Fail."""
        raise RuntimeError("No signal.")

    data = bytes(range(256))
    question = ChatMessage(blocks=[ImageBlock(image=data, image_mimetype="image/png")])
    await weather_agent(tools=[weather]).run(question, memory=create_memory(ann, "s"))

    asked, called, failed, _ = ann.history.list("s")
    assert asked.parts == [Attachment(media_type="image/png", data=b64encode(data).decode())]
    assert len(asked.parts_json) < 200
    assert called.tool_calls[0].arguments == {"city": "Oslo"}
    assert [(result.name, result.failed) for result in failed.parts] == [("weather", True)]


async def test_a_workflow_that_returns_a_request_for_input_is_waiting(ann):
    class Asking(Workflow):
        @step
        async def ask(self, event: StartEvent) -> InputRequiredEvent:
            return InputRequiredEvent(prefix="Well?")

        @step
        async def finish(self, event: HumanResponseEvent) -> StopEvent:
            return StopEvent()

    handler = Asking().run()
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            save_context(ann, "s", handler.ctx)
            assert ann.history.session("s").waiting
            handler.ctx.send_event(HumanResponseEvent(response="Yes."))
    await handler
    save_context(ann, "s", handler.ctx)
    assert not ann.history.session("s").waiting
