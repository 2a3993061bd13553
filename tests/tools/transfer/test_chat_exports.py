"""The exports that people download from ChatGPT and Claude."""

import json
import re
import zipfile
from datetime import UTC, datetime

import pytest

from tests.support.cli import run
from tests.support.control import facts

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
