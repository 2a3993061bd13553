"""`TurnkeepSessionService`, and what it has in common with ADK's own services."""

import asyncio
import base64
import random
from datetime import date

import pytest
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.events.event_actions import EventCompaction
from google.adk.platform import time as clock
from google.adk.sessions import BufferedSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types
from google.genai.types import Part

import turnkeep
from tests.adapters.adk.runs import IDS, call, content, said, transcript
from turnkeep.kit.testing.contract import AWKWARD
from turnkeep_adk import TurnkeepSessionService

sqlite_only = pytest.mark.backends("sqlite")


def result(response, **fields):
    return Part(function_response=types.FunctionResponse(name="f", response=response, **fields))


def samples():
    image = types.Blob(mime_type="image/png", data=bytes(range(256)))
    summary = EventCompaction(
        start_timestamp=1, end_timestamp=2, compacted_content=content("So far.", "model")
    )
    return [
        said([AWKWARD, "", Part(inline_data=image), "Second."]),
        said(
            [Part(text="Hm.", thought=True, thought_signature=b"\xff\x00"), call("f", a=[1, None])],
            "assistant",
            long_running_tool_ids={"b", "a"},
            usage_metadata=types.GenerateContentResponseUsageMetadata(total_token_count=7),
            finish_reason="STOP",
        ),
        said([call("f"), Part(function_call=types.FunctionCall(name="g"))], "assistant"),
        said([result({"result": "1"}), result({"result": 1}), result({"result": None})]),
        said([result({}), result(None), result({"a": {"b": None}, "result": 0.1 + 0.2}, id="7")]),
        said(Part.from_executable_code(code="1", language="PYTHON"), "assistant", branch="a.b"),
        said(Part.from_uri(file_uri="gs://a/b.pdf", mime_type="application/pdf")),
        Event(author="user", input_transcription=types.Transcription(text="Hello.", finished=True)),
        Event(author="user", actions=EventActions(compaction=summary)),
        Event(author="node", output={"big": 2**70}, node_path="flow/node@1", route="left"),
        Event(author="assistant", error_code="DOWN", custom_metadata={"trace": None}),
        Event(author="assistant", content=types.Content(role="model", parts=[])),
    ]


@pytest.fixture
def service(keep):
    return TurnkeepSessionService(keep)


@pytest.fixture
def elsewhere(place):
    return TurnkeepSessionService(place.connect(embedder=None))


async def test_events_come_back_equal_and_history_has_their_words(service, elsewhere, ann):
    session, events = await service.create_session(**IDS), samples()
    await service.append_events(session, events)
    await service.flush()

    assert (await elsewhere.get_session(**IDS)).events == events == session.events
    assert transcript(ann) == [
        ("user", f"{AWKWARD}\nSecond."),
        ("assistant", 'f({"a":[1,null]})'),
        ("assistant", "f({})\ng()"),
        ("tool", "1\n1"),
        ("tool", '{}\n{"a":{"b":null},"result":0.30000000000000004}'),
        ("assistant", ""),
        ("user", ""),
        ("user", "Hello."),
        ("summary", "So far."),
    ]
    turns = ann.history.list("chat")
    assert "Second." not in str([turn.payload for turn in turns])
    assert base64.b64decode(turns[0].attachments[0].data) == bytes(range(256))
    assert turns[6].attachments[0].url == "gs://a/b.pdf"
    assert turns[1].tool_calls == (
        turnkeep.ToolCall(id=None, name="f", arguments={"a": [1, None]}),
    )
    assert [result.output for result in turns[3].tool_results] == ["1", 1, None]


@sqlite_only
async def test_changing_what_was_returned_or_appended_changes_nothing_stored(service):
    session, events = await service.create_session(**IDS, state={"a": [1]}), samples()
    await service.append_events(session, events)
    expected = (await service.get_session(**IDS)).model_dump()
    for changed in session, await service.get_session(**IDS):
        changed.state["a"].append(2)
        changed.events[0].content.parts[0].text = "Other."
        changed.events[0].actions.state_delta["b"] = 1
        changed.events[1].content.parts[1].function_call.args["a"].clear()
        changed.events[1].long_running_tool_ids.clear()
    assert (await service.get_session(**IDS)).model_dump() == expected


@pytest.mark.backends("sqlite", "postgres", "http", "packed")
async def test_each_scope_of_state_reaches_whom_it_should_until_erasure(service, elsewhere, ann):
    state = {"own": date(2026, 1, 2), "user:a": 1, "app:a": 2, "temp:a": 3}
    session = await service.create_session(**IDS, state=state)
    await service.append_event(session, Event(state={"user:b": None, "temp:b": print}))
    assert session.state.pop("temp:b") is print

    async def state_of(**ids):
        return (await elsewhere.create_session(**IDS | ids)).state

    shared = {"app:a": 2, "user:a": 1, "user:b": None}
    assert (await elsewhere.get_session(**IDS)).state == session.state
    assert session.state == shared | {"own": "2026-01-02"}
    assert await state_of(session_id="other") == shared
    assert await state_of(user_id="bob") == {"app:a": 2}
    assert await state_of(app_name="shop") == {}
    assert len((await elsewhere.list_sessions(app_name="travel")).sessions) == 3

    ann.erase()
    assert await elsewhere.get_user_state(app_name="travel", user_id="ann") == {}
    [left] = (await elsewhere.list_sessions(app_name="travel")).sessions
    assert (left.user_id, left.state) == ("bob", {"app:a": 2})
    assert [item.key for item in ann.keep.state.list(source="adk")] == ["bob"]


@sqlite_only
async def test_one_id_in_two_apps_is_two_sessions(service, caplog):
    for app in "travel", "shop":
        await service.append_event(
            await service.create_session(**IDS | {"app_name": app}), said(app)
        )
        assert ("share its title" in caplog.text) == (app == "shop")
    await service.delete_session(**IDS)

    assert await service.get_session(**IDS) is None
    [event] = (await service.get_session(**IDS | {"app_name": "shop"})).events
    assert event.content == content("shop")


@pytest.mark.backends("sqlite", "postgres", "http", "packed")
async def test_one_of_two_racing_writers_is_told_that_it_is_stale(service, elsewhere):
    await service.create_session(**IDS)
    sessions = {each: await each.get_session(**IDS) for each in (service, elsewhere)}

    async def exchange(service, text):
        await service.append_event(sessions[service], said(text))
        await service.append_event(sessions[service], said(text, "assistant"))
        return text

    outcomes = await asyncio.gather(
        exchange(service, "One."), exchange(elsewhere, "Two."), return_exceptions=True
    )
    [winner] = [outcome for outcome in outcomes if not isinstance(outcome, StaleSessionError)]
    # A message that was held had been accepted, so it is kept. Any other was refused at once.
    accepted = [*{"One.", "Two."} - {winner}] if service.keep.batch else []
    for each in service, elsewhere:
        events = (await each.get_session(**IDS)).events
        assert [event.content.parts[0].text for event in events] == [winner] * 2 + accepted


@sqlite_only
async def test_tasks_may_share_one_session_object(service):
    session = await service.create_session(**IDS)
    await asyncio.gather(*(service.append_event(session, Event(state={k: 1})) for k in "abcdef"))
    assert (await service.get_session(**IDS)).state == session.state == dict.fromkeys("abcdef", 1)


@sqlite_only
async def test_a_session_that_was_read_elsewhere_or_sent_as_json_can_go_on(service, elsewhere):
    await service.create_session(**IDS)
    session = await elsewhere.get_session(**IDS)
    await elsewhere.append_event(session, said("One."))
    await service.append_event(session, said("Two."))
    first, second = (Session.model_validate_json(session.model_dump_json()) for _ in range(2))
    await service.append_event(first, said("Three."))
    with pytest.raises(StaleSessionError):
        await service.append_event(second, said("Four."))


@sqlite_only
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"state": {"user:" + "k" * 2000: 1}}, "shared key"),
        ({"output": object()}, "serialise"),
        ({"timestamp": 1e18}, "timestamp"),
    ],
)
async def test_a_batch_with_a_bad_event_stores_nothing(service, bad, cause):
    session = await service.create_session(**IDS)
    with pytest.raises(turnkeep.ValidationError, match=cause):
        await service.append_events(session, [said("A.", state={"app:a": 1}), said("B.", **bad)])
    assert await service.get_session(**IDS) == session
    assert (session.events, session.state) == ([], {})


@sqlite_only
@pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL")
async def test_adks_buffer_can_wrap_it(service):
    async with BufferedSessionService(service) as buffered:
        session = await buffered.create_session(**IDS)
        for event in reversed(samples()):
            await buffered.append_event(session, event)
            if event.author == "user":
                await buffered.flush()
    assert (await service.get_session(**IDS)).events == session.events


@sqlite_only
@pytest.mark.parametrize("seed", range(2))
async def test_random_calls_give_what_adks_sqlite_service_gives(service, tmp_path, seed):
    async def play(service):
        rng, opened, results = random.Random(seed), [], []

        def state():
            keys = rng.sample(["a", "b", "user:a", "user:b", "app:a", "temp:a"], rng.randrange(3))
            return {key: rng.choice([None, 1, 1.5, True, "é", [1], {"x": None}]) for key in keys}

        async def step(now):
            user = {"app_name": rng.choice("xy"), "user_id": rng.choice(["ann", "bob"])}
            ids, roll = user | {"session_id": rng.choice(["1", " 1 ", "2"])}, rng.random()
            if roll < 0.15 or not opened:
                opened.append(await service.create_session(**ids, state=state()))
            elif roll < 0.2:
                return await service.delete_session(**ids)
            elif roll < 0.25:
                return await service.get_user_state(**user)
            elif roll < 0.35:
                user["user_id"] = rng.choice([user["user_id"], None])
                return (await service.list_sessions(**user)).model_dump()
            elif roll < 0.55:
                config = GetSessionConfig(
                    num_recent_events=rng.choice([None, None, 0, 2]),
                    after_timestamp=rng.choice([None, None, now - 20]),
                )
                if (session := await service.get_session(**ids, config=config)) is None:
                    return None
                opened.append(session)
            else:
                events = rng.sample(samples(), rng.randint(1, 3))
                for i, event in enumerate(events):
                    event.id, event.timestamp = f"{now}-{i}", now + i / 4
                    event.partial, event.actions.state_delta = rng.random() < 0.1, state()
                await service.append_events(session := rng.choice(opened[-3:]), events)
                return session.model_dump()
            return opened[-1].model_dump()

        for now in range(2_000_000_000, 2_000_000_150):
            clock.set_time_provider(lambda now=now: float(now))
            try:
                results.append(await step(now))
            except (AlreadyExistsError, SessionNotFoundError, StaleSessionError) as error:
                results.append(type(error))
        return results

    ours, theirs = await play(service), await play(SqliteSessionService(str(tmp_path / "adk.db")))
    clock.reset_time_provider()
    assert ours == theirs
    assert AlreadyExistsError in ours and StaleSessionError in ours
