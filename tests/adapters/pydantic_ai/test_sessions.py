"""What a chat application reads from history, while it drives an agent as usual."""

from base64 import b64encode
from dataclasses import replace

import pytest
from pydantic_ai import Agent, BinaryContent, ImageUrl, ModelRetry
from pydantic_ai.conversation_store import ConversationConflict
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel

from turnkeep import Attachment, ToolCall
from turnkeep_pydantic_ai import TurnkeepCapability, TurnkeepConversationStore, _turns

pytestmark = pytest.mark.backends("sqlite")


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)


@pytest.fixture
def say(ann):
    replies = iter(range(100))
    model = FunctionModel(lambda messages, info: ModelResponse([TextPart(f"a{next(replies)}")]))
    agent = Agent(model, capabilities=[TurnkeepCapability(ann)])
    return lambda text=None: agent.run(text, conversation_id="c")


def current(user, session_id="c"):
    return " ".join(turn.content for turn in user.history.list(session_id, current=True))


@pytest.mark.backends("sqlite", "packed")
async def test_titles_go_both_ways(ann, say):
    store = TurnkeepConversationStore(ann)
    ann.history.update("c", title="Mine")
    await say("q0")
    assert [record.title for record in await store.list_conversations()] == ["Mine"]
    with pytest.raises(ConversationConflict):
        await store.update("c", title="Generated", expected_title=None)

    await store.update("c", title="Theirs", metadata={"folder": "a"}, expected_title="Mine")
    await say("q1")
    assert [info.title for info in ann.history.sessions(filter={"folder": "a"})] == ["Theirs"]
    await store.delete("c")
    assert ann.history.sessions() == []


async def test_a_title_in_a_released_record_moves_to_its_session(ann, say):
    store = TurnkeepConversationStore(ann)
    await say("q0")
    record = replace(await store.read_record("c"), title="Old")
    with ann.thread("c", source="pydantic-ai").write() as draft:
        draft.put("conversation", _turns.dump_record(record))
    ann.history.update("c", metadata={"n": 1})
    assert [(r.title, r.metadata) for r in await store.list_conversations()] == [("Old", {"n": 1})]
    await say("q1")
    assert ann.history.session("c").title == "Old"


async def test_the_current_chat_follows_branches_and_compaction(ann, say):
    store = TurnkeepConversationStore(ann)

    async def branch(**where):
        await store.branch("c", expected_revision=(await store.load("c")).revision, **where)

    await say("q0")
    await say("q1")
    tip = (await store.read_record("c")).head_id
    await branch(at=2)
    await say("q1!")
    assert current(ann) == "q0 a0 q1! a2"
    await branch(from_entry=tip)
    assert current(ann) == "q0 a0 q1 a1"

    conversation = await store.load("c")
    conversation.messages[:2] = [ModelRequest([SystemPromptPart("A summary.")])]
    conversation.new_message_index = None
    await store.save(conversation)
    await say("q2")
    assert current(ann) == "q0 a0 q1 a1 q2 a3"


async def test_files_and_failures_have_the_common_form_in_a_fork_too(ann):
    def respond(messages, info):
        return ModelResponse(
            [TextPart("Ok.") if messages[1:] else ToolCallPart("f", '{"n": 1}', "1")]
        )

    def f(n: int) -> str:
        raise ModelRetry("No.")

    data, url = bytes(range(256)), "https://example.com/a.png"
    prompt = ["Look.", BinaryContent(data, media_type="image/png"), ImageUrl(url)]
    agent = Agent(FunctionModel(respond), tools=[f], capabilities=[TurnkeepCapability(ann)])
    await agent.run(prompt, conversation_id="c")
    await TurnkeepConversationStore(ann).fork("c", new_conversation_id="fork")

    question, asked, failed, _ = ann.history.list("fork", current=True)
    assert question.attachments == (
        Attachment(media_type="image/png", data=b64encode(data).decode()),
        Attachment(media_type="image/png", url=url),
    )
    assert len(question.parts_json) < 300
    assert asked.parts == [ToolCall(id="1", name="f", arguments={"n": 1})]
    assert [(r.call_id, r.name, r.failed) for r in failed.parts] == [("1", "f", True)]
