import io
import json
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cli import run
from turnkeep import ValidationError
from turnkeep_tools.transfer import json_stream
from turnkeep_tools.transfer.times import read_time

CHAT = [
    {"role": "user", "content": "I moved to Köln last week.", "time": "2024-03-14T09:30:00Z"},
    {"role": "assistant", "content": "Really?"},
    {"role": "user", "content": "yes"},
    {"role": "user", "content": "yes"},
]
LINES = "\n".join(json.dumps(message, ensure_ascii=False) for message in CHAT)

on_sqlite = pytest.mark.backends("sqlite")


@pytest.fixture
def load(place, tmp_path):
    def load(data, *options):
        file = tmp_path / "chat.json"
        file.write_bytes(data if isinstance(data, bytes) else data.encode())
        return run(place, "import", file, "--user", "ann", "--session", "s", "--json", *options)

    return load


def test_a_backfill_is_dated_from_its_messages_and_stored_once(load, ann):
    assert load(json.dumps(CHAT[:3])).json == {"stored": 3, "present": 0}
    assert load(LINES).json == {"stored": 1, "present": 3}
    assert load('{"role": "user", "content": "yes"}').json["stored"] == 1
    ann.keep.wait()
    [fact] = ann.memory.list()
    assert "March 2024" in fact.text


@on_sqlite
@pytest.mark.parametrize(
    "data",
    [
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.replace("\n", "\r").encode("utf-16"),
        LINES.replace('"role"', '"Role "')
        .replace('"user"', '" USER"')
        .replace("time", "Timestamp"),
        json.dumps({"messages": CHAT}, indent=2),
        LINES.replace("2024-03-14T09:30:00Z", "14/03/2024 9:30 AM"),
        LINES.replace('"2024-03-14T09:30:00Z"', '"09:30", "date": "2024-03-14"'),
        LINES.replace('"2024-03-14T09:30:00Z"', '"10:30:00+01:00", "date": "2024-03-14"'),
        LINES.replace('"2024-03-14T09:30:00Z"', '1710408600, "date": "2024-03-14"'),
    ],
    ids=["BOM, CRLF", "UTF-16, CR", "case", "wrapped", "local", "apart", "zone apart", "two times"],
)
def test_a_file_as_people_save_it_gives_the_same_turns(load, data):
    assert load(LINES, "--no-jobs").json["stored"] == 4
    assert load(data, "--no-jobs").json == {"stored": 0, "present": 4}


@on_sqlite
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"role": "user", "content": "cut', "not valid JSON"),
        (b'{"role": "user"}', "no 'content'"),
        (b'{"role": "user", "content": "a", "content": "b"}', "twice"),
        (b'{"role": "user", "content": "K\xf6ln"}', "UTF-8"),
        (b'{"role": "user", "content": "x", "time": "01/02/2024"}', "--day-first"),
        (b'{"a":' * 100_000, "too deeply"),
        (b"role,content", "JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_nothing_is_stored(load, ann, bad, cause):
    result = load(LINES.encode() + b"\n\n" + bad + b"\n" + LINES.encode())
    assert result.code == 2
    assert result.err.startswith("Error: Line 6: ")
    assert cause in result.err
    assert ann.history.list("s") == []


@on_sqlite
def test_equal_words_stay_two_turns_when_their_time_comes_round_again(load):
    days = ["2024-03-14", "2024-03-15", "2024-03-14"]
    chat = json.dumps([{"role": "user", "content": "yes", "date": day} for day in days])
    assert load(chat, "--no-jobs").json == {"stored": 3, "present": 0}
    assert load(chat, "--no-jobs", "--rate", "inf").json == {"stored": 0, "present": 3}


@on_sqlite
def test_the_rate_is_kept(load, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    load(LINES, "--rate", "0.001", "--no-jobs")
    assert [round(pause, -3) for pause in pauses] == [0, 1000, 2000, 3000]


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-04 10:30:00+01:00",
        "2024/03/04 09:30",
        "04.03.2024 09:30",
        "March 4, 2024 9:30 am",
        "Mon, 04 Mar 2024 09:30:00 GMT",
        "Mon Mar 04 2024 11:30:00 GMT+0200 (Eastern European Standard Time)",
        1709544600,
        1709544600.0,
        "1709544600000",
        1709544600000000,
    ],
)
def test_times_are_read_however_they_are_spelt(spelling):
    assert read_time(spelling, day_first=True) == datetime(2024, 3, 4, 9, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "spelling", ["3/4/2024", "09:30", "March 4", "2024-03-04 09:30 CST", 12, True]
)
def test_a_time_that_could_mean_two_things_is_refused(spelling):
    with pytest.raises(ValidationError):
        read_time(spelling, day_first=None)


@given(
    st.lists(st.dictionaries(st.text(), st.text() | st.integers() | st.booleans()), max_size=5),
    st.sampled_from([None, 2]),
    st.integers(1, 40),
)
def test_objects_are_read_whole_wherever_a_chunk_ends(objects, indent, chunk):
    text = json.dumps(objects, indent=indent, ensure_ascii=bool(indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_CHUNK", chunk)
        found = list(json_stream.read_objects(io.BytesIO(text.encode())))
    assert [value for _, value in found] == objects
    assert all("{" in text.split("\n")[line - 1] for line, _ in found)
