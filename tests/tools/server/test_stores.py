"""The history and state routes, on the wire."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

pytestmark = pytest.mark.backends("sqlite", "postgres")

AWKWARD = "nul \0, lone \ud800, \\ud800 spelt out, \u2028, 😀 and \"'; DROP TABLE turns; --"


def test_text_comes_back_exactly(api):
    value = {AWKWARD: [AWKWARD, 2**70, -0.0, 1e-320, None, True]}
    api.append({"role": "tool", "content": AWKWARD, "payload": value}, metadata={AWKWARD: AWKWARD})
    api.put("k", value, text=AWKWARD)

    [turn] = api.turns()
    item = api.call("/v1/state/get", namespace=["n"], key="k")["item"]
    assert (turn["content"], item["text"]) == (AWKWARD, AWKWARD)
    assert repr(turn["payload"]) == repr(item["value"]) == repr(value)


def test_a_turn_has_the_vendors_fields(api):
    sent = {"role": "Human", "content": "Hi", "seq": 3, "occurred_at": "2024-05-01T12:00:00+02:00"}
    [turn] = api.append({**sent, "idempotency_key": "once"})["items"]

    assert turn.pop("id").removeprefix("h_").isdigit()
    assert turn.pop("created_at").endswith("+00:00")
    assert turn == {
        "session_id": "s",
        "role": "user",
        "content": "Hi",
        "seq": 3,
        "occurred_at": "2024-05-01T10:00:00.000000+00:00",
        "payload": None,
        "source": "api",
        "created": True,
    }


def test_an_append_with_one_bad_turn_stores_and_costs_nothing(api):
    turns = [{"role": "user", "content": "fine"}, {"role": "x" * 65, "content": "bad"}]
    response = api.post("/v1/history/append", session_id="s", turns=turns)

    assert (response.status_code, api.usage) == (422, (0, 0))
    assert "turns[1]" in response.json()["detail"]
    assert api.turns() == []


def test_totals_count_everything_that_matches(api):
    api.append(*"abcde", extract=False)
    for key in "abcde":
        api.put(key, {})
    api.put("other", {}, namespace=["nn"])

    page = api.call("/v1/history/list", session_id="s", limit=2)
    assert ([turn["content"] for turn in page["items"]], page["total"]) == (["d", "e"], 5)
    for offset, keys in [(0, "ed"), (2, "cb"), (4, "a"), (9, "")]:
        page = api.call("/v1/state/list", namespace_prefix=["n"], limit=2, offset=offset)
        assert ([item["key"] for item in page["items"]], page["total"]) == (list(keys), 5)


def test_a_change_moves_an_item_to_the_front_and_an_identical_put_does_not(api):
    for key in "abc":
        api.put(key, {"v": 1})
    api.put("a", {"v": 2})
    api.put("b", {"v": 1})

    assert api.keys() == ["a", "c", "b"]


def test_racing_writers_all_see_one_order_that_includes_their_own_put(api):
    """The client's conflict rule: what a writer sees beneath its put never changes afterwards."""

    def write_then_list(n):
        api.put(f"k{n}", {})
        seen = api.keys()
        return seen[seen.index(f"k{n}") :]

    with ThreadPoolExecutor(8) as pool:
        views = list(pool.map(write_then_list, range(48)))

    final = api.keys()
    assert len(final) == 48
    for view in views:
        assert view == final[-len(view) :]


def test_turns_are_deleted_by_either_form_of_id(api):
    first, second, _ = (turn["id"] for turn in api.append(*"abc", extract=False)["items"])

    deleted = api.call("/v1/history/delete", ids=[first, int(second[2:]), "h_x"])

    assert deleted == {"deleted_ids": [first, second], "deleted_fact_ids": []}
    assert [turn["content"] for turn in api.turns()] == ["c"]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/history/delete", {}),
        ("/v1/history/delete", {"session_id": "s", "ids": ["h_2"]}),
        ("/v1/history/delete", {"session_id": "s", "id": "h_2"}),
        ("/v1/state/delete", {"namespace": ["n"], "key": "misspelt"}),
        ("/turnkeep/v1/tenants/erase", {"user_id": "bob"}),
    ],
)
def test_an_unclear_delete_removes_nothing(api, path, fields):
    api.append("kept", extract=False)
    api.put("kept", {})

    assert api.post(path, **fields).status_code == 422
    assert (len(api.turns()), api.keys()) == (1, ["kept"])


def test_names_with_the_reserved_prefix_are_accepted(api):
    ours = {"user_id": "turnkeep:shared", "source": "turnkeep:packs"}
    api.put("k", {}, **ours)

    assert (api.keys(**ours), api.keys()) == (["k"], [])


def test_ids_in_a_path_name_exactly_one_user(served, api):
    api.tenant, api.key = f"{api.tenant}/é %2F", served.new_key()
    users = ["a/b", "a%2Fb", "a%", "/", "list", "a/list", "Zoë 李?#", "line\nbreak"]
    for n, user in enumerate(users):
        api.call("/turnkeep/v1/memory/add", user_id=user, text=f"Seat number {n}")

    for n, user in enumerate(users):
        path = f"/v1/memory/{quote(api.tenant, safe='')}/{quote(user, safe='')}/list"
        [memory] = api.request("GET", path).json()["memories"]
        assert memory["raw_text"] == f"Seat number {n}"
