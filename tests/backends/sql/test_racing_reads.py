"""A read gives the state before a deletion or after it, at whichever statement that comes."""

import itertools
from contextlib import contextmanager
from unittest.mock import patch

import pytest

READS = {
    "history.list": lambda ann: [turn.content for turn in ann.history.list("s")],
    "history.sessions": lambda ann: [(info.id, info.turns) for info in ann.history.sessions()],
    "history.search": lambda ann: [hit.item.content for hit in ann.history.search("tea")],
    "history.summary": lambda ann: ann.history.summary("s"),
    "state.list": lambda ann: [item.value for item in ann.state.list()],
    "state.search": lambda ann: [hit.item.value for hit in ann.state.search("tea")],
    "memory.list": lambda ann: [fact.text for fact in ann.memory.list()],
    "memory.search": lambda ann: [hit.item.text for hit in ann.memory.search("tea")],
    "brief": lambda ann: ann.brief("tea").text,
}
SAID = ["I love green tea.", "Where can one buy tea in Leeds?"]


@pytest.mark.backends("sqlite", "postgres")
@pytest.mark.parametrize("deletion", ["session", "user"])
def test_a_read_that_races_a_deletion(place, deletion, monkeypatch):
    theirs = place.connect(embedder=None, scrub=False, timeout=5).user("ann")
    ann = place.connect(embedder=None, worker=False).user("ann")
    db, statements_left = ann.keep._backend.tables.db, [-1]

    def delete():
        if deletion == "user":
            theirs.erase()
        else:
            theirs.history.delete("s", delete_derived_facts=True)
            theirs.state.delete(["n"], ["a", "b"])

    def fill():
        theirs.erase()
        theirs.history.append("s", [{"role": "user", "content": text} for text in SAID])
        for key in "ab":
            theirs.state.put(["n"], key, {key: "tea"})
        assert theirs.keep.wait(20)

    def deleting_after(query):
        def run(*args):
            rows = query(*args)
            statements_left[0] -= 1
            if statements_left[0] == 0:
                delete()
            return rows

        return run

    @contextmanager
    def snapshot(snapshot=db.snapshot):
        with snapshot() as tx, patch.object(tx, "query", deleting_after(tx.query)):
            yield tx

    # Not within a write, which holds off the deletion.
    monkeypatch.setattr(db, "_read", deleting_after(db._read))
    monkeypatch.setattr(db, "snapshot", snapshot)

    for name, read in READS.items():
        fill()
        before = read(ann)
        delete()
        after = read(ann)
        assert before != after
        for count in itertools.count(1):
            fill()
            statements_left[0] = count
            found = read(ann)
            if statements_left[0] > 0:
                break
            assert found in (before, after), f"{name}, after statement {count}"
        statements_left[0] = -1
        assert count > 1
