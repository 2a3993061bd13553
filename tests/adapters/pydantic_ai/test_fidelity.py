import json
import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from pydantic_ai import DeferredToolRequests
from pydantic_ai import messages as m

import turnkeep
from tests.adapters.pydantic_ai.agents import answer, ask, save_new, tool_round, transcript
from tests.adapters.pydantic_ai.samples import IMAGE, every_kind_of_part
from turnkeep_pydantic_ai import TurnkeepConversationStore

AWKWARD = "NUL \0, halves \ud83d \udc00\ud83d\ude00, 日本語 😀 \"'; --\n"


@pytest.fixture
def reload(place, ann):
    async def reload():
        with place.connect(embedder=None) as keep:
            return await TurnkeepConversationStore(keep.user(ann.id)).load("c")

    return reload


async def test_every_kind_of_part_comes_back_as_through_the_frameworks_json(store, reload, ann):
    messages = every_kind_of_part()
    dumped = m.ModelMessagesTypeAdapter.dump_json(messages)
    await save_new(store, *messages)

    for loaded in await store.load("c"), await reload():
        assert loaded.messages == m.ModelMessagesTypeAdapter.validate_json(dumped)
        assert m.ModelMessagesTypeAdapter.dump_json(loaded.messages) == dumped
    assert transcript(ann)[:4] == [
        ("system", "Be brief."),
        ("user", "Look\nat this"),
        (
            "assistant",
            f'One\nsearch({{"q": "x"}})\na({{"n":{2**70},"none":null}})\nb({{not json)\nc()',
        ),
        ("tool", "chart"),
    ]


async def test_text_is_exact_everywhere(store, reload, ann):
    conversation = await save_new(
        store,
        replace(ask(AWKWARD), instructions=AWKWARD, metadata={"note": AWKWARD}),
        *tool_round({"text": AWKWARD}),
        answer(AWKWARD),
    )
    call = m.ToolCallPart("pay", {"to": AWKWARD}, "1")
    conversation.deferred_tool_requests = DeferredToolRequests(approvals=[call])
    await store.save(conversation)
    await store.update("c", title=AWKWARD, metadata={"note": AWKWARD})

    assert await reload() == conversation
    record = await store.read_record("c")
    assert (record.title, record.metadata) == (AWKWARD, {"note": AWKWARD})
    assert transcript(ann)[0] == ("user", AWKWARD)


@pytest.mark.backends("sqlite")
async def test_random_messages_come_back_equal(store, reload):
    rng = random.Random(0)

    def text():
        return "".join(rng.choices('a\n(")\\\0\ud800\udc00😀', k=rng.randrange(5)))

    def value():
        return rng.choice([text(), None, 1, 1.0, True, [text(), [text()]], {"k": text()}, [], {}])

    def message():
        if rng.random() < 0.5:
            kinds = [
                lambda: m.TextPart(text()),
                lambda: m.ThinkingPart(text()),
                lambda: m.ToolCallPart("t", rng.choice([None, text(), {"a": value()}])),
            ]
            return m.ModelResponse([kind() for kind in rng.choices(kinds, k=rng.randrange(4))])
        kinds = [
            lambda: m.SystemPromptPart(text()),
            lambda: m.UserPromptPart(rng.choice([text(), [], [text(), IMAGE, text()]])),
            lambda: m.ToolReturnPart("t", rng.choice([value(), IMAGE, [text(), IMAGE]])),
        ]
        return m.ModelRequest([kind() for kind in rng.choices(kinds, k=rng.randrange(4))])

    conversation = await save_new(store, *(message() for _ in range(300)))
    assert await reload() == conversation


@pytest.mark.backends("sqlite")
async def test_what_is_loaded_can_be_changed_freely(store):
    await save_new(store, *every_kind_of_part(), *tool_round({"rows": [1]}))
    expected = m.ModelMessagesTypeAdapter.dump_json((await store.load("c")).messages)

    loaded = (await store.load("c")).messages
    loaded[0].parts[1].content.clear()
    loaded[1].usage.details["x"] = 9
    loaded[-2].parts[0].args["id"] = "changed"
    loaded[-1].parts[0].content["rows"].append(2)
    loaded[-1].parts.clear()

    assert m.ModelMessagesTypeAdapter.dump_json((await store.load("c")).messages) == expected


async def test_text_and_instructions_are_stored_once(store, ann):
    large, instructions = "r" * 1_000_000, "Follow these instructions."
    conversation = await save_new(store, ask("Fetch it"), *tool_round(large))
    for i in range(5):
        request = replace(ask(f"question {i}"), instructions=instructions)
        conversation.messages += [request, answer(f"reply {i}")]
        await store.save(conversation)

    with ann.thread("c", source="pydantic-ai").read() as view:
        stored = json.dumps([[turn.content, turn.payload] for turn in view.log()])
        stored += str(view.records())
    for text in large, instructions, "question 3", "reply 3":
        assert stored.count(text) == 1


@pytest.mark.backends("sqlite")
async def test_an_object_that_cannot_be_serialised_is_refused_with_its_path(store):
    conversation = await save_new(store, ask("hello"))
    conversation.messages += tool_round({"rows": ["private", object()]})

    with pytest.raises(turnkeep.ValidationError) as refusal:
        await store.save(conversation)
    assert "message.parts[0].content['rows'][1] is of type object" in str(refusal.value)
    assert "private" not in str(refusal.value)
    assert len((await store.load("c")).messages) == 1


@pytest.mark.backends("sqlite")
async def test_a_message_that_could_not_be_loaded_again_is_refused(store):
    with pytest.raises(turnkeep.ValidationError, match="finish_reason"):
        await save_new(store, replace(answer("hi"), finish_reason="bored"))
    assert await store.load("c") is None


@pytest.mark.backends("sqlite")
async def test_a_stored_message_of_an_unknown_kind_is_an_error_without_its_text(store, ann):
    await save_new(store, ask("private"))
    with ann.thread("c", source="pydantic-ai").write() as draft:
        [turn] = draft.log()
        payload = turn.payload
        payload["message"]["parts"][0]["part_kind"] = "from-a-later-version"
        draft.add("user", turn.content, payload, ref="later")
    record = await store.read_record("c")
    await store.write_record(replace(record, head_id="later"), expected_revision=record.revision)

    with pytest.raises(turnkeep.DataError, match="version of Pydantic AI") as refusal:
        await store.load("c")
    assert "private" not in str(refusal.value)


async def test_a_turn_is_dated_from_its_message(store, ann):
    said = datetime(2024, 5, 4, 12, tzinfo=UTC)
    await save_new(store, ask("hello", timestamp=said))
    assert ann.history.list("c")[0].occurred_at == said
