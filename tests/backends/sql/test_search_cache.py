import random

import pytest

from turnkeep._errors import UnavailableError
from turnkeep_backends.sql.search import corpora

pytestmark = pytest.mark.backends("sqlite", "postgres")

WORDS = ["tea", "dog", "car", "seat", "train", "red", "late", "why?"]


class Counts:
    name = "counts"

    def embed(self, texts):
        return [[text.count(word) for word in WORDS] for text in texts]


@pytest.fixture
def keep(place):
    return place.connect(embedder=Counts(), extractor=None)


@pytest.fixture
def loaded(monkeypatch):
    """The ids of the rows that are read into indexes."""
    row_ids = []
    for scope in (corpora.TurnCorpus, corpora.ItemCorpus, corpora.OwnVectors):

        def load(self, index, batch, load=scope.load):
            row_ids.extend(batch)
            return load(self, index, batch)

        monkeypatch.setattr(scope, "load", load)
    return row_ids


def cache_of(keep):
    return keep._backend.state._search._cache._cache


def fill(user, name, count, rng):
    texts = [" ".join(rng.choices(WORDS, k=rng.randint(1, 6))) for _ in range(count)]
    user.history.append(name, [{"role": "user", "content": text} for text in texts])
    user.state.put_many(
        {
            "namespace": [name],
            "key": str(rng.randrange(3 * count)),
            "value": {"text": text},
            "vectors": [[rng.randrange(9), 1]] if rng.random() < 0.5 else None,
        }
        for text in texts
    )


def scores(user):
    searches = [
        user.history.search("red tea", limit=1000),
        user.history.search("red tea", session_id="a", limit=1000),
        user.state.search("red tea", limit=1000),
        user.state.search("red tea", ["a"], limit=1000),
        user.state.nearest([2, 1], limit=1000),
    ]
    return [{hit.item.id: hit.score for hit in hits} for hits in searches]


def close_to(expected):
    return [pytest.approx(found, abs=1e-5) for found in expected]


def test_a_cache_that_followed_every_change_agrees_with_a_fresh_one(keep, ann):
    rng = random.Random(0)
    for _ in range(12):
        fill(ann, rng.choice("ab"), rng.randint(1, 8), rng)
        ann.history.search("tea", wait=0), ann.state.search("tea", wait=0)
        if rng.random() < 0.5:
            ann.state.delete([rng.choice("ab")], [str(rng.randrange(6)) for _ in range(3)])
            ann.history.delete(ids=[turn.id for turn in ann.history.list("a")[::4]])
        keep.wait()
        warm = scores(ann)
    cache_of(keep).drop()
    assert all(warm)
    assert scores(ann) == close_to(warm)


def test_a_scope_too_large_for_the_cache_is_scanned_with_the_same_result(keep, ann, loaded):
    fill(ann, "a", 300, random.Random(0))
    keep.wait()
    expected, nearest = scores(ann), ann.state.nearest([2, 1], limit=30)
    cache = cache_of(keep)
    cache.drop()
    cache.max_bytes = 30_000
    assert scores(ann) == close_to(expected)
    loaded.clear()
    assert scores(ann) == close_to(expected)
    assert len(loaded) > 4 * 300
    assert ann.state.nearest([2, 1], limit=30) == nearest
    assert cache.nbytes <= cache.max_bytes


def test_a_search_reads_only_its_scope_and_then_only_what_changed(keep, ann, loaded):
    rng = random.Random(0)
    fill(ann, "large", 50, rng)
    fill(keep.user("bob"), "a", 50, rng)

    def rows_read():
        keep.wait()
        loaded.clear()
        ann.history.search("tea", session_id="a")
        ann.state.search("tea", ["a"])
        ann.state.nearest([1, 1], ["a"])
        return len(loaded)

    fill(ann, "a", 1, rng)
    assert [rows_read(), rows_read()] == [3, 0]
    fill(ann, "large", 5, rng)
    ann.history.delete("large")
    assert rows_read() == 0
    ann.history.append("a", [{"role": "user", "content": "more tea"}])
    assert rows_read() == 1


def test_an_update_that_failed_halfway_is_finished_by_the_next(keep, ann, monkeypatch):
    ann.history.append("a", [{"role": "user", "content": "tea"}] * 200)
    load, calls = corpora.TurnCorpus.load, []

    def fail_once(self, index, batch):
        calls.append(batch)
        if len(calls) == 4:
            raise UnavailableError("gone")
        return load(self, index, batch)

    monkeypatch.setattr(corpora.TurnCorpus, "load", fail_once)
    assert len(ann.history.search("tea", limit=1000)) == 200
    ann.history.append("a", [{"role": "user", "content": "tea"}] * 200)
    with pytest.raises(UnavailableError):
        ann.history.search("tea")
    assert len(ann.history.search("tea", limit=1000)) == 400


def test_an_erasure_empties_the_cache(keep, ann):
    fill(ann, "a", 3, random.Random(0))
    scores(ann)
    assert cache_of(keep).nbytes
    ann.erase()
    assert not cache_of(keep).nbytes
