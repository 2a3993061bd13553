from concurrent.futures import ThreadPoolExecutor

import pytest

from turnkeep import OwnershipError


def start(directory, name, user_id):
    thread = directory.claim(name, user_id=user_id)
    with thread.write(cached=True) as draft:
        draft.put("head", draft.add("assistant", "Hello"))
    return thread


def test_the_first_write_fixes_the_user(place):
    first, second = (place.connect().directory("test") for _ in range(2))
    assert first.find("t", user_id="bob") is None
    start(first, "t", "ann")
    for directory in (first, second):
        with pytest.raises(OwnershipError):
            directory.find("t", user_id="bob")
        with pytest.raises(OwnershipError):
            directory.claim("t", user_id="bob")
        assert directory.find("t").user.id == "ann"
    assert [thread.session_id for thread in second.all()] == ["t"]


def test_threads_with_no_user_are_open_to_all_and_apart(keep):
    directory = keep.directory("test")
    one, two = start(directory, "one", None), start(directory, "two", None)
    assert one.user != two.user
    assert directory.find("one", user_id="bob").user == one.user


@pytest.mark.parametrize("remove", [lambda t: t.delete(), lambda t: t.user.keep.sweep(idle=0)])
@pytest.mark.parametrize(("user_id", "facts_left"), [(None, 0), ("ann", 1)])
def test_facts_outlive_a_thread_only_if_it_has_a_user(keep, remove, user_id, facts_left):
    directory = keep.directory("test")
    thread = directory.claim("t", user_id=user_id)
    with thread.write(cached=True) as draft:
        draft.put("head", draft.add("user", "I am allergic to peanuts."))
    keep.wait()
    assert len(thread.user.memory.list()) == 1
    remove(thread)
    assert len(directory.claim("t", user_id=user_id).user.memory.list()) == facts_left


@pytest.mark.parametrize("remove", [lambda t: t.delete(), lambda t: t.user.erase()])
def test_a_deleted_id_is_free_again(place, remove):
    first, second = (place.connect().directory("test") for _ in range(2))
    start(first, "t", "ann")
    remove(second.find("t"))
    assert second.all() == []
    start(second, "t", "bob")
    assert first.find("t").user.id == "bob"
    with pytest.raises(OwnershipError):
        first.claim("t", user_id="ann")


def test_one_of_several_racing_claims_wins(place):
    def claim(directory, user_id):
        try:
            return directory.claim("t", user_id=user_id).user.id
        except OwnershipError:
            return None

    directories = [place.connect().directory("test") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        winners = list(filter(None, pool.map(claim, directories, "abcd")))
    assert winners == [directories[0].find("t").user.id]


def test_a_copy_keeps_the_user_and_cannot_land_in_another_thread(keep):
    directory = keep.directory("test")
    start(directory, "t", "ann"), start(directory, "bobs", "bob"), start(directory, "open", None)
    directory.copy("t", "copy")
    assert [turn.content for turn in keep.user("ann").history.list("copy")] == ["Hello"]
    for target in ("bobs", "open"):
        with pytest.raises(OwnershipError):
            directory.copy("t", target)
