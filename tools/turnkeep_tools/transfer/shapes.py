"""Finds the conversations, and each message's role, text and time, in other products' JSON."""

import mimetypes
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from turnkeep._errors import ValidationError
from turnkeep._message_parts import texts
from turnkeep._messages import read_turn
from turnkeep_tools.transfer.times import join_times

Object = dict[str, Any]

_ROLES = ("role", "from", "sender", "author", "speaker", "type")
_TEXTS = ("content", "text", "parts", "value", "message", "body", "blocks", "output")
_TIMES = (
    *("occurred_at", "time", "timestamp", "created_at", "createdat", "date", "datetime", "ts"),
    *("create_time", "createtime", "created", "sent_at"),
)
_MESSAGES = (
    *("messages", "chat_messages", "conversations", "conversation"),
    *("contents", "history", "chunks", "turns"),
)
_WRAPPERS = ("chat", "chunkedprompt")
_IDS = ("conversation_id", "id", "uuid")
# These are not normalised: a message may have them, and is known by its payload.
_OTHER_IDS = ("conversationId", "session_id", "sessionId", "thread_id", "chat_id")

_OWNERS = ("user_id", "userid", "account")
_PRIVATE = ("is_do_not_remember", "is_temporary_chat")
_TITLES = ("title", "name")
_TREE = ("mapping", "parent", "current_node", "parent_message_uuid", "current_leaf_message_uuid")
# A message with one of these needs no text.
_ACTIONS = ("tool_calls", "function_call", "call_id", "refusal", "audio", "attachments", "files")
_KNOWN = frozenset(
    (*_ROLES, *_TEXTS, *_TIMES, *_MESSAGES, *_WRAPPERS, *_IDS, *_TITLES, *_TREE, *_ACTIONS)
) | {*_PRIVATE, "content_type", "tool_call_id"}
_ALIASES = {
    **dict.fromkeys(("model", "gpt", "chatgpt", "claude", "gemini", "bard", "bot"), "assistant"),
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("observation", "function_response", "function_call_output"), "tool"),
    "function_call": "assistant",
}
# In a block's type, these mark words that are not the speaker's own.
_NOT_SPOKEN = re.compile("thinking|reasoning|tool|function|result|file|document|attachment")
# ChatGPT's reasoning, and the instructions and memories that it puts before a chat.
_UNSEEN = ("thoughts", "reasoning_recap", "user_editable_context", "model_editable_context")

OFF_BRANCH = "were left out as not on their conversation's current branch"
HIDDEN = "were left out as hidden from the user: reasoning, the service's prompts, or blank"


@dataclass(slots=True, kw_only=True)
class Conversation:
    messages: list[Any]
    id: str | None = None
    title: str | None = None
    started: str = ""
    """The time as it was written."""
    is_loose: bool = False
    """True for a message that came on its own."""
    is_plain: bool = False
    """True for a bare `{"messages": [...]}`, of which several may make up one session."""
    is_private: bool = False
    """True if its user told the service not to remember it."""
    owner: str | None = None
    """The service's id for its user."""
    abandoned: set[str] = field(default_factory=set)
    """The `message_id` of each message that is not on the current branch."""
    left_out: Counter[str] = field(default_factory=Counter)


def conversations(value: Object) -> Iterator[Conversation]:
    """Yield the conversations in an object, or else the object as a loose message."""
    fields = _normalise(value)
    for wrapper in _WRAPPERS:
        if isinstance(fields.get(wrapper), dict):
            fields = fields | _normalise(fields[wrapper])
    name = _list_of_messages(fields)
    if name == "mapping":
        nodes = {key: _normalise(node) for key, node in fields["mapping"].items()}
        tree = {key: (node.get("parent"), node.get("message")) for key, node in nodes.items()}
        messages = _branch(tree, fields.get("current_node"))
        every = [_normalise(message) for _, message in tree.values() if message]
    elif name:
        messages = every = [_normalise(each) for each in fields[name]]
        if name == "conversations" and any(map(_list_of_messages, messages)):
            for each in messages:
                yield from conversations(each)
            return
        tree = {str(m.get("uuid")): (m.get("parent_message_uuid"), m) for m in messages}
        if any(str(parent) in tree for parent, _ in tree.values() if parent):
            messages = _branch(tree, fields.get("current_leaf_message_uuid"))
    else:
        messages = every = [fields]
    shown = [message for message in messages if not _is_hidden(message)]
    left_out = Counter({OFF_BRANCH: len(every) - len(messages), HIDDEN: len(messages) - len(shown)})
    if name == "mapping":
        shown = list(_chatgpt_messages(shown))
    elif name == "chat_messages":
        shown = list(map(_claude_message, shown))
    if name is None:
        yield Conversation(messages=shown, is_loose=True, left_out=left_out)
        return
    yield Conversation(
        messages=shown,
        id=_first(fields, _IDS + _OTHER_IDS),
        title=_first(fields, _TITLES),
        started=join_times(map(fields.get, _TIMES)),
        is_plain=name == "messages",
        is_private=any(fields.get(flag) is True for flag in _PRIVATE),
        owner=owner_of(fields),
        abandoned={*filter(None, map(message_id, every))}.difference(map(message_id, messages)),
        left_out=left_out,
    )


def message_id(message: object) -> str | None:
    """Return Claude's or ChatGPT's id for a message, or for a turn's payload."""
    if not isinstance(message, dict):
        return None
    name = message.get("uuid") or ("author" in message and message.get("id"))
    return str(name) if name else None


def owner_of(fields: Object) -> str | None:
    """Return the id of the user whom a conversation or a message names as its own."""
    for name, value in fields.items():
        if name.strip().lower() in _OWNERS:
            about = _normalise(value) if isinstance(value, dict) else {"id": value}
            return _first(about, _IDS)
    return None


def _list_of_messages(fields: Object) -> str | None:
    """Return the field that makes an object a conversation, or None for a message."""
    if not fields.keys().isdisjoint(("role", "from", "sender")):
        return None
    if isinstance(fields.get("mapping"), dict):
        return "mapping"
    return next((name for name in _MESSAGES if isinstance(fields.get(name), list)), None)


def _first(fields: Object, names: tuple[str, ...]) -> str | None:
    found = (fields.get(name) for name in names)
    return next(
        (text for v in found if isinstance(v, str | int) and (text := str(v).strip())), None
    )


def _branch(tree: Mapping[str, tuple[Any, Any]], leaf: object) -> list[Object]:
    """Return the messages from the root to `leaf` or, if it names none, to the last leaf added."""
    if str(leaf) not in tree:
        parents = {str(parent) for parent, _ in tree.values()}
        leaf = next((key for key in reversed(list(tree)) if key not in parents), None)
    path: dict[str, Any] = {}
    while (key := str(leaf)) in tree and key not in path:
        leaf, path[key] = tree[key]
    return [_normalise(message) for message in reversed(path.values()) if message]


def _is_hidden(message: Object) -> bool:
    content, about = message.get("content"), _lower(_lower(message).get("metadata"))
    inner = _normalise(content) if isinstance(content, dict) else {}
    if inner.get("content_type") in _UNSEEN or inner.get("parts") == [""]:
        return True
    is_marked = about.get("is_visually_hidden_from_conversation")
    return bool(is_marked or message.get("isThought") or message.get("type") == "reasoning")


def _chatgpt_messages(messages: list[Object]) -> Iterator[Object]:
    """Put tool calls, results and files in the API's form, which `Turn.parts` reads."""
    call_id = None
    for message in messages:
        fields, content = _lower(message), _lower(message.get("content"))
        author = _lower(fields.get("author"))
        role, text = str(author.get("role")).lower(), _text(message.get("content"))
        blocks = [*_text_block(text), *_chatgpt_files(content, _lower(fields.get("metadata")))]
        whole = message | {"role": role, "original_content": message.get("content")}
        if role == "assistant" and (tool := fields.get("recipient") or "all") != "all":
            call_id = message_id(message)
            call = {"type": "tool_use", "id": call_id, "name": tool, "input": text}
            yield whole | {"content": [call]}
        elif role == "tool":
            result = {"content": blocks or "", "name": author.get("name"), "tool_call_id": call_id}
            yield whole | result | {"is_error": content.get("content_type") == "system_error"}
        else:
            call_id = None if role == "user" else call_id
            yield whole | {"content": blocks} if author and len(blocks) > bool(text) else message


def _chatgpt_files(content: Object, metadata: Object) -> list[Object]:
    """An uploaded image is in both places, under one id."""
    pointers = filter(None, (part.get("asset_pointer") for part in _objects(content.get("parts"))))
    files = {(name := str(each).rpartition("/")[2]): _file_block(name, None) for each in pointers}
    for file in _objects(metadata.get("attachments")):
        block = _file_block(file.get("name"), file.get("mime_type") or file.get("mimetype"))
        files[str(file.get("id") or len(files))] = block
    return list(files.values())


def _claude_message(message: Object) -> Object:
    """Put files among the blocks, with the text if it is not there, for `Turn.parts` to read."""
    attached, content = _objects(message.get("attachments")), message.get("content") or []
    names = [file.get("file_name") for file in attached]
    attached += [f for f in _objects(message.get("files")) if f.get("file_name") not in names]
    if not isinstance(content, list) or not (attached or content):
        return message
    text = [] if any(texts(content)) else _text_block(_text(content) or _text(message.get("text")))
    files = [_file_block(file.get("file_name"), file.get("file_type")) for file in attached]
    return message | {"role": _role(message), "content": [*content, *text, *files]}


def _text_block(text: str) -> list[Object]:
    return [{"type": "text", "text": text}] if text else []


def _file_block(name: object, kind: object) -> Object:
    """`kind` is a media type, a file name's extension, or nothing."""
    if "/" not in str(kind):
        kind = mimetypes.guess_type(f"file.{kind or name}")[0]
    return {"type": "file", "filename": name or None, "media_type": kind}


def _lower(value: object) -> Object:
    return {k.strip().lower(): v for k, v in value.items()} if isinstance(value, dict) else {}


def _objects(values: object) -> list[Object]:
    return [*filter(None, map(_lower, values))] if isinstance(values, list) else []


def read_message(fields: Object) -> tuple[Object, str]:
    """Return a message as `History.append` takes it, and its time as it was written."""
    fields = dict(fields)
    # Agents' logs and LangChain wrap the message proper.
    for wrapper in ("message", "data"):
        if isinstance(fields.get(wrapper), dict) and "content" not in fields:
            fields |= _normalise(fields.pop(wrapper))
    time = join_times(fields.pop(name, None) for name in _TIMES)
    message = fields | {"role": _role(fields)}
    content = fields.get("content")
    if isinstance(content, str | list) and read_turn(message, "message", extract=False).content:
        return message, time
    is_tool = message["role"] in ("tool", "function")
    given = [fields[name] for name in _TEXTS if fields.get(name) is not None]
    if text := next(filter(None, (_text(each, any_block=is_tool) for each in given)), None):
        return {"role": message["role"], "content": text, "payload": fields}, time
    if not given and not any(map(fields.get, _ACTIONS)):
        others = sorted(fields.keys() - set(_ROLES))
        raise ValidationError(
            f"the message has no 'content', nor any of {', '.join(_TEXTS[1:])}"
            + (f". Its other fields are {', '.join(others):.200}" if others else "")
        )
    if isinstance(content, str | list | None) and ("role" in fields or fields.get("tool_calls")):
        return message | {"content": content}, time
    return {"role": message["role"], "content": "", "payload": fields}, time


def _role(fields: Object) -> str:
    for name in _ROLES:
        value = fields.get(name)
        role = _normalise(value).get("role") if isinstance(value, dict) else value
        if isinstance(role, str) and (role := role.strip().lower()):
            return _ALIASES.get(role, role)
    raise ValidationError(f"the message has no 'role', nor any of {', '.join(_ROLES[1:])}")


def _text(value: Any, depth: int = 0, *, any_block: bool = False) -> str:
    """Return the words in a string, a list of parts, or an object that holds either."""
    if isinstance(value, list) and depth < 4:
        return "\n".join(
            filter(None, (_text(part, depth + 1, any_block=any_block) for part in value))
        )
    if isinstance(value, dict) and depth < 4:
        fields = _normalise(value)
        is_spoken = not _NOT_SPOKEN.search(str(fields.get("type")).lower())
        if fields.get("thought") or not (is_spoken or any_block):
            return ""
        inner = (fields.get(name) for name in ("parts", "text", "content", "value", "result"))
        return next(
            filter(None, (_text(each, depth + 1, any_block=any_block) for each in inner)), ""
        )
    return str(value) if type(value) in (str, int, float) else ""


def _normalise(value: object) -> Object:
    """Lower-case and strip the names of known fields. Other names stay as they are."""
    if not isinstance(value, dict):
        raise ValidationError(f"a message must be an object, not {type(value).__name__}")
    fields = {
        plain if (plain := name.strip().lower()) in _KNOWN else name: each
        for name, each in value.items()
    }
    if len(fields) < len(value):
        raise ValidationError("an object has the same field twice, in different letter case")
    return fields
