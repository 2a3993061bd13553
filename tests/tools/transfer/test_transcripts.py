import io
import json
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cli import run
from turnkeep import ValidationError
from turnkeep_tools.transfer import files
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
        LINES.replace('"2024-03-14T09:30:00Z"', '{"nanos": 500000000, "seconds": 1710408600}'),
        LINES.replace('"2024-03-14T09:30:00Z"', '{"$date": {"$numberLong": "1710408600000"}}'),
    ],
    ids=[
        "BOM, CRLF",
        "UTF-16, CR",
        "case",
        "wrapped",
        "local",
        "apart",
        "zone apart",
        "two times",
        "protobuf",
        "MongoDB",
    ],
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
        (b'{"role": "user", "utterance": "Hello"}', "other fields are utterance"),
        (b'{"content": "Hello"}', "no 'role'"),
        (b'{"role": "user", "content": "a", "content": "b"}', "twice"),
        (b'{"role": "user", "content": "K\xf6ln"}', "UTF-8"),
        (b'{"role": "user", "content": "x", "time": "01/02/2024"}', "--day-first"),
        (b'{"role": "user", "content": "x", "time": "2204-03-14"}', "in the future"),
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


@pytest.mark.parametrize(("spelling", "day_first"), [("03/14/2024", True), ("14.3.24", False)])
def test_a_date_that_contradicts_the_given_order_is_refused(spelling, day_first):
    with pytest.raises(ValidationError, match="does not fit"):
        read_time(spelling, day_first=day_first)


@given(
    st.lists(st.dictionaries(st.text(), st.text() | st.integers() | st.booleans()), max_size=5),
    st.sampled_from([None, 2]),
)
def test_objects_are_read_exactly_from_a_list_or_from_lines(objects, indent):
    escaped = [{**each, "odd": ["\ud83d", 2**70, 0.1]} for each in objects]
    for text in (json.dumps(escaped, indent=indent), "\n".join(map(json.dumps, escaped))):
        assert [value for _, value in files.read_objects(io.BytesIO(text.encode()))] == escaped


SAID, REPLY, AT = "I live in Lisbon.", "Nice!", "2024-03-04T09:30:00+00:00"


def rows(role, text, asker="user", answerer="assistant", wrap=lambda words: words, time="time"):
    return [{role: asker, text: wrap(SAID), time: AT}, {role: answerer, text: wrap(REPLY)}]


SHAPES = {
    "text": rows("role", "text", time="create_time"),
    "other case": rows("Sender", "Text", "Human", "BOT", time="CreatedAt"),
    "Gemini": {"contents": rows("role", "parts", "user", "model", lambda t: [{"text": t}])},
    "Gemini's thoughts": rows("role", "parts", wrap=lambda t: [{"text": "?", "thought": True}, t]),
    "AI Studio": {"chunkedPrompt": {"chunks": rows("role", "text", "user", "model")}},
    "ShareGPT": [{"id": "a", "conversations": rows("from", "value", "human", "gpt")}],
    "LangChain": rows("type", "data", "human", "ai", lambda t: {"content": t}),
    "agent log": rows("type", "message", wrap=lambda t: {"content": [{"type": "text", "text": t}]}),
    "Assistants API": rows(
        "role", "content", wrap=lambda t: [{"type": "text", "text": {"value": t}}]
    ),
    "LlamaIndex": rows("role", "blocks", wrap=lambda t: [{"block_type": "text", "text": t}]),
    "reasoning": rows("role", "parts", wrap=lambda t: [{"Type": "Reasoning", "Text": "?"}, t]),
    "null content": [row | {"content": None} for row in rows("role", "message")],
}


@on_sqlite
@pytest.mark.parametrize("shape", SHAPES)
def test_common_shapes_give_their_text_role_and_time(load, ann, shape):
    assert load(json.dumps(SHAPES[shape]), "--no-jobs").json["stored"] == 2
    assert [(t.role, t.content, t.occurred_at.isoformat()) for t in ann.history.list("s")] == [
        ("user", SAID, AT),
        ("assistant", REPLY, AT),
    ]


@on_sqlite
def test_what_has_no_text_or_date_is_reported_and_overrides_nothing(load, ann):
    ann.memory.add("I live in Berlin.")
    image = {"role": "user", "parts": [{"inline_data": {"mime_type": "image/png", "data": "AA=="}}]}
    result = load(json.dumps([{"role": "user", "text": SAID}, image]))
    assert "1 of the messages have no text" in result.err
    assert "2 of the messages have no date" in result.err
    assert ann.history.list("s")[1].payload["parts"] == image["parts"]
    assert [fact.text for fact in ann.memory.list()] == ["I live in Berlin."]


@on_sqlite
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (json.dumps(CHAT, indent=1)[:-9], "cut short"),
        ('[{"role": "user", "text": "a", "text": "b"}]', "twice"),
        ("[" * 100_000, "too deeply"),
        ('["hello"]', "JSON object"),
        ("[]", "no messages"),
        (json.dumps([CHAT[0] | {"UserId": name} for name in (1, 2)]), "several users"),
        (json.dumps(SHAPES["ShareGPT"] * 2), "Leave out --session"),
        (b"PK\x03\x04 cut", "zip cannot be read"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_bad_document_stores_nothing(load, ann, data, cause):
    result = load(data)
    assert (result.code, cause in result.err) == (2, True), result.err
    assert ann.history.list("s") == []


@on_sqlite
def test_tool_calls_are_read_in_other_letter_case_and_as_responses_items(load, ann):
    call = {"name": "pay", "arguments": "{}"}
    messages = [
        {"Role": "Assistant", "Content": None, "Tool_Calls": [{"id": "1", "function": call}]},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "2", **call},
        {"type": "function_call_output", "call_id": "2", "output": "Paid."},
    ]
    assert load(json.dumps(messages), "--no-jobs").json["stored"] == 3
    first, second, result = ann.history.list("s")
    assert (first.tool_calls[0].name, second.payload) == ("pay", messages[2])
    assert (second.role, result.role, result.content) == ("assistant", "tool", "Paid.")
