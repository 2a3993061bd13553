"""The exports that people download from ChatGPT and Claude."""

import json
import re
import secrets
import zipfile
from datetime import UTC, datetime

import pytest

import turnkeep
from tests.support.cli import run
from tests.support.control import facts
from turnkeep import Attachment, ToolCall, ToolResult

MARCH, JUNE = (datetime(2024, month, 4, 9, 30, tzinfo=UTC) for month in (3, 6))
OSLO, LISBON, BERLIN = "I live in Oslo.", "I live in Lisbon.", "I moved to Berlin."


def chatgpt(name, title, when, said):
    """The user's first message was edited from OSLO to `said`."""

    def node(key, parent, role, content, **more):
        message = {"id": name + key, "author": {"role": role}, "content": content} | more
        return {"id": key, "parent": parent, "message": {"create_time": when.timestamp()} | message}

    def text(*parts):
        return {"content_type": "text", "parts": list(parts)}

    hidden = {"create_time": None, "metadata": {"is_visually_hidden_from_conversation": True}}
    profile = {"content_type": "user_editable_context", "user_profile": "I am a pilot."}
    image = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://file-1"}
    nodes = [
        {"id": "root", "parent": None, "message": None},
        node("system", "root", "system", text(""), **hidden),
        node("profile", "system", "user", profile),
        node("ask", "profile", "user", text(image, said) | {"content_type": "multimodal_text"}),
        node("think", "ask", "assistant", {"content_type": "thoughts", "thoughts": []}),
        node("reply", "think", "assistant", text("Lovely."), create_time=None),
        node("old", "profile", "user", text(OSLO)),
    ]
    about = {"title": title, "create_time": when.timestamp(), "current_node": "reply"}
    return about | {"conversation_id": name, "mapping": {each["id"]: each for each in nodes}}


def claude(name, title, when, said):
    def message(key, parent, sender, text, *blocks):
        return {
            "uuid": name + key,
            "parent_message_uuid": parent and name + parent,
            "sender": sender,
            "text": text,
            "content": list(blocks),
            "created_at": f"{when:%Y-%m-%dT%H:%M:%S.%fZ}",
            "attachments": [{"file_name": "cv.txt", "extracted_content": "I am a pilot."}],
        }

    blocks = {"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Lovely."}
    messages = [
        message("old", None, "human", OSLO),
        message("ask", None, "human", said),
        message("reply", "ask", "assistant", "Hm. Lovely.", *blocks),
    ]
    return {"uuid": name, "name": title, "chat_messages": messages}


def capitalise(field):
    is_a_nodes_id = field[1] in ("root", "system", "profile", "ask", "think", "reply", "old")
    return field[0] if is_a_nodes_id else field[0].title()


def chats(service):
    return [service("new", "Moving", JUNE, BERLIN), service("old", None, MARCH, LISBON)]


@pytest.mark.backends("sqlite", "postgres", "http", "packed")
@pytest.mark.parametrize("service", [chatgpt, claude])
def test_each_conversation_is_a_dated_session_on_its_current_branch(place, service, tmp_path):
    with zipfile.ZipFile(file := tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("shared_conversations.json", '[{"id": "x"}]')
        for number, chat in enumerate(chats(service)):
            archive.writestr(f"export/conversations-{number:03}.json", json.dumps([chat]))
    result = run(place, "import", file, "--user", "ann", "--no-jobs")
    assert "2 of the messages were left out as not on" in result.err

    ann = place.connect(embedder=None).user("ann")
    assert [(t.role, t.content, t.occurred_at) for t in ann.history.list("old")] == [
        ("user", LISBON, MARCH),
        ("assistant", "Lovely.", MARCH),
    ]
    assert facts(ann) == [BERLIN]
    sessions = ann.history.sessions()
    assert {each.id: each.title for each in sessions} == {"new": "Moving", "old": None}
    if place.kind != "packed":
        assert [(each.id, each.updated_at) for each in sessions] == [("new", JUNE), ("old", MARCH)]

    ann.history.update("new", title="Renamed")
    resaved = json.dumps(chats(service), indent=1).replace("\n", "\r\n")
    resaved = re.sub(r'"(\w+)":', capitalise, resaved.replace('"attachments"', '"files"'))
    file.write_bytes(resaved.encode("utf-8-sig"))
    assert run(place, "import", file, "--user", "ann", "--no-jobs", "--json").json["stored"] == 0
    assert ann.history.session("new").title == "Renamed"


@pytest.mark.backends("sqlite")
def test_one_bad_conversation_is_named_and_none_is_stored(place, ann, tmp_path):
    good, bad = chats(claude)
    bad["chat_messages"][-1]["created_at"] = "last spring"
    (file := tmp_path / "conversations.json").write_text(json.dumps([good, bad]))
    result = run(place, "import", file, "--user", "ann")
    assert result.err.startswith("Error: Item 2, message 2: the time 'last spring'")
    assert ann.history.sessions() == []


@pytest.fixture
def load(place, tmp_path):
    def load(chats, *options):
        (file := tmp_path / "conversations.json").write_text(json.dumps(chats))
        return run(place, "import", file, "--user", "ann", "--no-jobs", *options)

    return load


@pytest.fixture
def ann(place):
    return place.connect(embedder=None).user("ann")


either_way = pytest.mark.parametrize("options", [(), ("--session", "c")], ids=["own", "named"])


@pytest.mark.backends("sqlite", "packed")
@either_way
def test_a_second_import_follows_a_change_of_branch(load, ann, options):
    chat = chatgpt("c", "Moving", MARCH, "I am vegan.")
    for node, said in [("old", [OSLO]), ("reply", ["I am vegan.", "Lovely."]), ("old", [OSLO])]:
        assert load([chat | {"current_node": node}], *options).code == 0
        assert [turn.content for turn in ann.history.list("c", current=True)] == said
        assert facts(ann) == said[:1]
    assert ann.history.session("c").title == "Moving"


@pytest.mark.backends("sqlite", "packed")
@either_way
def test_a_chat_that_was_not_to_be_remembered_teaches_nothing(load, ann, options):
    result = load([chatgpt("c", None, MARCH, LISBON) | {"is_do_not_remember": True}], *options)
    assert "2 of the messages are in a chat that is marked" in result.err
    assert (len(ann.history.list("c")), facts(ann)) == (2, [])


@pytest.mark.backends("sqlite", "http", "packed")
@either_way
def test_chatgpts_tool_messages_and_files_are_parts(load, ann, options):
    def image(name):
        return {"content_type": "image_asset_pointer", "asset_pointer": f"file-service://{name}"}

    uploads = {"attachments": [{"id": "file-1", "name": "map.png", "mime_type": "image/png"}]}
    rows = [
        ("user", "all", {"parts": [image("file-1"), LISBON]}, {"metadata": uploads}),
        ("assistant", "python", {"content_type": "code", "text": "1 / 0"}, {}),
        ("tool", "all", {"content_type": "system_error", "text": "Division by zero"}, {}),
        ("assistant", "dalle.text2im", {"parts": ['{"prompt": "A tram"}']}, {}),
        ("tool", "all", {"content_type": "multimodal_text", "parts": [image("file-2")]}, {}),
        ("assistant", "all", {"parts": ["Here it is."]}, {}),
    ]
    mapping = {}
    for n, (role, recipient, content, more) in enumerate(rows):
        author = {"role": role, "name": rows[n - 1][1] if role == "tool" else None}
        message = {"id": f"m{n}", "author": author, "recipient": recipient, "content": content}
        mapping[f"m{n}"] = {"parent": f"m{n - 1}", "message": message | more}
    assert load([{"id": "c", "mapping": mapping}], *options).code == 0

    turns = ann.history.list("c")
    failure = ToolResult(call_id="m1", name="python", output="Division by zero", failed=True)
    drawn = ToolResult(call_id="m3", name="dalle.text2im", output="")
    assert [(turn.role, turn.content, turn.parts) for turn in turns] == [
        ("user", LISBON, [Attachment(name="map.png", media_type="image/png")]),
        ("assistant", "", [ToolCall(id="m1", name="python", arguments="1 / 0")]),
        ("tool", "Division by zero", [failure]),
        (
            "assistant",
            "",
            [ToolCall(id="m3", name="dalle.text2im", arguments={"prompt": "A tram"})],
        ),
        ("tool", "", [drawn, Attachment(name="file-2")]),
        ("assistant", "Here it is.", []),
    ]
    assert turns[0].payload["original_content"] == rows[0][2]
    assert facts(ann) == [LISBON]


@pytest.mark.backends("sqlite", "http", "packed")
@either_way
def test_claudes_attachments_and_tool_uses_are_parts(load, ann, options):
    chat = claude("c", None, MARCH, LISBON)
    _, ask, reply = chat["chat_messages"]
    ask["files"] = [{"file_name": "cv.txt"}, {"File_Name": "tram.jpg"}]
    pasted = {"file_name": "", "file_type": "txt", "extracted_content": "I am a chef."}
    use = {"type": "tool_use", "id": "1", "name": "search", "input": {"for": "trams"}}
    reply |= {"text": "Lovely.", "content": [use], "attachments": []}
    paste = ask | {"uuid": "p", "parent_message_uuid": reply["uuid"], "text": "", "files": []}
    chat["chat_messages"].append(paste | {"attachments": [pasted, pasted]})
    assert load([chat], *options).code == 0

    cv = Attachment(name="cv.txt", media_type="text/plain")
    assert [(turn.content, turn.parts) for turn in ann.history.list("c")] == [
        (LISBON, [cv, Attachment(name="tram.jpg", media_type="image/jpeg")]),
        ("Lovely.", [ToolCall(id="1", name="search", arguments={"for": "trams"})]),
        ("", [Attachment(media_type="text/plain")] * 2),
    ]
    assert facts(ann) == [LISBON]


@pytest.mark.backends("sqlite")
def test_a_file_or_a_result_in_a_users_message_is_not_their_words(load, ann):
    pilot = "I am a pilot."
    messages = [
        {"role": "user", "content": [{"type": "search_result", "content": [{"text": pilot}]}]},
        {"role": "user", "parts": [{"type": "tool_call_response", "result": pilot}]},
        {"role": "user", "parts": [{"type": "file", "content": pilot}, {"text": LISBON}]},
        {"type": "ai", "data": {"content": "", "tool_calls": [{"id": "1", "name": "job"}]}},
        {"role": "tool", "content": [{"type": "tool-result", "result": pilot}]},
    ]
    assert load([{"id": "c", "messages": messages}]).code == 0
    turns = ann.history.list("c")
    assert [turn.content for turn in turns] == ["", "", LISBON, "", pilot]
    assert [call.name for call in turns[3].tool_calls] == ["job"]
    assert facts(ann) == [LISBON]


@pytest.mark.backends("sqlite")
def test_what_would_merge_two_people_or_two_chats_is_refused(load, ann):
    team = [chat | {"account": {"uuid": chat["uuid"]}} for chat in chats(claude)]
    assert "Item 2: the file has the chats of several users" in load(team).err
    namesakes = [chat | {"uuid": "1"} for chat in chats(claude)]
    assert "Item 2: another conversation has its id" in load(namesakes).err
    assert ann.history.sessions() == []
    assert load(team[:1] * 2).code == 0


@pytest.mark.backends("sqlite")
def test_a_dated_chat_with_no_id_grows_in_its_session(load, ann):
    hello = {"role": "user", "content": "Hello.", "time": MARCH.isoformat()}
    load({"messages": [hello]})
    load([{"messages": [hello, {"role": "assistant", "content": reply}]} for reply in "ab"])
    assert [each.turns for each in ann.history.sessions()] == [2, 2]


@pytest.mark.backends("sqlite")
def test_messages_are_recognised_after_a_move_from_an_encrypted_database(
    load, ann, tmp_path, monkeypatch
):
    old, key = tmp_path / "old.db", secrets.token_urlsafe(32)
    with monkeypatch.context() as patch:
        patch.setenv("TURNKEEP_ENCRYPTION_KEY", key)
        load(chats(claude), "--url", old)
    with turnkeep.connect(old, encryption_key=key, embedder=None) as keep:
        ann.keep.load(keep.export())
    assert load(chats(claude), "--json").json["stored"] == 0
