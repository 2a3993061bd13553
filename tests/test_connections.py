"""The same data through any connection: straight to a database, or through a server on it.

"The release" is the first one's own code. It stores threads as packs over HTTP.
"""

import time
import uuid
from contextlib import ExitStack

import pytest
from pydantic import BaseModel

import turnkeep
from examples import travel
from examples.travel_across import FRAMEWORKS
from tests.adapters.langgraph.graphs import chat, on, say
from tests.support.cli import run
from tests.support.release import ReleaseError
from tests.support.server import running_server, serving
from tests.test_format_1 import FIRST_FRAMEWORKS, KEY, SERVED, check_story, unpack
from turnkeep_backends.sql.turns import encode_turn
from turnkeep_langgraph import TurnkeepSaver

WAYS = ("direct", "served")
BOTH_DIRECTIONS = [("direct", "served"), ("served", "direct")]
EVERY_START = [*BOTH_DIRECTIONS, ("release", "direct"), ("release", "served")]
LARGE = "".join(uuid.uuid5(uuid.NAMESPACE_OID, str(n)).hex for n in range(5000))

on_sqlite = pytest.mark.backends("sqlite")
pytestmark = pytest.mark.backends("sqlite", "postgres")

CHAT = """
from examples.travel_across import FRAMEWORKS
result = FRAMEWORKS[framework](ann, "t", text, None)
"""
SAY = """
with keep.directory("x").claim("t", user_id="ann").write() as draft:
    result = [turn.content for turn in draft.log()]
    draft.put(text, draft.add("assistant", text))
"""
MAKE_KEY = """
from turnkeep.engine.keys import Keys, engine_of
result = Keys(engine_of(keep).tables.db).create()
"""


class Plan(BaseModel):
    city: str = ""


class Site:
    """One tenant of a served database."""

    def __init__(self, server, schema, release, keeps):
        self._release, self._keeps = release, keeps
        tenant = f"test_{uuid.uuid4().hex}"
        self._options = {
            "direct": {"url": server.database_url, "schema": schema, "tenant": tenant},
            "served": {"url": server.url, "api_key": server.new_key(tenant=tenant)},
        }

    def connect(self, way):
        keep = turnkeep.connect(**self._options[way], embedder=None, worker=False)
        return self._keeps.enter_context(keep)

    def run(self, way, code, **names):
        """Run code as a new process would, and return what it calls `result`."""
        if way == "release":
            return self._release.run(code, self._options["served"], **names)
        with self.connect(way) as keep:
            names |= {"turnkeep": turnkeep, "keep": keep, "ann": keep.user("ann")}
            exec(code, names)
        return names.get("result")


@pytest.fixture(scope="module")
def postgres_server(postgres_url):
    schema = f"test_{uuid.uuid4().hex}"
    with running_server(postgres_url, "--no-jobs", schema=schema) as server:
        yield server, schema


@pytest.fixture
def site(backend, request, release, tmp_path, monkeypatch):
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path))
    if backend == "sqlite":
        server, schema = request.getfixturevalue("server"), None
    else:
        server, schema = request.getfixturevalue("postgres_server")
    with ExitStack() as keeps:
        yield Site(server, schema, release, keeps)


@on_sqlite
@pytest.mark.parametrize(
    ("framework", "first", "second"),
    [
        (name, *ways)
        for name in FRAMEWORKS
        for ways in (EVERY_START if name in FIRST_FRAMEWORKS else BOTH_DIRECTIONS)
    ],
)
def test_every_adapter_continues_a_thread(site, framework, first, second):
    def ask(way, text):
        return site.run(way, CHAT, framework=framework, text=text)

    assert ask(first, travel.ASK_FOR_FLIGHT).startswith("I found TK")
    oslo = ask(second, "Find me a flight to Oslo.").removeprefix("I found ")
    [third] = set(WAYS) - {second}
    assert ask(third, travel.ASK_AGAIN) == f"It was {oslo}"

    direct, served = (site.connect(way).user("ann").history.list("t") for way in WAYS)
    assert direct == served
    said = [turn.content for turn in direct if turn.role == "user"]
    assert said == [travel.ASK_FOR_FLIGHT, "Find me a flight to Oslo.", travel.ASK_AGAIN]
    assert "$turnkeep" not in str([turn.payload for turn in direct])


@on_sqlite
@pytest.mark.parametrize("framework", FIRST_FRAMEWORKS)
def test_the_release_gets_an_error_from_rows_and_never_an_empty_chat(site, framework):
    site.run("served", CHAT, framework=framework, text=travel.ASK_FOR_FLIGHT)
    history = site.connect("direct").user("ann").history
    before = history.list("t")
    with pytest.raises(ReleaseError, match="stored as rows"):
        site.run("release", CHAT, framework=framework, text=travel.ASK_AGAIN)
    assert history.list("t") == before


@on_sqlite
@pytest.mark.parametrize(("way", "tenant"), [("direct", SERVED), ("served", "default")])
def test_old_data_opens_through_the_other_connection(tmp_path, way, tenant):
    with ExitStack() as stack:
        options = {"url": unpack("format-1.db", tmp_path), "tenant": tenant}
        if way == "served":
            server = stack.enter_context(running_server(options["url"]))
            options |= {"url": server.url, "api_key": server.new_key()}
        check_story(stack.enter_context(turnkeep.connect(**options)))


def test_the_release_takes_turns_with_new_connections_on_its_packs(site):
    ways = ["release", "direct", "release", "served", "release"]
    for count, way in enumerate(ways):
        assert site.run(way, SAY, text=f"m{count}") == [f"m{n}" for n in range(count)]


@pytest.mark.parametrize(("first", "second"), EVERY_START)
def test_a_thread_has_one_owner_and_one_deletion(site, first, second):
    site.run(first, SAY, text="old")
    directory = site.connect(second).directory("x")
    for call in (directory.find, directory.claim):
        with pytest.raises(turnkeep.OwnershipError):
            call("t", user_id="bob")
    assert [thread.user.id for thread in directory.all()] == ["ann"]

    assert len(directory.find("t").delete().ids) == 1
    assert site.run(first, "result = keep.directory('x').find('t')") is None
    assert directory.claim("t", user_id="bob").user.id == "bob"
    assert site.connect(second).user("ann").history.sessions() == []


@pytest.mark.parametrize(
    "code",
    [
        "keep.directory('x').find('t')",
        "keep.directory('x').claim('t', user_id='bob')",
        "ann.session('t').tools.get('weather', {})",
    ],
)
def test_the_release_can_neither_miss_nor_take_a_thread_in_rows(site, code):
    site.run("direct", SAY + "ann.session('t').tools.put('weather', {}, 'Sunny')", text="mine")
    with pytest.raises(ReleaseError, match="stored as rows"):
        site.run("release", code)
    assert site.run("served", SAY, text="still") == ["mine"]


def test_a_claim_loses_to_the_releases_that_came_after_it_had_looked(site, monkeypatch):
    keep = site.connect("direct")
    db = keep._backend.tables.db

    def write_after_the_release():
        monkeypatch.undo()
        site.run("release", SAY, text="first")
        return db.write()

    monkeypatch.setattr(db, "write", write_after_the_release)
    with pytest.raises(turnkeep.OwnershipError):
        keep.directory("x").claim("t", user_id="bob")
    assert site.run("direct", SAY, text="second") == ["first"]


@pytest.mark.parametrize("code", ["ann.erase()", "keep.sweep(idle=0)", "ann.history.delete('t')"])
def test_the_release_can_still_remove_a_thread_in_rows(site, code):
    site.run("served", SAY, text="mine")
    site.run("release", code)
    assert site.connect("direct").directory("x").find("t") is None


@pytest.mark.parametrize("way", WAYS)
def test_a_writer_who_found_no_thread_joins_the_packs_started_meanwhile(site, way):
    thread = site.connect(way).user("ann").thread("t", source="x")
    with thread.write() as draft:
        site.run("release", SAY, text="first")
        draft.add("assistant", "second")
    assert site.run("release", SAY, text="third") == ["first", "second"]


def test_packs_started_just_before_a_direct_commit_locks_are_joined(site, monkeypatch):
    def pack_after_the_release(*args, **kwargs):
        monkeypatch.undo()
        site.run("release", SAY, text="first")
        return encode_turn(*args, **kwargs)

    with site.connect("direct").user("ann").thread("t", source="x").write() as draft:
        draft.add("assistant", "second")
        monkeypatch.setattr("turnkeep_backends.sql.threads.encode_turn", pack_after_the_release)
    assert site.run("direct", SAY, text="third") == ["first", "second"]


@on_sqlite
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("late_write", [None, "turn", "record"])
def test_cached_packs_give_way_to_a_new_thread_in_rows(site, way, late_write):
    site.run("release", SAY, text="old")
    thread = site.connect(way).user("ann").thread("t", source="x")
    with thread.read() as view:
        assert len(view.log()) == 1
    site.run("direct", "keep.directory('x').find('t').delete()" + SAY, text="new")

    if late_write:
        with pytest.raises(turnkeep.ConflictError), thread.write(cached=True) as draft:
            draft.add("assistant", "late") if late_write == "turn" else draft.put("k", "late")
    with thread.read() as view:
        assert [turn.content for turn in view.log()] == ["new"]
    assert [turn.content for turn in thread.user.history.list("t")] == ["new"]


@on_sqlite
@pytest.mark.parametrize(("first", "second"), BOTH_DIRECTIONS)
def test_delete_thread_deletes(site, first, second):
    graph = chat(TurnkeepSaver(site.connect(first)))
    graph.invoke(say("hi"), on())
    TurnkeepSaver(site.connect(second)).delete_thread("t")
    assert graph.get_state(on()).values == {}


@pytest.mark.parametrize(("first", "second"), EVERY_START)
def test_working_memory(site, first, second):
    site.run(
        first,
        "from pydantic import create_model\n"
        "Plan = create_model('Plan', city=(str, ''), __module__='m')\n"
        "ann.session('t').scratchpad(Plan).update(city='Rome')\n"
        "ann.session('t').tools.put('weather', {}, 'Sunny')",
    )
    site.run(second, SAY, text="in rows")
    ann = site.connect(second).user("ann")
    assert ann.session("t").scratchpad(Plan).get() == Plan(city="Rome")
    ann.session("t").tools.put("weather", {}, "Rain")
    assert site.run(first, "result = ann.session('t').tools.get('weather', {})") == "Rain"

    ann.thread("t", source="x").delete()
    assert site.run(first, "result = ann.session('t').tools.get('weather', {}, default=0)") == 0


@pytest.mark.parametrize(("first", "second"), EVERY_START)
def test_items_keep_their_ttls_vectors_and_owners(site, first, second):
    site.run(
        first,
        """
ann.state.put(["gone"], "k", {}, ttl=0.001)
ann.state.put(["n"], "expiring", {"a": 1}, ttl=600)
ann.state.put(["n"], "near", {"a": 2}, vectors=[[1, 0]], text="A note")
ann.state.put(["n"], "large", {"a": large}, vectors=[[0, 1]])
keep.state.put(["team"], "hers", {"a": 3}, owner="ann")
keep.state.put(["team"], "everyones", {"a": 4})
""",
        large=LARGE,
    )
    time.sleep(0.002)
    keep = site.connect(second)
    state = keep.user("ann").state
    assert [item.value for item in state.list()] == [{"a": LARGE}, {"a": 2}, {"a": 1}]
    assert [item.key for item in state.list(filter={"a": LARGE})] == ["large"]
    assert (state.namespaces(), state.get(["gone"], "k")) == ([("n",)], None)
    assert [hit.item.key for hit in state.nearest([1, 0.1])] == ["near", "large"]
    assert state.search("note")[0].item.text == "A note"

    before = state.get(["n"], "expiring")
    assert (before.expires_at - before.updated_at).total_seconds() == 600
    state.touch(["n"], ["expiring"])
    code = "result = ann.state.get(['n'], 'expiring').expires_at.timestamp()"
    assert site.run(first, code) > before.expires_at.timestamp()
    assert keep.sweep(tenant=keep.user("ann").tenant).items == 1

    state.put(["n"], "large", {"a": 5}, vectors=[[0, 1]])
    code = "result = [hit.item.value for hit in ann.state.nearest([0, 1])]"
    assert site.run(first, code) == [{"a": 5}, {"a": 2}]
    assert site.connect("direct").user("ann").state.list(["parts"], source="turnkeep:client") == []

    assert [item.value for item in keep.state.list()] == [{"a": 4}, {"a": 3}]
    keep.user("ann").erase()
    assert site.run(first, "result = [item.key for item in keep.state.list()]") == ["everyones"]


def test_the_release_finds_a_rows_vectors_and_renews_its_ttl(site):
    state = site.connect("served").user("ann").state
    values = {"plain": {"a": 1}, "reserved": {"$turnkeep": 1}}
    for key, value in values.items():
        before = state.put(["n"], key, value, vectors=[[1, 0]], ttl=600).expires_at
    code = """
result = {hit.item.key: hit.item.value for hit in ann.state.nearest([1, 0])}
ann.state.touch(["n"], ["reserved"])
"""
    assert site.run("release", code) == values
    assert [item.expires_at > before for item in state.list()] == [True, False]


@on_sqlite
def test_a_thread_that_the_release_left_in_both_forms(release, tmp_path):
    direct = {"url": str(tmp_path / "a.db"), "worker": False}
    release.run(SAY, direct, text="in rows")
    key = release.run(MAKE_KEY, direct)
    with serving(direct["url"], "--no-jobs", env=release.env) as (url, _):
        assert release.run(SAY, {"url": url, "api_key": key}, text="in packs") == []
    with (
        running_server(direct["url"], "--no-jobs") as server,
        turnkeep.connect(server.url, api_key=key, embedder=None) as client,
    ):
        for keep, text in ((server.keep, "in rows"), (client, "in packs")):
            with keep.directory("x").find("t").read() as view:
                assert [turn.content for turn in view.log()] == [text]
        assert len(client.directory("x").find("t").delete().ids) == 2
        assert server.keep.directory("x").find("t") is None


@pytest.mark.parametrize(("first", "second"), EVERY_START)
def test_a_replayed_turn_is_not_stored_again(site, first, second):
    turns = [
        {"role": "tool", "content": "keyed", "idempotency_key": "k"},
        {"role": "tool", "content": LARGE, "seq": 1},
    ]
    code = "result = [(t.content, t.created) for t in ann.history.append('s', turns)]"
    site.run(first, code, turns=turns)
    assert site.run(second, code, turns=turns) == [("keyed", False), (LARGE, False)]


@on_sqlite
def test_an_export_of_packs_imports(site, server, place, tmp_path):
    site.run("release", SAY + "ann.state.put(['n'], 'k', {}, vectors=[[1, 0]])", text="exported")
    tenant, file = site.connect("direct").user("ann").tenant, tmp_path / "export.jsonl"
    exported = run(
        None, "export", "--url", server.database_url, "--tenant", tenant, "--output", file
    )
    assert exported.code == run(place, "import", file).code == 0
    keep = place.connect(tenant=tenant, embedder=None)
    with keep.directory("x").find("t").read() as view:
        assert [turn.content for turn in view.log()] == ["exported"]
    assert [hit.item.value for hit in keep.user("ann").state.nearest([1, 0])] == [{}]


@on_sqlite
def test_a_servers_encryption_covers_what_clients_commit(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNKEEP_ENCRYPTION_KEY", KEY)
    with running_server(tmp_path / "a.db", "--no-jobs") as server:
        options = {"url": server.url, "api_key": server.new_key(), "embedder": None}
        with pytest.raises(turnkeep.UnsupportedError, match="encryption_key"):
            turnkeep.connect(**options, encryption_key=KEY)
        with turnkeep.connect(**options) as keep, keep.directory("x").claim("t").write() as draft:
            draft.put("k", [draft.add("user", "swordfish", "swordfish"), "swordfish"])
        with server.keep.directory("x").find("t").read() as view:
            assert view.log()[0].content == view.get("k")[1] == "swordfish"
        assert not any(b"swordfish" in file.read_bytes() for file in tmp_path.iterdir())


@on_sqlite
def test_a_new_client_on_the_releases_server(release, tmp_path):
    direct = {"url": str(tmp_path / "a.db"), "worker": False}
    release.run(SAY.replace('"t"', '"rows"'), direct, text="Hello")
    key = release.run(MAKE_KEY, direct)
    with (
        serving(direct["url"], "--no-jobs", env=release.env) as (url, _),
        turnkeep.connect(url, api_key=key, embedder=None) as keep,
    ):
        served, ann = {"url": url, "api_key": key}, keep.user("ann")
        for name, ask in FIRST_FRAMEWORKS.items():
            code = CHAT.replace('"t"', "framework")
            release.run(code, served, framework=name, text=travel.ASK_FOR_FLIGHT)
            assert ask(ann, name, travel.ASK_AGAIN, None).startswith("It was TK"), name

        ann.state.put(["n"], "k", {"a": 1}, vectors=[[1, 0]], ttl=600)
        ann.session("t").tools.put("weather", {}, "Sunny")
        assert release.run("result = ann.state.nearest([1, 0])[0].item.value", served) == {"a": 1}
        assert release.run("result = ann.session('t').tools.get('weather', {})", served) == "Sunny"
        fact = ann.memory.add("I am vegan.")
        assert ann.memory.versions(fact.id) == [fact]
        assert "vegan" in ann.brief("Am I vegan?", wait=0).text

        with (
            pytest.raises(turnkeep.UnsupportedError, match="Upgrade the server"),
            ann.thread("rows", source="x").read(),
        ):
            pass
        assert ann.erase().not_removed == ()
        assert ann.history.sessions() == []
