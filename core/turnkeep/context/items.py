"""The items of OpenAI's Responses API that are not messages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from turnkeep._errors import ValidationError
from turnkeep.context.blocks import as_text, read_output, with_output
from turnkeep.context.codec import Kind, Part
from turnkeep.context.media import media_tokens
from turnkeep.context.tokens import estimate_tokens

Item = Mapping[str, Any]

# Stands for the error's text in a repair.
_ERROR = object()
_BLANK_SCREEN = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


@dataclass(frozen=True)
class _Tool:
    """A tool that the app runs, so that each call needs an output item."""

    output: str
    failure: Item = field(default_factory=lambda: {"output": _ERROR})
    """What an output holds if the call got no result."""
    call_key: str = "call_id"
    output_key: str = "call_id"


_TOOLS = {
    "function_call": _Tool("function_call_output"),
    "custom_tool_call": _Tool("custom_tool_call_output"),
    "local_shell_call": _Tool("local_shell_call_output", output_key="id"),
    "shell_call": _Tool(
        "shell_call_output",
        {"output": [{"stdout": "", "stderr": _ERROR, "outcome": {"type": "exit", "exit_code": 1}}]},
    ),
    "apply_patch_call": _Tool("apply_patch_call_output", {"output": _ERROR, "status": "failed"}),
    "computer_call": _Tool(
        "computer_call_output",
        {
            "output": {"type": "computer_screenshot", "image_url": _BLANK_SCREEN},
            "status": "incomplete",
        },
    ),
    "tool_search_call": _Tool("tool_search_output", {"tools": [], "execution": "client"}),
    "mcp_approval_request": _Tool(
        "mcp_approval_response", {"approve": False, "reason": _ERROR}, "id", "approval_request_id"
    ),
    "video_metadata_call": _Tool(
        "video_metadata_call_output", {"output": _ERROR, "execution": "client"}
    ),
    "video_read_call": _Tool(
        "video_read_call_output", {"output": _ERROR, "execution": "client", "status": "completed"}
    ),
}
_OUTPUTS = {tool.output: tool for tool in _TOOLS.values()}
# Outputs that hold a string or content blocks, as a message does.
_CONTENT_OUTPUTS = ("function_call_output", "custom_tool_call_output")
# The fields, at any depth, whose text may be shortened.
_TEXT_FIELDS = {
    **dict.fromkeys(_OUTPUTS, ("output", "stdout", "stderr", "reason")),
    "tool_search_output": (),
    "mcp_call": ("output",),
    "code_interpreter_call": ("logs",),
    "file_search_call": ("text",),
    "program_output": ("result",),
}
_IMAGE_FIELDS = {
    "computer_call_output": ("image_url", "file_id"),
    "image_generation_call": ("result",),
    "code_interpreter_call": ("url",),
    "video_read_call_output": ("image_url",),
}
# These stand for, or apply to, more of the conversation than a cut would take with them.
_NEVER_CUT = ("compaction", "additional_tools", "configuration_update")
# The fields that cost nothing, or that a part carries apart from its text.
_LABELS = frozenset({"type", "id", "call_id", "name", "status", "pinned", "turnkeep"})
# Base64 of encrypted English, at three bytes a token.
_ENCRYPTED_CHARS_PER_TOKEN = 4
_REFERENCE_TOKENS = 500


def is_item(message: Item) -> bool:
    return "role" not in message or message.get("type") == "additional_tools"


def describe(item: Item, pinned: bool) -> Part:
    """Return the item as one part. A type that is not known stays whole, with its reply."""
    type_ = item.get("type")
    if type_ == "item_reference" or (type_ is None and item.keys() - {"type"} == {"id"}):
        return Part(
            "reasoning", tokens=_REFERENCE_TOKENS, pinned=pinned, continues=True, is_reference=True
        )
    if not isinstance(type_, str):
        raise ValidationError("it has no 'role'")

    kind: Kind = "system" if type_ in _NEVER_CUT else "reasoning"
    call_id = None
    if item.get("execution") != "server":
        if tool := _TOOLS.get(type_):
            kind, call_id = "call", item.get(tool.call_key)
        elif tool := _OUTPUTS.get(type_):
            kind, call_id = "result", item.get("call_id") or item.get(tool.output_key)

    if type_ in _CONTENT_OUTPUTS:
        text, tokens = read_output(item)
    else:
        texts, rest, tokens = _split(item)
        if kind in ("result", "system") or texts:
            # A part's text may be shortened, so all that must stay whole is a fixed cost.
            text, tokens = "\n".join(texts), tokens + estimate_tokens(rest)
            kind = "assistant" if kind == "reasoning" else kind
        else:
            text = rest
    return Part(
        kind,
        text,
        call_id=None if call_id is None else str(call_id),
        name=str(item.get("name") or ""),
        tokens=tokens,
        error=item.get("status") == "failed",
        pinned=pinned,
        continues=True,
        is_nested=_is_nested(item),
    )


def shorten(item: Item, text: str) -> dict[str, Any]:
    """Return a copy with `text` in its first field of text, and its other such fields empty."""
    if item.get("type") in _CONTENT_OUTPUTS:
        return with_output(item, text)
    names, texts = _TEXT_FIELDS.get(item.get("type", ""), ()), iter([text])
    return dict(_map(item, lambda key, old: next(texts, "") if key in names and old else old))


def failure(item: Item, call_id: str | None, text: str) -> dict[str, Any]:
    """Return the output of a call that got none. An approval is denied."""
    tool = _TOOLS[item["type"]]
    fields = _map(tool.failure, lambda key, old: text if old is _ERROR else old)
    caller = {"caller": item["caller"]} if item.get("caller") else {}
    return {"type": tool.output, tool.output_key: call_id, **fields, **caller}


def _is_nested(item: Item) -> bool:
    """Whether it refers to a program or an approval that earlier results stand behind."""
    caller = item.get("caller")
    return (
        item["type"] == "program_output"
        or (item["type"] == "mcp_call" and bool(item.get("approval_request_id")))
        or (isinstance(caller, Mapping) and caller.get("type") == "program")
    )


def _split(item: Item) -> tuple[list[str], str, int]:
    """Return the texts that may be shortened, the rest as text, and the cost of encoded data."""
    type_, texts, tokens = item["type"], [], 0
    names = _TEXT_FIELDS.get(type_, ())

    def take(key: str, value: Any) -> Any:
        nonlocal tokens
        if not isinstance(value, str) or not value:
            return value
        if key in names:
            texts.append(value)
        elif key == "encrypted_content":
            tokens += len(value) // _ENCRYPTED_CHARS_PER_TOKEN
        elif key in _IMAGE_FIELDS.get(type_, ()):
            tokens += media_tokens(data=value)
        else:
            return value
        return ""

    try:
        rest = _map({k: v for k, v in item.items() if k not in _LABELS and v is not None}, take)
    except RecursionError:
        raise ValidationError("it is nested too deeply, or contains itself") from None
    return texts, as_text(rest.get("arguments", rest) if len(rest) == 1 else rest), tokens


def _map(value: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """Return a copy of JSON with `change(key, leaf)` in place of each leaf."""
    if isinstance(value, Mapping):
        return {name: _map(inner, change, name) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_map(inner, change, key) for inner in value]
    return change(key, value)
