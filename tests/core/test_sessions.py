"""Titles, waiting threads, the current chat, and the one form of tool calls."""

import base64
import random

import pytest

from turnkeep import Attachment, ToolCall, ToolResult, UnsupportedError, ValidationError

pytestmark = pytest.mark.backends("sqlite", "postgres", "http", "packed")

HELLO = [{"role": "user", "content": "Hello."}]
ROLES = {"q": "user", "a": "assistant", "S": "summary", "t": "tool", "s": "system"}
PICTURE = base64.b64encode(random.Random(0).randbytes(3000)).decode()


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)


def change(user, before, now, session="chat", **options):
    """Change a conversation. A word is a ref and a text, and its initial gives the role."""
    with user.thread(session, source="test").write() as draft:
        stored = {turn.ref for turn in draft.log()}
        for ref in now.split():
            if ref not in stored:
                draft.add(ROLES[ref[0]], ref, ref=ref, extract=False)
        if not f"{now} ".startswith(f"{before} ".lstrip()) or options:
            draft.follow(before.split(), now.split(), **options)


def chat(user, session="chat"):
    """Return the current chat, having checked that pages add up to it."""
    whole, paged = user.history.list(session, current=True), []
    while page := user.history.list(
        session, current=True, limit=2, before=paged[0].id if paged else None
    ):
        paged[:0] = page
    assert paged == whole
    return " ".join(turn.content for turn in whole)


def test_a_title_and_metadata_come_before_the_first_turn_and_go_with_the_session(place, ann):
    other = place.connect(embedder=None).user("ann").history
    ann.history.update("trip", title="Oslo \0 \ud800", metadata={"folder": "travel"})
    info = other.session("trip")
    assert (info.title, info.metadata) == ("Oslo \0 \ud800", {"folder": "travel"})
    assert (info.turns, info.sources, info.waiting, "Oslo" in repr(info)) == (0, (), False, False)

    ann.history.append("trip", HELLO)
    ann.history.append("later", HELLO)
    other.update("trip", title="Bergen")
    listed = [(s.id, s.title, s.metadata, s.turns) for s in ann.history.sessions()]
    assert listed == [("later", None, {}, 1), ("trip", "Bergen", {"folder": "travel"}, 1)]
    assert ann.keep.user("bob").history.session("trip") is None

    ann.history.update("trip", title="")
    assert other.session("trip").title is None
    other.delete("trip", source="api")
    assert ann.history.session("trip") is None
    ann.history.update("trip", title="New")
    assert other.session("trip").metadata == {}


@pytest.mark.parametrize("remove", [lambda u: u.erase(), lambda u: u.keep.sweep(idle=0)])
def test_a_session_with_only_a_title_is_erased_and_swept(ann, remove):
    ann.history.update("trip", title="Oslo")
    remove(ann)
    assert ann.history.sessions() == []


def test_sessions_are_filtered_by_metadata_before_the_limit(ann):
    for n in range(4):
        ann.history.update(f"s{n}", metadata={"n": n, "odd": n % 2 == 1})
    ids = lambda **options: [info.id for info in ann.history.sessions(**options)]  # noqa: E731
    assert ids(filter={"odd": False}, limit=1) == ["s2"]
    assert ids(filter={"n": {"$gte": 1}}, offset=1) == ["s2", "s1"]
    assert ids(filter=lambda metadata: metadata["n"] == 3) == ["s3"]


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize(
    "bad", [{}, {"title": 1}, {"title": "x" * 2**21}, {"title": "a", "metadata": {"a": b""}}]
)
def test_a_bad_update_changes_nothing(ann, bad):
    with pytest.raises(ValidationError, match=r"title|metadata"):
        ann.history.update("trip", **bad)
    assert ann.history.sessions() == []


@pytest.mark.backends("packed")
def test_a_service_that_cannot_stop_remembering_refuses_the_whole_update(ann):
    with pytest.raises(UnsupportedError):
        ann.history.update("trip", title="Secret", remember=False)
    assert ann.history.sessions() == []


@pytest.mark.backends("sqlite")
def test_titles_and_parts_are_encrypted_and_exported(tmp_path, keep):
    import turnkeep

    key = base64.urlsafe_b64encode(bytes(32)).decode()
    with turnkeep.connect(tmp_path / "secret.db", encryption_key=key, embedder=None) as secret:
        ann = secret.user("ann")
        ann.history.update("chat", title="Oslo", metadata={"with": "Marit"})
        change(ann, "", "q1 a1")
        change(ann, "q1 a1", "q2 a1")
        with ann.thread("chat", source="test").write() as draft:
            draft.add("assistant", "a2", parts=[ToolCall(id="1", name="book", arguments="Bergen")])
            draft.set_waiting([{"ask": "Tromsø?"}])
        keep.load(ann.export())
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("secret.db*"))
    assert not [word for word in (b"Oslo", b"Marit", b"Bergen", b"Troms") if word in stored]

    ann = keep.user("ann")
    info = ann.history.session("chat")
    assert (info.title, info.waiting_on, chat(ann)) == ("Oslo", ({"ask": "Tromsø?"},), "q2 a1 a2")
    assert ann.history.list("chat")[-1].tool_calls[0].arguments == "Bergen"


def test_a_thread_waits_until_it_says_otherwise(ann):
    thread = ann.thread("chat", source="test")
    with thread.write() as draft:
        draft.set_waiting([{"ask": "Book it?"}])
    with thread.write() as draft:
        draft.put("later", 1)
    [info] = ann.history.sessions()
    assert (info.waiting, info.waiting_on) == (True, ({"ask": "Book it?"},))

    with thread.write() as draft:
        draft.set_waiting([])
    assert not ann.history.session("chat").waiting
    adds = ann.keep.usage.adds
    with thread.write() as draft:
        draft.set_waiting([])
    assert ann.keep.usage.adds == adds


def test_the_current_chat_follows_edits_summaries_and_forks(ann):
    steps = [
        ("s q1 a1 q2 a2", False, "q1 a1 q2 a2"),
        ("s q1x a1 q2 a2", False, "q1x a1 q2 a2"),  # An edit in place.
        ("s q1x a1 q2 a2x", False, "q1x a1 q2 a2x"),  # A regenerated reply.
        ("s S q2 a2x q3 a3", False, "q1x a1 q2 a2x q3 a3"),  # A summary.
        ("s q3 a3", False, "q1x a1 q2 a2x q3 a3"),  # Trimming.
        ("s q1x a1 q4 a4", True, "q1x a1 q4 a4"),  # A fork from before the summary.
        ("s q3 a3 q5", True, "q1x a1 q2 a2x q3 a3 q5"),  # And back.
        ("s q1 a1", True, "q1 a1"),
    ]
    before = ""
    for now, rewound, expected in steps:
        change(ann, before, now, **({"rewound": True} if rewound else {}))
        assert chat(ann) == expected
        before = now
    assert len(ann.history.list("chat")) == 13


def test_an_edit_outlives_its_neighbour_and_a_cleared_chat_starts_afresh(ann):
    change(ann, "", "q1 a1 q2 a2")
    change(ann, "q1 a1 q2 a2", "q1x a1 q2 a2")
    thread = ann.thread("chat", source="test")
    with thread.write() as draft:
        draft.add("assistant", "aside", ref="aside", aside=True)
        draft.delete_turns(["a1"])
    assert sorted(chat(ann).split()) == ["a2", "q1x", "q2"]

    with thread.write() as draft:
        draft.reveal(["aside", "q1"])
    assert sorted(chat(ann).split()) == ["a2", "aside", "q1x", "q2"]
    with thread.write() as draft:
        draft.clear_chat()
    change(ann, "", "q3")
    assert chat(ann) == "q3"


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("seed", range(5))
def test_after_any_rewrite_the_chat_is_the_conversation(ann, seed):
    rng, conversations = random.Random(seed), [[]]
    for step in range(25):
        now = rng.choice(conversations)
        now = [*now[: rng.randint(len(now) // 2, len(now))], f"q{step}", f"a{step}"]
        place = rng.randrange(len(now))
        now[place] = f"{now[place][0]}{step}x"
        change(ann, " ".join(conversations[-1]), " ".join(now), rewound=True)
        conversations.append(now)
        assert chat(ann).split() == now


@pytest.mark.backends("sqlite")
def test_a_page_costs_the_same_in_a_long_session(ann):
    def steps(count):
        """Count SQLite's own instructions for a page from the middle."""
        session, counted = str(count), []
        now = " ".join(f"q{i} a{i}" for i in range(count))
        change(ann, "", now, session)
        change(ann, now, now.replace("q3 ", "q3x "), session)
        ann.history.update(session, title="A second row")
        middle = ann.history.list(session)[count].id
        with ann.keep._scope.backend.tables.db.snapshot() as tx:
            tx._connection.set_progress_handler(lambda: counted.append(1), 1)
            assert len(ann.history.list(session, current=True, before=middle, limit=10)) == 10
            tx._connection.set_progress_handler(None, 1)
        return len(counted)

    assert 0 < steps(1500) < 1.2 * steps(100)


def test_pages_of_all_turns_follow_seq_across_sources_and_get_resolves_ids(ann):
    ann.history.append("chat", [{"role": "user", "content": str(n), "seq": n} for n in (2, 0, 1)])
    change(ann, "", "q1 a1")
    turns = ann.history.list("chat")
    for i, turn in enumerate(turns):
        assert ann.history.list("chat", before=turn.id, limit=2) == turns[max(i - 2, 0) : i]

    ids = [turn.id for turn in reversed(turns)]
    assert ann.history.get([*ids, "h_0", "nonsense"]) == turns[::-1]
    assert ann.keep.user("bob").history.get(ids) == []
    with pytest.raises(ValidationError, match="before"):
        ann.history.list("other", before=ids[0])


def test_parts_come_back_and_their_long_values_are_stored_once(ann):
    arguments, output = {"text": "x" * 5000}, "y" * 100_000
    many = [ToolCall(id=str(n), name="f\ud800", arguments={"n": n}) for n in range(100)]
    with ann.thread("chat", source="test").write() as draft:
        call = ToolCall(id="c", name="write", arguments=arguments)
        draft.add("assistant", "", {"deep": [arguments]}, parts=[call])
        draft.add("tool", output, parts=[ToolResult(call_id="c", output=output, failed=True)])
        url = f"data:image/png;base64,{PICTURE}"
        draft.add("user", "Look.", {"url": url}, parts=[Attachment(url=url)])
        draft.add("assistant", "", parts=many)

    turns = ann.history.list("chat")
    assert [turn.parts for turn in turns] == [
        [call],
        [ToolResult(call_id="c", name="write", output=output, failed=True)],
        [Attachment(media_type="image/png", data=PICTURE)],
        many,
    ]
    assert max(len(turn.parts_json) for turn in turns[:3]) < 200
    assert ann.history.list("chat", limit=3)[0].tool_results[0].name == "write"


def test_openai_and_anthropic_messages_give_the_same_parts(ann):
    function = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    url = {"url": f"data:image/png;base64,{PICTURE}"}
    openai = [
        {"role": "user", "content": [{"type": "image_url", "image_url": url}]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain."},
        {"role": "user", "content": "A form.", "payload": {"tool_calls": [{"function": function}]}},
    ]
    source = {"type": "base64", "media_type": "image/png", "data": PICTURE}
    use = {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}}
    text = [{"type": "text", "text": "Rain."}]
    anthropic = [
        {"role": "user", "content": [{"type": "image", "source": source}]},
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": text}]},
        {"role": "user", "content": [{"type": "text", "text": "A form."}]},
    ]
    for session, messages in {"openai": openai, "anthropic": anthropic}.items():
        ann.history.append(session, messages, extract=False)
        assert [turn.parts for turn in ann.history.list(session)] == [
            [Attachment(media_type="image/png", data=PICTURE)],
            [ToolCall(id="1", name="weather", arguments={"city": "Oslo"})],
            [ToolResult(call_id="1", name="weather", output="Rain.")],
            [],
        ]
