import asyncio

import pytest

import turnkeep
from turnkeep.kit import Migration, migration_twin
from turnkeep_memory.search.days import day_labels


def test_a_bad_thing_stops_no_other_and_is_named_at_the_end():
    copied = []

    def copy(batch):
        if 3 in batch:
            raise turnkeep.ValidationError("it is too large")
        copied.extend(batch)
        return len(batch)

    with (
        pytest.raises(turnkeep.DataError, match=r"^1 could not.*\nItem 3: it is too large$"),
        Migration(progress=False) as migration,
    ):
        count = migration.copy_batches("Item", range(10), copy, size=4)
    assert (count, copied) == (9, [0, 1, 2, 4, 5, 6, 7, 8, 9])


def test_an_outage_ends_it_at_once(capsys):
    def copy(thread_id):
        tried.append(thread_id)
        raise {"a": turnkeep.DataError, "b": turnkeep.UnavailableError}[thread_id]("down")

    tried = []
    with pytest.raises(turnkeep.UnavailableError), Migration() as migration:
        migration.copy("Thread", "abc", copy)
    assert tried == ["a", "b"]
    out, err = capsys.readouterr()
    assert out == "" and "Threads" in err and "1/3" in err


def test_a_damaged_row_is_named_by_its_error_and_not_by_its_words():
    with pytest.raises(turnkeep.DataError) as raised, Migration(progress=False) as migration:
        total = migration.copy("Chat", [0, 1], lambda i: int(["my secret", "7"][i]))
    assert total == 7
    assert "Chat 0: ValueError in tests." in str(raised.value) and "secret" not in str(raised.value)


async def test_async_calls_share_one_loop_which_under_amigrate_is_the_callers():
    async def loop():
        return asyncio.get_running_loop()

    def migrate():
        with Migration(progress=False) as migration:
            return {migration.wait(loop()), migration.wait(loop())}

    assert await migration_twin(migrate)() == {await loop()}
    [own] = migrate()
    assert own.is_closed()


def say(user, session_id, text, when=None):
    user.history.append(session_id, [{"role": "user", "content": text, "occurred_at": when}])
    user.keep.wait()


def test_an_undated_message_never_overrides_a_dated_one(ann):
    say(ann, "new", "I moved to Berlin.", "2020-05-04")
    for text in ("I live in Lisbon.", "I work at Acme.", "I now work at Globex."):
        say(ann, "old", text, turnkeep.undated())
    say(ann, "old", "I adopted a cat yesterday.", turnkeep.undated())
    say(ann, "old", "The report is due on 10 May.", turnkeep.undated())
    say(ann, "new", "The report is now due on 20 May.", "2020-05-05")

    facts = {fact.text for fact in ann.memory.list()}
    assert facts >= {"I moved to Berlin.", "I now work at Globex.", "I adopted a cat yesterday."}
    home, report = (ann.brief(q).text for q in ("Where do I live?", "When is the report due?"))
    assert "Berlin" in home and "Lisbon" not in home and "Acme" not in home
    assert "date unknown: The report is due on 10 May." in report
    assert "2020-05-05 (newer): The report is now due on 20 May." in report
    assert "1970" not in home + report
    assert day_labels(turnkeep.undated()) == []  # Or "in January" would find it.


@pytest.mark.backends("sqlite")
def test_an_undated_message_that_is_imported_again_stays_forgotten(ann):
    say(ann, "old", "I live in Lisbon.", turnkeep.undated())
    ann.memory.forget(ann.memory.list()[0].id)
    say(ann, "again", "I live in Lisbon.", turnkeep.undated())
    assert ann.brief("Where do I live?").text == ""
