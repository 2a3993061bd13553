import asyncio
import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from tests.core.context.chats import chat
from turnkeep import DataError, ValidationError
from turnkeep._backend import WORKING_SOURCE
from turnkeep.context import estimate_tokens, tool_cache


class Task(BaseModel):
    goal: str = ""
    constraints: list[str] = []
    done: list[int] = []
    due: date | None = Field(None, alias="dueDate", description="When it is needed")
    extra: Any = None


@dataclass
class Point:
    x: int
    y: int


@pytest.fixture
def session(ann):
    return ann.session("s")


def counting(session, value, annotation=None, **options):
    calls = []

    def tool(query="", limit=10, **more):
        calls.append(query)
        return value

    if annotation:
        tool.__annotations__["return"] = annotation
    return session.tools.cached(**options)(tool), calls


def test_a_scratchpad_keeps_its_fields_and_each_role_has_its_own(place, session):
    pad = session.scratchpad(Task)
    assert pad.get() == Task()
    pad.update(goal="Plan\0\n🎉")
    asyncio.run(pad.aupdate(due="2027-03-01"))
    session.scratchpad(Task, role="critic").update(done=[1])
    with place.connect() as other:
        again = other.user(session.user.id).session("s")
        assert again.scratchpad(Task).get() == Task(goal="Plan\0\n🎉", dueDate=date(2027, 3, 1))
        assert again.scratchpad(Task, "critic").render() == "Scratchpad (critic):\ndone: [1]"
    pad.clear()
    assert pad.get() == Task()


def test_a_bad_update_changes_nothing(session):
    pad = session.scratchpad(Task)
    pad.update(goal="Plan")
    for fields, cause in [
        ({"done": ["secret"]}, "done.0"),
        ({"gaol": "secret"}, "no field 'gaol'"),
        ({"goal": "secret" * 10_000}, "limit"),
        ({"extra": object()}, "JSON"),
        ({"extra": (1, 2)}, "'extra'"),
    ]:
        with pytest.raises(ValidationError, match=cause) as error:
            pad.update(**fields)
        assert "secret" not in str(error.value)
    assert pad.get() == Task(goal="Plan")


def test_required_fields_and_a_changed_model(session):
    class Strict(BaseModel):
        goal: int

    with pytest.raises(ValidationError, match="goal"):
        session.scratchpad(Strict).get()
    assert session.scratchpad(Strict).update(goal=3).goal == 3
    with pytest.raises(DataError, match="Task"):
        session.scratchpad(Task).get()


def test_concurrent_updates_are_not_lost(place, ann):
    def work(first):
        with place.connect() as keep:
            pad = keep.user(ann.id).session("s").scratchpad(Task)
            for n in range(first, first + 4):
                pad.update(lambda task, n=n: {"done": [*task.done, n]})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [0, 4, 8]))
    assert sorted(ann.session("s").scratchpad(Task).get().done) == list(range(12))


def test_the_scratchpad_tool_has_the_fields_and_answers_a_refusal(session):
    pad = session.scratchpad(Task)
    tool = pad.tool()
    schema = TypeAdapter(tool).json_schema()["properties"]
    assert list(schema) == list(Task.model_fields)
    assert schema["due"]["description"] == "When it is needed"
    tool(goal="Plan")
    tool(goal=None, due="2027-03-01")
    assert tool(done="all").startswith("Error")
    assert tool(goal=None).startswith("Error")
    assert pad.get() == Task(goal="Plan", dueDate=date(2027, 3, 1))


def test_results_are_keyed_by_arguments_in_any_order(session):
    tool, calls = counting(session, "found")
    tool("a", where={"x": 1, "y": {2, 3}}, page=1)
    tool(page=1, where={"y": {3, 2}, "x": 1}, limit=10, query="a")
    assert len(calls) == 1
    for query in (1, True, 1.0, "1", [1], (1,), Point(1, 2), Point(2, 1)):
        tool(query)
    assert (session.tools.hits, session.tools.misses) == (1, 9)


def test_results_keep_their_types(session):
    for n, (value, annotation) in enumerate(
        [
            *((falsy, None) for falsy in (None, False, 0, "", [], {})),
            ("\0\ud800", None),
            ((1, "a"), tuple[int, str]),
            ({1: {2}}, dict[int, set[int]]),
            ([Task(dueDate=date(2027, 3, 1))], list[Task]),
            (Point(1, 2), Point),
            (datetime(2027, 3, 1, tzinfo=UTC), datetime),
        ]
    ):
        tool, calls = counting(session, value, annotation, name=f"tool{n}")
        tool()
        assert (tool(), type(tool()), len(calls)) == (value, type(value), 1)


def test_a_result_that_would_change_is_not_cached(session, caplog):
    for value, annotation in [
        ((1, 2), None),
        ({1: "a"}, None),
        ({"at": date(2027, 3, 1)}, dict),
        (float("nan"), float),
        (datetime(2027, 3, 1, tzinfo=ZoneInfo("Europe/Oslo")), datetime),
        (object(), None),
        (numbers := iter([1, 2]), Any),
    ]:
        tool, _ = counting(session, value, annotation)
        assert tool() is value
        assert tool() is value
    assert list(numbers) == [1, 2]
    assert "not cached" in caplog.text


def test_an_async_tool_keeps_its_signature_and_a_failure_is_not_cached(session):
    outcomes = [OSError("down"), "first", "second"]

    async def fetch(context: object, url: str, *, retries: int = 2) -> str:
        """Fetch a page."""
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    tool = session.tools.cached(ttl=60, ignore=["context"])(fetch)
    assert inspect.iscoroutinefunction(tool)
    assert inspect.signature(tool) == inspect.signature(fetch)
    assert (tool.__name__, tool.__doc__) == ("fetch", "Fetch a page.")
    with pytest.raises(OSError, match="down"):
        asyncio.run(tool(object(), "a"))
    assert [asyncio.run(tool(object(), "a")) for _ in range(2)] == ["first", "first"]


def test_an_object_with_an_async_call_is_cached(session):
    class Double:
        async def __call__(self, number: int) -> int:
            return 2 * number

    tool = session.tools.cached(name="double")(Double())
    assert [asyncio.run(tool(4)) for _ in range(2)] == [8, 8]
    assert session.tools.hits == 1


def test_invalidation(session):
    tools = session.tools
    for name, n in [("a", 1), ("a", 2), ("a", 3), ("ab", 1)]:
        tools.put(name, {"n": n}, n)
    assert tools.invalidate("a", {"n": 1}) == 1
    assert (tools.get("a", {"n": 1}, default="gone"), tools.get("a", {"n": 2})) == ("gone", 2)
    assert (tools.invalidate("a"), tools.invalidate(), tools.invalidate()) == (2, 1, 0)


def test_entries_expire_and_do_not_pile_up(session, monkeypatch):
    def records():
        with session.user.thread("s", source=WORKING_SOURCE).read() as view:
            return len(view.records())

    session.tools.put("kept", {}, 1, ttl=60)
    for n in range(20):
        session.tools.put("brief", {"n": n}, n, ttl=0.001)
        time.sleep(0.002)
    assert (session.tools.get("brief", {"n": 19}), session.tools.get("kept", {})) == (None, 1)
    assert records() <= 18
    monkeypatch.setattr(tool_cache, "MAX_ENTRIES", 10)
    for n in range(20):
        session.tools.put("lasting", {"n": n}, n)
    assert session.tools.get("lasting", {"n": 19}) == 19
    assert records() <= 34


@pytest.mark.parametrize("ending", ["delete", "sweep", "erase"])
def test_working_memory_is_private_and_goes_with_the_session(keep, ann, session, ending):
    def is_empty(session):
        return (session.scratchpad(Task).get(), session.tools.get("f", {})) == (Task(), None)

    ann.history.append("s", chat(1), extract=False)
    session.scratchpad(Task).update(goal="Plan")
    session.tools.put("f", {}, 1)
    assert not is_empty(session)
    assert is_empty(ann.session("s2"))
    assert is_empty(keep.user("bob").session("s"))
    assert ann.state.list() == []
    if ending == "delete":
        ann.history.delete("s")
    elif ending == "sweep":
        time.sleep(0.02)
        keep.sweep(idle=0.01)
    else:
        ann.erase()
    assert is_empty(session)


def test_a_handoff_holds_its_sections_within_any_budget(ann, session):
    assert session.handoff() == ""
    ann.history.append("s", chat(20), extract=False)
    assert session.handoff().startswith("Goal: Question 0")
    session.scratchpad(Task).update(goal="Plan", constraints=["No flights"], done=list(range(300)))
    session.scratchpad(Task, "critic").update(extra="Too dear")
    brief = session.handoff()
    assert brief.startswith("Goal: Plan\nConstraints:\n- No flights\nScratchpad (critic):")
    assert "done: [0,1," in brief
    assert brief.endswith(f"assistant: {chat(20)[-1]['content']}")
    assert "done" not in session.handoff(role="critic")
    for tokens in range(20, 400, 23):
        assert estimate_tokens(session.handoff(tokens=tokens)) <= tokens
    with pytest.raises(ValidationError, match="goal and constraints"):
        session.handoff(constraints=["Never overspend. " * 50], tokens=50)


def test_a_long_goal_in_a_scratchpad_is_cut_to_fit_a_handoff(session):
    session.scratchpad(Task).update(goal="Go far. " * 1000, constraints=["No flights"])
    brief = session.handoff(tokens=100)
    assert brief.startswith("Goal: Go far.")
    assert brief.endswith("Constraints:\n- No flights")
    assert estimate_tokens(brief) <= 100


def test_a_scratchpad_keeps_any_characters(session):
    session.scratchpad(Task).update(goal="a\0\ud800b")
    assert session.scratchpad(Task).get().goal == "a\0\ud800b"


def test_invalidation_needs_only_the_arguments_that_the_caller_gave(session):
    @session.tools.cached()
    def search(query, limit=5, **filters):
        return query

    search("a"), search("a", 9), search("b", year=1), search("b", year=2)
    assert session.tools.invalidate("search", {"query": "a"}) == 2
    assert session.tools.invalidate("search", {"query": "b", "year": 1}) == 1
    assert session.tools.get("search", {"year": 2, "limit": 5, "query": "b"}) == "b"
