"""`migrate`, to and from ADK's real SQLite and database services."""

import asyncio
import uuid

import pytest
from google.adk.events import Event
from google.adk.sessions import DatabaseSessionService, InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService

import turnkeep
from tests.adapters.adk.runs import FACT, IDS, agent, facts, runner, said, say, transcript
from tests.adapters.adk.test_control import LEEDS, rewind
from tests.adapters.adk.test_sessions import samples
from turnkeep_adk import TurnkeepMemoryService, TurnkeepSessionService, amigrate, migrate

pytestmark = pytest.mark.backends("sqlite")

KEY = tuple(IDS.values())


@pytest.fixture
async def adks(backend, tmp_path, request):
    """Two empty stores of ADK's, of another kind for each of our back ends."""
    if backend == "sqlite":
        services = [SqliteSessionService(str(tmp_path / name)) for name in "ab"]
    else:
        urls = [f"sqlite+aiosqlite:///{tmp_path / name}" for name in "ab"]
        if backend == "postgres":
            urls[0] = request.getfixturevalue("postgres_database")
        services = list(map(DatabaseSessionService, urls))
    yield services
    for service in services:
        await service.close()


@pytest.fixture
def postgres_database(postgres_url):
    import psycopg
    from sqlalchemy import make_url

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {(name := f'adk_{uuid.uuid4().hex}')}")
        url = make_url(postgres_url).set(drivername="postgresql+psycopg", database=name)
        yield url.render_as_string(hide_password=False)
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


async def fill(service):
    running = runner(None, agent(), plugins=[], sessions=service)
    await say(running, FACT, state_delta={"step": 1, "user:tier": "silver", "app:rate": 1})
    await rewind(running, await say(running, LEEDS))
    other = await service.create_session(**IDS | {"user_id": "bob"}, state={"from": "start"})
    await service.append_events(other, samples())
    await service.create_session(**IDS | {"session_id": "new"}, state={"user:tier": "gold"})
    gone = IDS | {"app_name": "shop"}
    await service.create_session(**gone, state={"user:size": 7, "app:open": True})
    await service.delete_session(**gone)


async def contents(service):
    found = {}
    for each in (await service.list_sessions(app_name="travel")).sessions:
        session = await service.get_session(
            **IDS | {"user_id": each.user_id, "session_id": each.id}
        )
        found[each.user_id, each.id] = session.state, session.events
    probe = await service.create_session(app_name="shop", user_id="ann")
    await service.delete_session(app_name="shop", user_id="ann", session_id=probe.id)
    return found, probe.state


@pytest.mark.backends("sqlite", "http", "postgres")
async def test_everything_moves_in_and_out_again(keep, ann, adks):
    (old, out), ours = adks, TurnkeepSessionService(keep)
    await fill(old)
    expected = await contents(old)
    for source, target in (old, ours), (old, ours), (ours, out), (ours, out):
        moved = await amigrate(source, target, progress=False)
        assert (moved.threads, moved.messages, moved.items) == (3, 17, 4)
        assert await contents(target) == expected
    assert (facts(ann), len(transcript(ann, current=True))) == ([FACT], 2)
    assert ann.memory.list()[0].occurred_at.timestamp() == pytest.approx(
        expected[0]["ann", "chat"][1][0].timestamp, abs=1e-3, rel=0
    )


def test_a_second_run_catches_up_and_keeps_what_is_newer(keep, tmp_path):
    old, new = SqliteSessionService(str(tmp_path / "adk.db")), TurnkeepSessionService(keep)

    async def add(service, event, **ids):
        await service.append_event(await service.get_session(**IDS | ids), event)

    asyncio.run(fill(old))
    migrate(old, new, progress=False)
    asyncio.run(add(old, said("Later.", state={"app:rate": 2}), user_id="bob"))
    asyncio.run(add(new, Event(state={"user:tier": "platinum"})))
    migrate(old, new, progress=False)
    state = asyncio.run(new.get_session(**IDS)).state
    assert (state["user:tier"], state["app:rate"]) == ("platinum", 2)
    assert transcript(keep.user("bob"))[-1] == ("user", "Later.")

    asyncio.run(add(old, said("Another way.")))
    with pytest.raises(turnkeep.DataError, match=r"1 could not.*\n.*'chat'.*differ at message 6"):
        migrate(old, new, progress=False)


async def test_named_sessions_move_from_any_service_and_replace_memorys_copy(keep, ann):
    old, new = InMemorySessionService(), TurnkeepSessionService(keep)
    await fill(old)
    await TurnkeepMemoryService(keep).add_session_to_memory(await old.get_session(**IDS))
    with pytest.raises(turnkeep.ValidationError, match="give threads="):
        await amigrate(old, new, progress=False)
    await amigrate(old, new, threads=[KEY], progress=False)

    assert (await new.get_session(**IDS)).state == (await old.get_session(**IDS)).state
    assert (len(transcript(ann)), facts(ann)) == (4, [FACT])


async def test_between_two_of_our_stores_what_was_forgotten_stays_so(keep, ann):
    await fill(old := TurnkeepSessionService(keep))
    ann.memory.forget(ann.memory.list()[0].id)
    ann.memory.add("I am vegan.")
    with turnkeep.connect(":memory:", embedder=None) as other:
        await amigrate(old, new := TurnkeepSessionService(other), progress=False)
        assert await contents(new) == await contents(old)
        assert facts(other.user("ann")) == ["I am vegan."]
