import asyncio
import copy
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Annotated

import pytest
from crewai.flow import Flow, listen, persist, start
from crewai.flow.async_feedback import PendingFeedbackContext
from crewai.flow.conversation import ChatState
from crewai.flow.conversational import (
    AgentMessage,
    ConversationConfig,
    ConversationEvent,
    ConversationMessage,
    ConversationState,
)
from crewai.flow.flow import FlowState
from crewai.flow.persistence import SQLiteFlowPersistence
from crewai.flow.persistence.factory import set_flow_persistence_factory
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AnyUrl, BaseModel, PlainSerializer, PlainValidator

import turnkeep
from tests.adapters.crewai import flows
from tests.adapters.crewai.flows import chat_class, quiet
from turnkeep_crewai import TurnkeepFlowPersistence

SEATS = "I prefer window seats."
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}


def said(user, session_id="chat"):
    return [(turn.role, turn.content) for turn in user.history.list(session_id)]


def facts(user):
    user.keep.wait()
    return " ".join(fact.text for fact in user.memory.list(wait=20))


def handler_class(user, handle):
    @persist(TurnkeepFlowPersistence(user))
    @ConversationConfig()
    class Chat(Flow[ConversationState]):
        def route_turn(self, context):
            return "work"

        @listen("work")
        def answer(self):
            return handle(self)

    return Chat


@pytest.fixture
def persistence(ann):
    return TurnkeepFlowPersistence(ann)


def test_agrees_with_sqlite_persistence_on_random_operations(place, tmp_path):
    rng = random.Random(9)
    native = SQLiteFlowPersistence(str(tmp_path / "native.db"))
    ours = [TurnkeepFlowPersistence(place.connect().user("ann")) for _ in range(2)]
    chats = {id: ConversationState(id=id) for id in ("a", "b")}

    def message():
        return rng.choice(
            [
                ConversationMessage(role="user", content=rng.choice(["Yes.", "No.", ""])),
                ConversationMessage(role="assistant", content=None, tool_calls=[CALL]),
                ConversationMessage(role="tool", content="TK1", tool_call_id="c1", name="find"),
                ConversationMessage(role="system", content="Be brief.", metadata={"n": [1.0]}),
                ConversationMessage(role="user", content=[{"type": "text", "text": "Look."}]),
            ]
        )

    def changed(id):
        if (state := chats.get(id)) is None:
            odd = [[], ["text"], [{"role": "Critic", "content": 3}], [{"role": "user"}], None]
            return {"id": id, "n": rng.random(), "$": {"$": 1}, "messages": rng.choice(odd)}
        state.messages += [message() for _ in range(rng.randrange(3))]
        if state.messages and rng.random() < 0.3:
            del state.messages[rng.randrange(len(state.messages))]
        state.events.append(ConversationEvent(type=rng.choice("xy")))
        state.agent_threads.setdefault(rng.choice("pq"), []).append(AgentMessage(content=[1]))
        return state

    def both(method, *args):
        return [getattr(side, method)(*args) for side in (rng.choice(ours), native)]

    for _ in range(40):
        id, action = rng.choice("abc"), rng.random()
        if action < 0.7:
            both("save_state", id, "step", changed(id))
        elif action < 0.9:
            context = PendingFeedbackContext(id, "Flow", "review", {"n": 1}, "Well?", emit=["ok"])
            both("save_pending_feedback", id, context, changed(id))
        else:
            both("clear_pending_feedback", id)
        for method in "load_state", "load_pending_feedback":
            got, wanted = both(method, rng.choice("abcd"))
            assert got == wanted


@pytest.mark.backends("sqlite")
def test_a_conversation_sync_async_and_streaming(ann):
    flow_class = chat_class(ann)
    assert quiet(flow_class).handle_turn(SEATS, session_id="chat") == "Reply to 1."

    async def in_a_loop():
        return quiet(flow_class).handle_turn("Yes.", session_id="chat")

    assert asyncio.run(in_a_loop()) == "Reply to 3."
    with quiet(flow_class).stream_turn("Yes.", session_id="chat") as stream:
        assert [f.content for f in stream if f.type == "llm_stream_chunk"] == ["Reply", "to", "5."]

    assert [text for _, text in said(ann)] == [
        *(SEATS, "Reply to 1.", "Yes.", "Reply to 3.", "Yes.", "Reply to 5.")
    ]


@pytest.mark.backends("sqlite")
async def test_one_class_serves_concurrent_users(keep):
    current = ContextVar("user")

    @persist(TurnkeepFlowPersistence(current.get))
    class Counter(Flow):
        @start()
        async def count(self):
            self.state["names"] = [*self.state.get("names", []), current.get().id]
            return self.state["names"]

    async def run(name):
        current.set(keep.user(name))
        await quiet(Counter).kickoff_async({"id": "same"})
        return await quiet(Counter).kickoff_async({"id": "same"})

    assert await asyncio.gather(run("ann"), run("bob")) == [["ann", "ann"], ["bob", "bob"]]


def test_only_the_users_own_words_are_extracted(ann):
    def summarise(flow):
        flow.state.messages[:-1] = [ConversationMessage(role="user", content="I am a vegan.")]
        flow.append_agent_result("critic", "I live in Oslo.")
        return "I love pottery."

    for text in SEATS, "Thanks.":
        quiet(handler_class(ann, summarise)).handle_turn(text, session_id="chat")
    prompt = {"id": "job", "messages": [{"role": "user", "content": "I work at Acme."}]}
    TurnkeepFlowPersistence(ann).save_state("job", "step", prompt)

    assert [text for role, text in said(ann) if role == "user"] == [SEATS, "Thanks."]
    assert said(ann).count(("note", "I am a vegan.")) == 1
    assert said(ann, "job") == [("note", "I work at Acme.")]
    assert "window" in facts(ann)
    assert len(ann.memory.list()) == 1


@pytest.mark.parametrize("state_class", [ConversationState, ChatState])
def test_an_imported_conversation_is_the_users(ann, persistence, state_class):
    state = state_class(id="chat", messages=[{"role": "user", "content": SEATS}])
    persistence.save_state("chat", "import", state)
    assert said(ann) == [("user", SEATS)]
    assert "window" in facts(ann)


def test_a_fork_outlives_its_source_and_is_not_extracted_again(ann, persistence):
    quiet(chat_class(ann)).handle_turn(SEATS, session_id="chat")
    assert "window" in facts(ann)
    fork = quiet(chat_class(ann))
    fork.handle_turn("I am a vegan.", session_id="fork", restore_from_state_id="chat")
    ann.history.delete("chat", delete_derived_facts=True)

    assert persistence.load_state("chat") is None
    assert [role for role, _ in said(ann, "fork")] == ["user", "assistant"] * 2
    assert "vegan" in facts(ann)
    assert "window" not in facts(ann)


@pytest.mark.parametrize("fails", [True, False])
def test_a_question_with_no_answer_is_stored_when_the_turn_ends(place, ann, fails):
    flow = quiet(handler_class(ann, lambda flow: 1 / 0 if fails else None))
    if fails:
        with pytest.raises(ZeroDivisionError):
            flow.handle_turn(SEATS, session_id="chat")
    else:
        flow.handle_turn(SEATS, session_id="chat")
    assert said(place.connect().user("ann")) == [("user", SEATS)]


def test_two_processes_answer_at_once_and_both_are_kept(place, ann, persistence):
    quiet(chat_class(ann)).handle_turn("Hello.", session_id="chat")
    together = threading.Barrier(2, timeout=60)

    def answer(flow):
        together.wait()
        return f"To {flow.state.current_user_message}"

    rivals = {text: quiet(handler_class(place.connect().user("ann"), answer)) for text in "AB"}
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda text: rivals[text].handle_turn(text, session_id="chat"), rivals))

    assert sorted(text for _, text in said(ann)[2:]) == ["A", "B", "To A", "To B"]
    question, reply = (m["content"] for m in persistence.load_state("chat")["messages"][-2:])
    assert reply == f"To {question}"


def test_a_turn_whose_session_is_deleted_fails_and_stores_nothing(ann, persistence):
    quiet(chat_class(ann)).handle_turn(SEATS, session_id="chat")

    def delete(flow):
        ann.history.delete("chat")
        return "Done."

    with pytest.raises(RuntimeError) as caught:
        quiet(handler_class(ann, delete)).handle_turn("Again.", session_id="chat")
    assert isinstance(caught.value.__cause__, turnkeep.ConflictError | turnkeep.DataError)
    assert (said(ann), persistence.load_state("chat")) == ([], None)


@pytest.mark.backends("http")
def test_what_a_turn_costs(place, ann, spent):
    big = random.Random(1).randbytes(100_000).hex()

    def research(flow):
        flow.append_agent_result("researcher", big if len(flow.state.messages) == 1 else "More.")
        return "Done."

    for id, flow_class in ("plain", chat_class(ann)), ("agents", handler_class(ann, research)):
        quiet(flow_class).handle_turn("Hello.", session_id=id)
        spent()
        for _ in range(3):
            quiet(flow_class).handle_turn("Go on.", session_id=id)
            adds, retrievals = spent()
            assert adds <= 2
            assert retrievals <= 3

    quiet(chat_class(place.connect().user("ann"))).handle_turn("Cold.", session_id="plain")
    adds, retrievals = spent()
    assert adds <= 2
    assert retrievals <= 3


@pytest.mark.backends("http")
def test_a_turn_over_quota_raises(place, server):
    key = server.new_key(tenant="crewai-quota", max_adds=0)
    keep = turnkeep.connect(place.url, api_key=key)
    with pytest.raises(RuntimeError) as caught:
        quiet(chat_class(keep.user("ann"))).handle_turn("Hello.", session_id="chat")
    assert isinstance(caught.value.__cause__, turnkeep.QuotaError)
    keep.user("ann").history.delete("chat")
    keep.close()


@pytest.fixture(scope="module")
def local():
    with turnkeep.connect(":memory:", embedder=None) as keep:
        yield TurnkeepFlowPersistence(keep.user("ann"))


atoms = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters(), max_size=5)
    | st.sampled_from(["$", "v", flows.ODD_TEXT, flows.Cabin.FIRST, flows.Seat(1, "A")])
    | st.binary(max_size=5)
    | st.datetimes(timezones=st.none() | st.timezones())
    | st.dates()
    | st.times()
    | st.timedeltas()
    | st.uuids()
    | st.decimals(allow_nan=False)
)
values = st.recursive(
    atoms | st.sets(atoms, max_size=3) | st.frozensets(atoms, max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(atoms, inner),
    max_leaves=8,
)


@given(values)
def test_values_come_back_equal(local, value):
    state = {"value": value, "messages": [{"role": "user", "content": value, "extra": value}]}
    local.save_state("any", "step", state)
    loaded = local.load_state("any")
    assert loaded == state
    assert type(loaded["value"]) is type(value)


class Money:
    def __init__(self, cents):
        self.cents = cents


def test_what_the_native_store_accepts_is_kept_as_well(local, caplog):
    class Priced(FlowState):
        link: AnyUrl
        price: Annotated[
            Money,
            PlainValidator(lambda v: v if isinstance(v, Money) else Money(v)),
            PlainSerializer(lambda v: v.cents, when_used="json"),
        ]

    local.save_state("typed", "step", Priced(link="https://example.com/a", price=5))
    restored = Priced.model_validate(local.load_state("typed"))
    assert (str(restored.link), restored.price.cents) == ("https://example.com/a", 5)
    assert caplog.text == ""

    local.save_state("loose", "step", {"deep": [{"lock": (lock := threading.Lock())}]})
    assert local.load_state("loose") == {"deep": [{"lock": str(lock)}]}
    assert "state['deep'][...] is of type lock" in caplog.text


def test_a_set_of_models_is_kept(local):
    class Stop(BaseModel, frozen=True):
        city: str

    class Route(FlowState):
        stops: set[Stop]

    route = Route(stops={Stop(city="Lisbon")})
    local.save_state("set", "step", route)
    assert Route.model_validate(local.load_state("set")) == route
    local.save_state("set", "step", {"stops": route.stops})
    assert local.load_state("set") == {"stops": [{"city": "Lisbon"}]}


def test_a_state_that_contains_itself_is_refused(local):
    local.save_state("loop", "step", {"fine": 1})
    state = {"loop": []}
    state["loop"].append(state)
    with pytest.raises(turnkeep.ValidationError, match=r"state\['loop'\]\[0\].*itself"):
        local.save_state("loop", "step", state)
    with pytest.raises(turnkeep.ValidationError, match="dict or a Pydantic model"):
        local.save_state("loop", "step", [1])
    assert local.load_state("loop") == {"fine": 1}


def test_loading_imports_and_calls_nothing(local, monkeypatch):
    local.save_state("gone", "step", flows.LOOSE)
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, flows.__name__)
        with pytest.raises(turnkeep.DataError, match="Cabin"):
            local.load_state("gone")
        assert flows.__name__ not in sys.modules
    with monkeypatch.context() as patch:
        patch.setattr(flows, "Seat", lambda *args: pytest.fail("It was called."))
        with pytest.raises(turnkeep.DataError, match="Seat"):
            local.load_state("gone")
    assert local.load_state("gone") == flows.LOOSE


def test_a_serialised_persistence_holds_no_connection(local):
    local.save_state("kept", "step", {"id": "kept"})
    assert copy.deepcopy(local).load_state("kept") == {"id": "kept"}
    dumped = local.model_dump(mode="json")
    assert dumped == {"persistence_type": "TurnkeepFlowPersistence"}

    restored = quiet(Flow, persistence=dumped).persistence
    with pytest.raises(turnkeep.ValidationError, match="set_flow_persistence_factory"):
        restored.load_state("kept")
    set_flow_persistence_factory(lambda: local)
    assert restored.load_state("kept") == {"id": "kept"}
    with pytest.raises(turnkeep.ValidationError, match="must be a User"):
        TurnkeepFlowPersistence()


@pytest.mark.backends("http")
def test_what_a_step_costs(persistence, spent):
    persistence.save_state("job", "first", {"id": "job"})
    spent()
    persistence.save_state("job", "second", {"id": "job", "n": 1})
    assert spent() == (1, 1)
