import pytest

from turnkeep import ValidationError
from turnkeep._filters import compile_filter

VALUE = {
    "score": 9,
    "big": 2**53 + 1,
    "flag": True,
    "name": "ann",
    "tags": ["a", 1],
    "nested": {"depth": {"n": 2}, "other": 1},
    "a.b": 1,
    "x'); DROP TABLE items; --": "text",
}


@pytest.mark.parametrize(
    ("spec", "matches"),
    [
        ({"score": 9.0}, True),
        ({"score": {"$gte": 10}}, False),
        ({"score": {"$gt": 8, "$lt": 10}}, True),
        ({"score": {"$gt": "1"}}, False),
        ({"big": 2**53}, False),
        ({"big": {"$gt": 2**53}}, True),
        ({"flag": 1}, False),
        ({"flag": {"$gte": 0}}, False),
        ({"name": {"$gte": "an"}}, True),
        ({"name": {"$in": ["bob", "ann"]}}, True),
        ({"name": {"$nin": ["ann"]}}, False),
        ({"tags": ["a", 1]}, True),
        ({"tags": ["a", True]}, False),
        ({"nested": {"depth": {"n": 2}}}, True),
        ({"nested.depth.n": {"$lte": 2}}, True),
        ({"nested": {"$eq": {"other": 1}}}, False),
        ({"a.b": 1}, True),
        ({"$or": [{"score": 1}, {"name": "ann"}]}, True),
        ({"$or": [{"score": 1}, {"name": "bob"}]}, False),
        ({"$or": [{"score": 9}], "name": "bob"}, False),
        ({"$and": [{"score": 9}, {"$or": [{"flag": False}, {"nested.other": 1}]}]}, True),
        ({"$and": [{"score": 9}, {"flag": False}]}, False),
        ({"score": {"$or": [{"$lt": 2}, {"$gt": 8}]}}, True),
        ({"nested": {"$or": [{"other": 2}, {"depth.n": 3}]}}, False),
        ({"missing": {"$ne": 1}}, True),
        ({"missing": {"$lt": 1}}, False),
        ({"missing": None}, True),
        ({"x'); DROP TABLE items; --": "text"}, True),
    ],
    ids=str,
)
def test_filters(spec, matches):
    assert compile_filter(spec)(VALUE) is matches


@pytest.mark.parametrize(
    "spec",
    [
        *("a", {"a": {"$like": 1}}, {"a": {"$in": 1}}, {"a": {"$gt": []}}),
        *({"$nor": [{"a": 1}]}, {"$gt": 1}, {"$or": []}, {"$or": {"a": 1}}, {"$and": [1]}),
        {"$or": [{"a": 1}, {"b": {"$regex": "x"}}]},
    ],
)
def test_malformed_filters_are_refused(spec):
    with pytest.raises(ValidationError, match="filter"):
        compile_filter(spec)
