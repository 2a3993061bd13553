import asyncio
import copy
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
from crewai.memory.storage.backend import EmbeddingDimensionMismatchError, StorageBackend
from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.memory.types import MemoryRecord

from tests.adapters.crewai.flows import ODD_TEXT
from turnkeep import ValidationError
from turnkeep_crewai import TurnkeepStorage

EPOCH = datetime(2026, 1, 1)
SCOPES = ["/", "/trips", "/trips/lisbon", "/trips/rome/day", "/work", "/it's_100%"]


def record(id, scope="/", embedding=(1.0, 0.0), **fields):
    vector = None if embedding is None else list(embedding)
    return MemoryRecord(id=id, content=f"About {id}", scope=scope, embedding=vector, **fields)


def ids(storage, scope=None):
    return sorted(found.id for found in storage.list_records(scope))


def whole(found):
    return found and (found.model_dump(), list(found.embedding))


@pytest.fixture
def storage(ann):
    return TurnkeepStorage(ann)


def test_agrees_with_lancedb_on_random_operations(place, tmp_path):
    rng = random.Random(4)
    native = LanceDBStorage(tmp_path / "lance", compact_every=0)
    # Two connections take turns, so each must notice what the other did.
    ours = [TurnkeepStorage(place.connect().user("ann")) for _ in range(2)]
    minutes = iter(rng.sample(range(10_000), 1000))

    def vector():
        return [rng.randrange(-4096, 4096) / 4096 for _ in range(8)]

    def made(id):
        return record(
            id,
            rng.choice(SCOPES),
            vector(),
            categories=rng.sample(["a", "b", "c"], rng.randrange(3)),
            metadata={"n": rng.randrange(3), "deep": {"list": [None, 1.5]}},
            importance=rng.random(),
            created_at=EPOCH + timedelta(minutes=next(minutes)),
            source=rng.choice([None, "web"]),
            private=rng.random() < 0.2,
        )

    def both(method, *args, **kwargs):
        return [getattr(side, method)(*args, **kwargs) for side in (rng.choice(ours), native)]

    known = [f"first-{i}" for i in range(12)]
    both("save", [made(id) for id in known])
    for step in range(25):
        scope, action = rng.choice(SCOPES), rng.random()
        if action < 0.45:
            known += (new := [f"{step}-{i}" for i in range(rng.randrange(1, 4))])
            both("save", [made(id) for id in new])
        elif action < 0.7:
            both("update", made(rng.choice(known)))
        elif action < 0.95:
            # Not by scope alone: the native store then takes the records at "/" as well.
            condition = rng.choice(
                [
                    {"record_ids": rng.sample(known, 2)},
                    {"scope_prefix": scope, "categories": ["a"], "metadata_filter": {"n": 1}},
                    {"older_than": EPOCH + timedelta(minutes=rng.randrange(1000))},
                ]
            )
            got, wanted = both("delete", **condition)
            assert got == wanted
        else:
            both("reset", rng.choice(SCOPES[1:]))

        for method in ("count", "list_scopes", "list_categories", "get_scope_info"):
            got, wanted = both(method, scope)
            assert got == wanted, (step, method)
        got, wanted = both("get_record", rng.choice(known))
        assert whole(got) == whole(wanted)
        got, wanted = both("list_records", scope, limit=4, offset=rng.randrange(3))
        assert list(map(whole, got)) == list(map(whole, wanted))
        # The native store filters only its best 3 x limit, so a filtered search asks for all.
        options = rng.choice([{"limit": 3}, {"limit": 99, "categories": ["b"], "min_score": 0.15}])
        got, wanted = both("search", vector(), scope, **options)
        assert [whole(r) for r, _ in got] == [whole(r) for r, _ in wanted]
        assert [s for _, s in got] == pytest.approx([s for _, s in wanted], rel=1e-5)
    assert native.count() > 5


def test_scopes_match_by_whole_segments(storage):
    for clear in storage.delete, storage.reset:
        storage.save(
            [record("root"), record("4", "/user/4"), record("4x", "user/4/x/")]
            + [record(name, f"/user/{name}") for name in ("42", "4-b")]
        )
        assert ids(storage, "/user/4/") == ["4", "4x"]
        assert {r.id for r, _ in storage.search([1, 0], "/user/4")} == {"4", "4x"}
        assert storage.list_scopes("/user/4") == ["/user/4/x"]
        clear("/user/4")
        assert ids(storage) == ["4-b", "42", "root"]


def test_a_delete_needs_every_condition(storage):
    storage.save([record("a", "/x", categories=["c"]), record("b", "/y", categories=["c"])])
    assert storage.delete(record_ids=[]) == storage.delete("/x", record_ids=[]) == 0
    assert storage.delete(categories=[]) == storage.delete("/x", categories=[]) == 0
    assert storage.delete("/x", record_ids=["b", ""]) == 0
    assert storage.delete(categories=["c"], record_ids=["b"]) == 1
    assert storage.delete(older_than=datetime.now(UTC) + timedelta(hours=1)) == 1


@pytest.mark.backends("sqlite")
def test_one_value_is_not_taken_for_a_list(storage):
    storage.save(record(name, "/", categories=[name]) for name in ("a", "ab"))
    for option in ("record_ids", "categories"):
        with pytest.raises(ValidationError, match=f"{option} must be a list"):
            storage.delete(**{option: "ab"})
    with pytest.raises(ValidationError, match="categories must be a list"):
        storage.search([1.0], categories="ab")
    with pytest.raises(ValidationError, match="list of MemoryRecord"):
        storage.save(record("c", "/"))
    assert storage.count() == 2


def test_users_are_apart(keep):
    stores = [TurnkeepStorage(keep.user(name)) for name in ("ann_lee", "ann-lee", "ann%")]
    for i, storage in enumerate(stores):
        storage.save([record("same", f"/{i}", [1.0] * (i + 1))])
    stores[0].reset()
    assert [storage.list_scopes() for storage in stores] == [[], ["/1"], ["/2"]]
    assert keep.user("ann%").state.list() == keep.user("ann%").memory.list() == []
    keep.user("ann%").erase()
    assert [storage.count() for storage in stores] == [0, 1, 0]


def test_a_record_comes_back_exactly(storage):
    odd = record(
        ODD_TEXT,
        f"/{ODD_TEXT}" + "/deep" * 30,
        categories=[ODD_TEXT],
        metadata={ODD_TEXT: {1: (2, float("inf"))}, "$": EPOCH, "' OR 1=1 --": 2**53 + 1},
        source="",
    )
    storage.save([odd, record("", embedding=None)])
    assert storage.get_record(ODD_TEXT) == odd
    assert storage.get_record("").embedding is None
    assert storage.search([1, 0], odd.scope, [ODD_TEXT], {"' OR 1=1 --": 2**53 + 1}) == [(odd, 1)]
    assert storage.search([1, 0], metadata_filter={"' OR 1=1 --": 2**53}) == []


def test_times_are_naive_utc(storage):
    noon = datetime(2026, 1, 1, 14, tzinfo=timezone(timedelta(hours=2)))
    storage.save([record("a", created_at=noon, last_accessed=noon)])
    found = storage.get_record("a")
    assert found.created_at == found.last_accessed == datetime(2026, 1, 1, 12)


def test_a_filter_finds_a_far_record(storage):
    near = [record(str(i), embedding=[1, i / 100]) for i in range(12)]
    storage.save([*near, record("far", embedding=[-9, 0], categories=["rare"])])
    [(found, score)] = storage.search([1, 0], categories=["rare"], limit=1)
    assert (found.id, score) == ("far", pytest.approx(1 / 101))


def test_a_small_scope_is_searched_without_reading_the_rest(place, storage, monkeypatch):
    other = TurnkeepStorage(place.connect().user("ann"))
    storage.save([record(str(i), "/many", [1, i / 100]) for i in range(20)])
    storage.save([record(id, "/few", [-9, 0]) for id in ("moved", "deleted")])
    assert len(storage.search([1, 0], "/few")) == 2
    other.save([record("moved", "/many"), record("new", "/few/more", [-9, 0])])
    other.delete(record_ids=["deleted"])
    read = set()
    monkeypatch.setattr(
        "turnkeep_crewai._storage.matching", lambda *args: lambda v: not read.add(v["id"])
    )

    assert [found.id for found, _ in storage.search([1, 0], "/few")] == ["new"]
    assert read == {"new"}


def test_another_dimension_is_refused_and_logged(storage, caplog):
    storage.save([record("a"), record("blank", embedding=None)])
    wide = record("b", embedding=[1, 2, 3])
    for attempt in (
        lambda: storage.save([record("c"), wide]),
        lambda: storage.update(wide),
        lambda: storage.search([1, 2, 3]),
    ):
        with pytest.raises(EmbeddingDimensionMismatchError) as caught:
            attempt()
        assert (caught.value.stored_dim, caught.value.new_dim) == (2, 3)
    with pytest.raises(ValidationError, match="finite"):
        storage.save([record("c"), record("d", embedding=[float("nan"), 0])])
    assert ids(storage) == ["a", "blank"]
    assert "could not be saved" in caplog.text
    assert "About" not in caplog.text
    storage.reset()
    storage.save([wide])
    assert ids(storage) == ["b"]


@pytest.mark.parametrize("batch", [False, True])
def test_touches(place, batch):
    keep = place.connect(batch=batch)
    storage = TurnkeepStorage(keep.user("ann"))
    other = TurnkeepStorage(place.connect(batch=batch).user("ann"))
    storage.save([record(id, last_accessed=EPOCH) for id in "abc"])
    other.delete(record_ids=["c"])
    adds, before = keep.usage.adds, datetime.now(UTC).replace(tzinfo=None)

    storage.touch_records(["a", "c"])

    assert ids(other) == ["a", "b"]
    touched = storage.get_record("a")
    assert touched.last_accessed >= before
    assert storage.get_record("b").last_accessed == EPOCH
    if batch:
        assert keep.usage.adds == adds
        storage.update(touched)
    assert other.get_record("a").last_accessed == touched.last_accessed
    storage.update(record("a", last_accessed=EPOCH))
    assert storage.get_record("a").last_accessed == EPOCH


def test_listings_follow_many_changes_made_elsewhere(place, storage):
    other = TurnkeepStorage(place.connect().user("ann"))
    other.save([record(str(i), "/old") for i in range(45)])
    assert storage.count("/old") == 45
    other.save([record(str(i), "/new") for i in range(12)])
    assert (storage.count("/old"), storage.count("/new")) == (33, 12)
    other.delete(record_ids=["20"])
    other.save([record("extra", "/new")])
    assert (storage.count("/old"), storage.count("/new")) == (32, 13)


def test_a_delete_between_two_pages_hides_no_record(place, ann, storage, monkeypatch):
    other = TurnkeepStorage(place.connect().user("ann"))
    other.save([record(str(i), f"/{i}") for i in range(20)])
    read, doomed = ann.state.list, ["19"]

    def read_after_a_delete(*args, offset=0, **options):
        if offset and doomed:
            other.delete(record_ids=[doomed.pop()])
        return read(*args, offset=offset, **options | {"max_age": 0})

    monkeypatch.setattr(ann.state, "list", read_after_a_delete)
    assert storage.list_scopes() == sorted(f"/{i}" for i in range(19))


async def test_serves_threads_and_coroutines_and_its_copies(storage):
    assert isinstance(storage, StorageBackend)
    assert copy.deepcopy(storage) is storage

    def work(i):
        storage.save([record(str(i), f"/{i}", [i, 0])])
        return storage.search([i, 0], limit=1)[0][0].id, storage.count(f"/{i}")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [(str(i), 1) for i in range(16)]
    await asyncio.gather(*(storage.asave([record(f"a{i}", "/a", [-1, i])]) for i in range(4)))
    assert (await storage.asearch([-1, 2], limit=1))[0][0].id == "a2"
    assert await storage.adelete("/a") == 4
    storage.close()
    assert await storage.acount() == 16


def test_the_user_must_be_a_user():
    with pytest.raises(ValidationError, match=r"keep\.user"):
        TurnkeepStorage("ann")
    with pytest.raises(ValidationError, match="ContextVar"):
        TurnkeepStorage(lambda: None).count()
