"""Commits with no transaction under them: races, faults and deletions at every step."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import turnkeep
from turnkeep._backend import WORKING_SOURCE, Commit, Owner, ThreadKey
from turnkeep_backends.packed import pack_log, store, threads
from turnkeep_backends.packed.envelopes import envelope, join
from turnkeep_backends.packed.packs import Pack

APPEND, PUT, LIST = "/v1/history/append", "/v1/state/put", "/v1/state/list"
LARGE = random.Random(0).randbytes(100_000)


@pytest.fixture
def opened(service):
    return lambda source="x": service.user().thread("t", source=source)


def say(thread, text, *, record=True, **options):
    with thread.write(**options) as draft:
        ref = draft.add("assistant", text)
        if record:
            draft.put(ref, text)
    return ref


def seen(thread):
    with thread.read() as view:
        return [turn.content for turn in view.log()], sorted(v for _, v in view.records())


def contents(service):
    return [turn.content for turn in service.stored().history.list("t")]


@pytest.mark.parametrize("path", [APPEND, PUT])
def test_the_loser_of_a_race_leaves_nothing(service, proxy, opened, path):
    loser, winner = opened(), opened()
    say(loser, "first")
    proxy.fault(lambda: say(winner, "won", exclusive=True), path)
    with pytest.raises(turnkeep.ConflictError), loser.write(exclusive=True) as draft:
        draft.add("assistant", "lost", LARGE.hex())
        draft.put("large", LARGE)
    assert seen(loser) == seen(opened()) == (["first", "won"], ["first", "won"])
    assert contents(service) == ["first", "won"]
    assert len(service.internal_items()) == 2


def test_a_loser_that_could_not_clean_up_is_ignored(proxy, opened):
    loser, winner = opened(), opened()
    say(loser, "first")
    proxy.fault(lambda: say(winner, "won", exclusive=True), APPEND)
    for route in ("/v1/history/delete", "/v1/state/delete"):
        proxy.fault("unavailable", route, times=100)
    with pytest.raises(turnkeep.ConflictError):
        say(loser, "lost", exclusive=True)
    assert seen(winner) == seen(opened()) == (["first", "won"], ["first", "won"])


def test_a_loser_does_not_roll_back_a_ref_that_the_winner_shares(proxy, opened):
    def add(thread):
        with thread.write(exclusive=True) as draft:
            draft.add("assistant", "shared", ref="r")

    loser = opened()
    say(loser, "first")
    proxy.fault(lambda: add(opened()), PUT)
    with pytest.raises(turnkeep.ConflictError):
        add(loser)
    assert seen(opened())[0] == ["first", "shared"]


def test_an_own_revision_does_not_vouch_for_a_write_that_was_never_read(opened):
    thread = opened()
    say(thread, "a")
    say(opened(), "unread")
    say(thread, "b", cached=True)
    with pytest.raises(turnkeep.ConflictError):
        say(thread, "stale", cached=True, exclusive=True)
    say(thread, "c")
    say(thread, "d", cached=True, exclusive=True)
    assert seen(opened())[0] == ["a", "unread", "b", "c", "d"]


def test_writers_who_start_a_thread_at_once_both_join_it(service, proxy):
    one, two = (service.connect().directory("x").claim("t", user_id="ann") for _ in range(2))
    proxy.fault(lambda: say(one, "a"), APPEND)
    say(two, "b")
    say(two, "c", cached=True)
    assert seen(one) == seen(two) == (["a", "b", "c"], ["a", "b", "c"])


def test_of_two_claims_at_once_the_older_wins(service, proxy):
    def claim(user_id):
        return service.connect().directory("x").claim("t", user_id=user_id)

    service.user().history.list("warms the marker")
    proxy.fault(lambda: claim("ann"), PUT, skip=1)
    with pytest.raises(turnkeep.OwnershipError):
        claim("bob")
    assert [thread.user.id for thread in service.connect().directory("x").all()] == ["ann"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("options", [{"record": False}, {}, {"exclusive": True}])
def test_a_write_on_a_deleted_thread_is_refused_and_leaves_nothing(
    service, proxy, opened, options, restarts
):
    stale, other = opened(), opened()
    say(stale, "old")
    other.delete()
    if restarts:
        say(other, "new")
    proxy.fault("drop_reply", APPEND)
    with pytest.raises(turnkeep.ConflictError, match="deleted"):
        say(stale, "stale", cached=True, **options)
    assert contents(service) == ["new"] * restarts
    assert len(service.internal_items()) == restarts


def test_a_write_in_the_middle_of_a_deletion_is_refused(service, proxy, opened):
    def write():
        with suppress(turnkeep.ConflictError):
            say(stale, "stale", cached=True)

    say(stale := opened(), "old")
    proxy.fault(write, "/v1/state/delete")
    opened().delete()
    assert (contents(service), service.internal_items()) == ([], [])


@pytest.mark.parametrize("snapshot", [False, True])
def test_a_pack_that_lands_after_a_deletion_does_not_revive_the_thread(
    service, proxy, opened, snapshot
):
    thread = opened()
    ref = say(thread, "old")
    proxy.fault(opened().delete, PUT, skip=snapshot)
    with suppress(turnkeep.ConflictError), thread.write() as draft:
        draft.put("late", 1)
        draft.delete([ref] * snapshot)
    for reader in (thread, opened()):
        with reader.read() as view:
            assert view.revision is None
    assert service.internal_items() == []


def test_deleting_one_turn_does_not_refuse_writers_and_reaches_their_caches(service, opened):
    thread = opened()
    for text in ("a", "bb"):
        say(thread, text, record=False)
    other = service.user()
    other.history.delete(ids=[other.history.list("t")[0].id])
    say(thread, "cc", record=False, cached=True)
    assert seen(thread)[0] == contents(service) == ["bb", "cc"]


@pytest.mark.parametrize("conditional", [False, True])
def test_a_commit_sent_again_stores_and_costs_nothing(service, opened, conditional):
    say(opened(), "first")
    key = ThreadKey(Owner(service.tenant, "ann"), "x", "t")
    first, second = (service.connect()._backend.thread(key) for _ in range(2))
    head = first.head()
    second.head()
    commit = Commit(
        id="again",
        incarnation=head.incarnation,
        conditional=conditional,
        expected=head.revision,
        turns=[turnkeep.ThreadTurn("r", "assistant", "second", b'"%b"' % LARGE.hex().encode())],
        records={"large": b"b" + LARGE},
    )
    done = first.commit(commit)
    with service.bill() as cost:
        assert first.commit(commit) == second.commit(commit) == done
    assert cost.adds == 0
    assert contents(service) == ["first", "second"]


@pytest.mark.parametrize("fault", ["drop_request", "drop_reply"])
@pytest.mark.parametrize("path", [APPEND, PUT, LIST])
def test_an_exchange_that_fails_at_any_step_is_sent_whole_later(
    service, proxy, opened, path, fault
):
    thread = opened()
    say(thread, "a")
    with service.bill() as cost:
        thread.begin()
        say(thread, "b", exclusive=True)
        proxy.fault(fault, path, times=100)
        with pytest.raises(turnkeep.UnavailableError):
            thread.end()
        proxy.heal()
        thread.end()
    assert cost.adds == 2
    assert seen(opened()) == (["a", "b"], ["a", "b"])


def test_deleted_records_are_in_no_pack(service, opened):
    thread, reader = opened(), opened()
    for written in ({"doomed": b"secret" + LARGE, "kept": b"old"}, {"kept": b"new"}):
        with thread.write() as draft:
            for key, value in written.items():
                draft.put(key, value)
    seen(reader)
    with thread.write() as draft:
        draft.delete(["doomed"])
    plain, owner = service.server.keep._backend.plain, Owner(service.tenant, "ann")
    packs = [
        Pack.decode(join(plain, owner, (), envelope(item.value)))
        for item in service.internal_items()
    ]
    assert [value for pack in packs for value in pack.records.values() if value] == [b"bnew"]
    assert seen(reader) == seen(opened()) == ([], [b"new"])


def test_a_write_during_compaction_is_kept(proxy, opened):
    thread = opened()
    ref = say(thread, "a")
    proxy.fault(lambda: say(opened(), "b", exclusive=True), PUT, skip=1)
    with thread.write() as draft:
        draft.delete([ref])
    assert seen(thread) == seen(opened()) == (["a", "b"], ["b"])


def test_a_reader_who_is_far_behind_sees_packs_in_order_while_more_arrive(proxy, opened):
    def put(thread, value):
        with thread.write(cached=True) as draft:
            draft.put("head", value)

    reader, writer = opened(), opened()
    put(reader, 0)
    for value in range(1, 9):
        put(writer, value)
    proxy.fault(lambda: put(writer, 9), LIST, skip=1)
    assert seen(reader) == ([], [9])


def test_a_compaction_between_the_pages_of_a_long_thread_hides_nothing(proxy, opened, monkeypatch):
    def prune():
        with writer.write() as draft:
            draft.delete(["k0"])

    for module in (store, pack_log):
        monkeypatch.setattr(module, "MAX_PAGE", 40)
    writer = opened()
    for number in range(42):
        with writer.write(cached=True) as draft:
            draft.put(f"k{number}", number)
    proxy.fault(prune, LIST, skip=1)
    assert seen(opened()) == ([], [*range(1, 42)])


def test_working_memory_does_not_pile_up_packs(service, opened, monkeypatch):
    monkeypatch.setattr(threads, "_WORKING_PACKS", 4)
    thread = opened(WORKING_SOURCE)
    for number in range(12):
        with thread.write() as draft:
            draft.put("pad", number)
    assert len(service.internal_items()) <= 6
    assert seen(opened(WORKING_SOURCE)) == ([], [11])


def test_racing_updates_and_prunings_through_faults_lose_nothing(service, proxy, opened):
    def count(draft):
        number = draft.get("count") or 0
        draft.add("assistant", str(number))
        draft.put("count", number + 1)
        draft.put(f"step{number}", number)
        if number % 4 == 3:
            draft.delete([f"step{number - 1}"])

    def work(thread):
        for _ in range(4):
            thread.update(count)

    workers = [opened() for _ in range(4)]
    proxy.chaos(0.08, seed=1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, workers))
    proxy.heal()
    numbers = [str(number) for number in range(16)]
    kept = [number for number in range(17) if number % 4 != 2]
    assert all(seen(thread) == (numbers, kept) for thread in (*workers, opened()))
    assert contents(service) == numbers
