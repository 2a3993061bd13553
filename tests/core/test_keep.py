import copy
import multiprocessing
import subprocess
import sys

import pytest

import turnkeep
from turnkeep import UnavailableError, Usage, ValidationError

HELLO = [{"role": "assistant", "content": "Hello", "seq": 0}]


def test_importing_loads_no_model_or_driver():
    heavy = ["onnxruntime", "huggingface_hub", "psycopg", "sqlite3", "httpx", "fastapi"]
    script = f"import sys, turnkeep; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("url", "file"),
    [
        (None, "turnkeep.db"),
        ("new folder/a?b#c.db", "new folder/a?b#c.db"),
        ("sqlite:///relative.db", "relative.db"),
        ("SQLite+aiosqlite:///{}/absolute.db", "absolute.db"),
    ],
)
def test_sqlite_urls(tmp_path, monkeypatch, url, file):
    monkeypatch.chdir(tmp_path)
    turnkeep.connect(url and url.format(tmp_path)).close()
    assert (tmp_path / file).is_file()


def test_a_database_in_memory_serves_background_jobs():
    with turnkeep.connect(":memory:") as keep:
        keep.user("ann").history.append("s", [{"role": "user", "content": "I am vegan."}])
        keep.wait()
        assert [fact.text for fact in keep.user("ann").memory.list()] == ["I am vegan."]


@pytest.mark.parametrize("url", ["mysql://me:hunter2@db/x", "host=db password=hunter2", ""])
def test_unusable_urls_are_refused_without_their_password(url):
    with pytest.raises(ValidationError) as raised:
        turnkeep.connect(url)
    assert "hunter2" not in str(raised.value)


def test_a_closed_keep_says_so(keep, ann):
    keep.close()
    with pytest.raises(UnavailableError, match="closed"):
        ann.history.list("s")


@pytest.mark.backends("sqlite")
def test_copies_share_the_connection(keep, ann):
    assert copy.deepcopy([keep, ann.history])[0] is keep
    assert copy.deepcopy(ann) == keep.user("ann") != keep.user("bob")


@pytest.mark.backends("sqlite", "postgres")
def test_usage_counts_what_a_service_would(keep, ann):
    for _ in range(2):
        ann.history.append("s", HELLO)
        ann.state.put(["n"], "k", {})
    ann.history.list("s")
    ann.state.delete(["n"])
    assert keep.usage == Usage(adds=2, retrievals=1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_keep_survives_a_fork_during_background_work(place, keep, ann):
    def child(parent_closed):
        parent_closed.wait()
        ann.history.append("child", [{"role": "user", "content": "I have a dog."}])
        keep.wait()

    ann.history.append("parent", [{"role": "user", "content": "I am vegan."}])
    context = multiprocessing.get_context("fork")
    parent_closed = context.Event()
    process = context.Process(target=child, args=[parent_closed], daemon=True)
    process.start()
    assert len(ann.history.list("parent")) == 1
    keep.close()
    parent_closed.set()
    process.join()
    assert process.exitcode == 0
    facts = place.connect().user("ann").memory.list()
    assert {fact.text for fact in facts} == {"I am vegan.", "I have a dog."}
