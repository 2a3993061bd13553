import json
import re
import secrets

import pytest

import turnkeep
from tests.support.cli import run
from turnkeep_backends.sql.keys import Keys, engine_of

pytestmark = pytest.mark.backends("sqlite", "postgres")

AWKWARD = "\0 \ud800 \ud83d\ude00 😀 \u2028\r\n"


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A database that holds some of everything, and an API key for it."""
    path = tmp_path_factory.mktemp("origin") / "origin.db"
    with turnkeep.connect(path, embedder=None) as keep:
        keep.user("gone").history.append("s", [{"role": "user", "content": "Shifts the ids"}])
        keep.user("gone").erase()
        for name in ("ann", "bob"):
            user = keep.user(name)
            said = ["I live in Lisbon.", "I moved to Berlin.", "I am vegan.", "yes", "yes", AWKWARD]
            turns = [{"role": "user", "content": text, "payload": [AWKWARD]} for text in said]
            user.history.append("chat", turns, metadata={"channel": "web"})
            user.history.append("seq", [{"role": "tool", "content": "x", "seq": n} for n in (1, 0)])
            user.history.pin("chat")
            user.state.put(["n"], "k", {AWKWARD: 2**70}, ttl=3600, vectors=[[0.1, 0.2]])
            keep.state.put(["n"], name, {}, text="I play chess.", extract=True, owner=name)
            thread = keep.directory("test").claim(f"{name}'s", user_id=name)
            thread.update(lambda d: d.put("head", d.save_list([d.add("assistant", "Hi")])))
            keep.wait()
            user.memory.forget(user.memory.recall("vegan").id)
        key = Keys(engine_of(keep).tables.db).create(tenant="default", max_adds=5)
    with turnkeep.connect(path, embedder=None, worker=False) as keep:
        keep.user("ann").history.append("late", [{"role": "user", "content": "I have a dog."}])
    return path, key


@pytest.fixture
def export(origin, tmp_path):
    file = tmp_path / "export.jsonl"
    assert run(None, "export", "--url", origin[0], "--output", file).code == 0
    return file


def without_ids(text):
    return re.sub(r'"h_\d+"', "id", text)


def test_nothing_is_lost_and_importing_twice_stores_nothing_twice(
    place, origin, export, monkeypatch
):
    monkeypatch.setenv("TURNKEEP_ENCRYPTION_KEY", secrets.token_urlsafe(32))
    first = run(place, "import", export, "--no-jobs", "--json").json
    again = run(place, "import", export, "--no-jobs", "--json").json
    assert (first["present"], again) == (0, {"stored": 0, "present": first["stored"]})
    original = export.read_bytes().decode("utf-8", "surrogatepass")
    assert without_ids(run(place, "export").out) == without_ids(original)

    keep = place.connect(embedder=None)
    ann = keep.user("ann")
    turns = ann.history.list("chat")
    assert (turns[-1].content, turns[-1].payload) == (AWKWARD, [AWKWARD])
    facts = {fact.text: fact for fact in ann.memory.list()}
    assert facts.keys() == {"I moved to Berlin.", "I play chess.", "I have a dog."}
    assert facts["I moved to Berlin."].source_ids == (turns[1].id,)
    assert facts["I play chess."].source_ids == (keep.state.get(["n"], "ann").id,)
    with keep.directory("test").find("ann's").read() as view:
        assert view.turns(view.load_list(view.get("head")))[0].content == "Hi"
    assert Keys(engine_of(keep).tables.db).find(origin[1]).max_adds == 5


def test_quotes_and_their_refs_survive_but_a_forgotten_one_stays_so(place, tmp_path, monkeypatch):
    old, file, query = tmp_path / "old.db", tmp_path / "old.jsonl", "Which gate? Any peanuts?"
    said = [("assistant", "Which gate is it?"), ("user", "B12."), ("user", "I dislike peanuts.")]
    with turnkeep.connect(old) as keep:
        keep.user("ann").history.append("s", [{"role": r, "content": text} for r, text in said])
        before = keep.user("ann").brief(query, wait=30)
    run(None, "export", "--url", old, "--output", file)
    monkeypatch.setenv("TURNKEEP_ENCRYPTION_KEY", secrets.token_urlsafe(32))

    run(place, "import", file)
    ann = place.connect().user("ann")
    assert before.quotes and ann.brief(query).text == before.text
    assert len(ann.memory._lines(line.ref for line in before.lines)) == 2
    ann.memory.forget(ann.memory.list()[0].id)
    run(place, "import", file)
    assert "peanuts" not in ann.brief(query).text


def test_an_older_export_does_not_undo_later_writes(place, export):
    run(place, "import", export, "--no-jobs")
    ann = place.connect(embedder=None).user("ann")
    thread = ann.thread("ann's", source="test")
    thread.update(lambda draft: draft.put("head", "later"))
    ann.state.put(["n"], "k", {"later": True})
    ann.keep.wait()
    assert run(place, "import", export, "--no-jobs", "--json").json["stored"] == 0
    assert ann.state.get(["n"], "k").value == {"later": True}
    assert thread.update(lambda draft: draft.get("head")) == "later"


def test_every_queued_extraction_moves_once(place, tmp_path):
    old, file = tmp_path / "old.db", tmp_path / "old.jsonl"
    said = ["I play chess.", "I have a dog.", "I am vegan."]
    for text in said:
        with turnkeep.connect(old, embedder=None, worker=text == said[0]) as keep:
            keep.user("ann").state.put(["n"], "k", {"said": text}, extract=True)
            keep.wait(None if text == said[0] else 0)
    run(None, "export", "--url", old, "--output", file)
    run(place, "import", file, "--no-jobs")
    assert run(place, "import", file, "--no-jobs", "--json").json["stored"] == 0
    assert {fact.text for fact in place.connect(embedder=None).user("ann").memory.list()} == {*said}


def test_one_users_export_holds_nothing_of_others(place, origin):
    exported = run(None, "export", "--url", origin[0], "--user", "bob").out
    assert not re.search(r"\bann\b|api_key", exported)
    piped = exported.encode("utf-8", "backslashreplace").decode()
    assert run(place, "import", "-", "--no-jobs", stdin=piped).code == 0
    assert place.connect(worker=False).state.get(["n"], "bob").text == "I play chess."


@pytest.mark.parametrize("user_id", ["ann", "carol"])
def test_a_different_thread_under_the_same_id_stops_the_import(place, keep, export, user_id):
    keep.directory("test").claim("ann's", user_id=user_id).update(lambda d: d.put("head", 1))
    assert "different thread" in run(place, "import", export).err
    assert keep.state.list() == []


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize(
    ("last_lines", "cause"),
    [
        ([], "cut short"),
        ([{"type": "item"}], "Line {}: created_at must be"),
        ([{"type": "saying"}], "Line {}: A memory entry is malformed"),
        (
            [{"type": "record", "session": "?", "source": "?", "key": "k", "value": ""}],
            "Line {}: its",
        ),
        ([{"type": "turnkeep", "format": 3}], "upgrade Turnkeep"),
    ],
)
def test_a_bad_export_stores_nothing(place, keep, export, last_lines, cause):
    lines = export.read_bytes().splitlines()[:-1]
    export.write_bytes(b"\n".join(lines + [json.dumps(line).encode() for line in last_lines]))
    result = run(place, "import", export)
    assert result.code == 2
    assert cause.format(len(lines) + 1) in result.err
    assert run(place, "status", "--json").json["users"] == 0
