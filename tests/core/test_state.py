import time

import pytest

from turnkeep import ValidationError


def keys(items):
    return [item.key for item in items]


def test_a_put_replaces_and_an_identical_put_changes_nothing(ann):
    first = ann.state.put(["prefs"], "diet", {"diet": "vegan", "n": 1})
    same = ann.state.put(["prefs"], "diet", {"n": 1, "diet": "vegan"})
    assert (first.created, same.created, same) == (True, False, first)
    assert ann.state.put(["prefs"], "diet", {"diet": "vegan", "n": True}).created
    item = ann.state.get(["prefs"], "diet")
    assert item.value["n"] is True
    assert item.created_at == first.created_at
    assert item.updated_at > first.updated_at
    assert ann.state.get(["prefs"], "other") is None


def test_values_come_back_exactly(place):
    value = {"\0\ud800": ["\udfff", 2**53 + 1, 0.1, -0.0, {}], "big": str(list(range(60_000)))}
    place.connect().user("ann").state.put(["a/b", 'c"', "%"], "k?", value, text="\0\ud800")
    item = place.connect().user("ann").state.get(["a/b", 'c"', "%"], "k?")
    assert (repr(item.value), item.text) == (repr(value), "\0\ud800")


def test_lists_are_newest_first_and_prefixes_match_whole_segments(ann):
    for key, namespace in enumerate(
        [("user", "4"), ("user", "42"), ("user", "4", "x"), ("user,",)]
    ):
        ann.state.put(namespace, str(key), {})
    assert keys(ann.state.list()) == ["3", "2", "1", "0"]
    assert keys(ann.state.list(["user", "4"])) == ["2", "0"]
    assert keys(ann.state.list(["user"], limit=1, offset=1)) == ["1"]
    ann.state.put(["user", "4"], "0", {"changed": True})
    assert keys(ann.state.list(["user", "4"])) == ["0", "2"]
    assert ann.state.namespaces(["user"]) == [("user", "4"), ("user", "4", "x"), ("user", "42")]
    assert ann.state.namespaces(max_depth=1) == [("user",), ("user,",)]


def test_delete_takes_all_keys_some_or_none(ann):
    for key in "abc":
        ann.state.put(["n"], key, {})
    ann.state.put(["n", "deeper"], "d", {})
    assert ann.state.delete(["n"], []).ids == []
    assert len(ann.state.delete(["n"], ["a", "missing"]).ids) == 1
    assert len(ann.state.delete(["n"]).ids) == 2
    assert keys(ann.state.list()) == ["d"]


def test_sources_users_and_the_tenant_have_their_own_items(keep, ann):
    ann.state.put(["n"], "k", {"of": "ann"})
    ann.state.put(["n"], "k", {"of": "other"}, source="other")
    keep.state.put(["n"], "k", {"of": "tenant"})
    assert [item.value for item in ann.state.list()] == [{"of": "ann"}]
    assert [item.value for item in keep.state.list()] == [{"of": "tenant"}]
    assert keep.user("bob").state.list() == []


def test_filters_apply_before_the_limit(ann):
    ann.state.put_many(
        {"namespace": ["n"], "key": str(score), "value": {"score": score}} for score in range(12)
    )
    assert keys(ann.state.list(filter={"score": {"$lt": 3}}, limit=2, offset=1)) == ["1", "0"]
    assert keys(ann.state.list(filter=lambda value: value["score"] == 5)) == ["5"]


def test_expired_items_are_gone_at_once_and_touch_renews(ann):
    ann.state.put(["brief"], "k", {"word": "kiwi"}, ttl=0.01)
    lasting = ann.state.put(["lasting"], "k", {"word": "kiwi"}, ttl=3600)
    time.sleep(0.02)
    ann.state.touch(["brief"], ["k"])
    ann.state.touch(["lasting"], ["k"])
    assert ann.state.get(["brief"], "k") is None
    assert ann.state.namespaces() == [("lasting",)]
    assert [hit.item.namespace for hit in ann.state.search("kiwi")] == [("lasting",)]
    [item] = ann.state.list()
    assert item.expires_at > lasting.expires_at
    assert ann.state.put(["brief"], "k", {"word": "kiwi"}).created


def test_put_many_stores_nothing_if_an_item_is_invalid(ann):
    good = {"namespace": ["n"], "key": "a", "value": {}}
    with pytest.raises(ValidationError, match=r"value\['when'\] is of type bytes"):
        ann.state.put_many([good, good | {"value": {"when": b""}}])
    assert ann.state.list() == []


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"namespace": "prefs"}, "must be a list"),
        ({"namespace": []}, "at least one"),
        ({"namespace": ["x"] * 21}, "more than 20"),
        ({"value": []}, "must be a dict"),
        ({"value": {1: 2}}, "keys are strings"),
        ({"value": {"a": (1,)}}, "tuple"),
        ({"ttl": -1}, "ttl"),
        ({"vectors": [[1], [1, 2]]}, "equally long"),
        ({"owner": "bob"}, "keep.state"),
    ],
)
def test_bad_puts_name_the_cause(ann, arguments, cause):
    with pytest.raises(ValidationError, match=cause):
        ann.state.put(**{"namespace": ["n"], "key": "k", "value": {}} | arguments)


def test_state_is_a_memory_only_when_extracted(keep, ann):
    ann.state.put(["n"], "plain", {"note": "I have a dog."})
    keep.state.put(["n"], "k", {}, text="I am vegan.", extract=True, owner="ann")
    keep.wait()
    assert [fact.text for fact in ann.memory.list()] == ["I am vegan."]
    keep.state.put(["n"], "k", {}, text="Nothing.", replace_derived_facts=True, owner="ann")
    assert ann.memory.list() == []


def test_a_delete_reports_an_expired_item_that_it_removes(ann):
    item = ann.state.put(["n"], "k", {}, ttl=0, index=False)
    assert ann.state.delete(["n"]).ids == [item.id]
