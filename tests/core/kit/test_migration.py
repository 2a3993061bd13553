import pytest

import turnkeep
from turnkeep.kit import Migration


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
