import math
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

from turnkeep._errors import ValidationError
from turnkeep_memory.search.cache import IndexCache
from turnkeep_memory.search.embedder import normalise
from turnkeep_memory.search.index import Index
from turnkeep_memory.search.matches import Matches, Query
from turnkeep_memory.search.nearest import VectorIndex

WORDS = ["the", "of", "cat", "dog", "tea", "train", "seat", "window", "東京", "red"]


def index_of(entries):
    index = Index()
    for key, (text, vector, order) in entries:
        index.put(key, text, vector, order=order)
    return index


def ranking(matches, scores):
    return [key for key, _ in matches.ranked(scores)]


def test_bm25_follows_the_formula():
    index = Index()
    for key, text in enumerate(["cat cat dog", "the dog", "tea tea tea tea"]):
        index.put(key, text)
    rarity = math.log(1 + 2.5 / 1.5)
    expected = rarity * 2 * 2.2 / (2 + 1.2 * (0.6 + 0.4 * 3 / (8 / 3)))
    assert index.match(Query("the cats")).bm25() == pytest.approx([expected, 0, 0])


@pytest.mark.parametrize("seed", range(10))
def test_changes_and_chunks_give_the_scores_of_a_fresh_index(seed):
    rng, vectors = random.Random(seed), np.random.default_rng(seed)
    index, held = Index(), {}
    for order in range(300):
        key = rng.randrange(60)
        if rng.random() < 0.35:
            index.remove(key)
            held.pop(key, None)
        else:
            vector = normalise(vectors.normal(size=8)) if rng.random() < 0.7 else None
            held[key] = " ".join(rng.choices(WORDS, k=rng.randrange(8))), vector, order
            index.put(key, held[key][0], vector, order=order)
    entries = list(held.items())
    for text in ["cat", "window seat", "of the", "東京 tea dog", "zebra", ""]:
        query = Query(text, normalise(vectors.normal(size=8)))
        fresh = index_of(entries).match(query)
        chunks = (index_of(entries[at : at + 7]).match(query) for at in range(0, len(entries), 7))
        for other in (index.match(query), Matches.join(chunks)):
            for score in (Matches.bm25, Matches.overlap, Matches.similarity):
                expected = dict(fresh.ranked(score(fresh)))
                assert dict(other.ranked(score(other))) == pytest.approx(expected, abs=1e-5)


def test_a_removed_entry_leaves_no_word_behind():
    index = Index()
    index.put(1, "a secret word")
    index.put(2, "a plain word")
    index.remove(1)
    assert "secret" not in repr(vars(index))


def test_ties_go_to_the_later_entry_however_many_there_are():
    index = Index()
    for key in range(500):
        index.put(key, "tea" if key % 5 else "coffee")
    matches = index.match(Query("tea"))
    assert ranking(matches, matches.similarity()) == [key for key in range(499, 0, -1) if key % 5]


def test_equal_vectors_tie_wherever_their_rows_are():
    stored, query = normalise(np.random.default_rng(0).normal(size=(2, 384)))
    index = Index()
    for key in range(1003):
        index.put(key, "", stored)
    matches = index.match(Query("tea", query))
    assert ranking(matches, matches.similarity()) == list(range(1002, -1, -1))


def test_a_query_of_stop_words_finds_its_quote():
    index = Index()
    index.put("play", "To be, or not to be")
    index.put("other", "not to worry, it will be fine")
    matches = index.match(Query("to be or not to be"))
    assert ranking(matches, matches.similarity()) == ["play"]
    assert matches.bm25().tolist() == [1, 0]


def test_similarity_is_the_cosine_or_else_the_overlap():
    index = Index()
    index.put("embedded", "green tea", np.array([0.6, 0.8], np.float32))
    index.put("half", "black tea")
    index.put("none", "coffee")
    matches = index.match(Query("green tea", np.array([1, 0], np.float32)))
    assert dict(matches.ranked(matches.similarity())) == pytest.approx(
        {"embedded": 0.6, "half": 0.5}
    )


def brute_force(vectors, query, metric):
    vectors, query = vectors.astype(np.float64), query.astype(np.float64)
    if metric == "l2":
        return (1 / (1 + ((vectors - query) ** 2).sum(axis=1))).max()
    return (vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)).max()


@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (1000, 0.01), (0, 1e30), (0, 1e-35)])
def test_nearest_agrees_with_float64_where_float32_cannot_tell(metric, centre, spread):
    rng = np.random.default_rng(1)
    index, held = VectorIndex(), {}
    for _ in range(600):
        key = int(rng.integers(250))
        if rng.random() < 0.2:
            index.remove(key)
            held.pop(key, None)
        else:
            held[key] = rng.normal(centre, spread, (rng.integers(1, 4), 16)).astype(np.float32)
            index.put(key, held[key])
    query = rng.normal(centre, spread, 16).astype(np.float32)
    found = list(index.nearest(query, metric))
    expected = {key: brute_force(vectors, query, metric) for key, vectors in held.items()}
    assert len(found) == len(held)
    assert dict(found) == pytest.approx(expected, rel=1e-9, abs=0)
    assert [score for _, score in found] == sorted((score for _, score in found), reverse=True)


def test_zero_vectors_score_zero():
    index = VectorIndex()
    index.put("zero", np.zeros((1, 2), np.float32))
    index.put("one", np.ones((1, 2), np.float32))
    assert dict(index.nearest(np.zeros(2, np.float32), "cosine")) == {"zero": 0, "one": 0}
    assert dict(index.nearest(np.ones(2, np.float32), "cosine"))["zero"] == 0


def test_a_vector_of_another_length_is_refused_until_it_is_gone():
    index = VectorIndex()
    index.put("old", np.ones((1, 3), np.float32))
    index.put("new", np.ones((1, 2), np.float32))
    with pytest.raises(ValidationError, match=r"2 dimensions.*has 3"):
        index.nearest(np.ones(2, np.float32), "l2")
    index.remove("old")
    assert list(index.nearest(np.ones(2, np.float32), "l2")) == [("new", 1)]


@dataclass
class Value:
    nbytes: int = 0


def test_the_cache_drops_the_least_recently_used_and_never_keeps_a_giant():
    cache = IndexCache(350_000)

    def use(key, size):
        with cache.use(key, Value) as value:
            was_cached, value.nbytes = value.nbytes > 0, size
        assert cache.nbytes <= cache.max_bytes
        return was_cached

    assert [use(key, 100_000) for key in "abcad"] == [False, False, False, True, False]
    assert [use("giant", 10**6) for _ in range(2)] == [False, False]
    assert [use(key, 100_000) for key in "cadb"] == [True, True, True, False]


def test_a_value_in_use_does_not_hold_up_another_key():
    cache = IndexCache()

    def use_other():
        with cache.use("other", lambda: Value(7)) as value:
            return value.nbytes

    with ThreadPoolExecutor(1) as pool, cache.use("busy", Value):
        assert pool.submit(use_other).result(timeout=10) == 7
