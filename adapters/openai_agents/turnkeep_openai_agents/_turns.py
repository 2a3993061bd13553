"""A Responses item as a turn, and back. The payload is the item with its text cut out."""

import json
from typing import Any, TypeAlias

from turnkeep import ValidationError
from turnkeep.kit import TextSpans, paste_text

Item: TypeAlias = dict[str, Any]

_MESSAGE_ROLES = {"system": "system", "developer": "system", "assistant": "assistant"}
_TYPE_ROLES = {"reasoning": "reasoning", "compaction": "summary", "mcp_approval_response": "tool"}
_ARGUMENT_FIELDS = ("arguments", "input", "action", "operation")
_BODY_FIELDS = ("summary", "content", "output")
_TEXT_FIELDS = ("text", "refusal", "stdout", "stderr")


def plain(items: Any) -> list[Item]:
    """Return copies of the items as JSON holds them, which is how the SDK's own stores do."""
    if not isinstance(items, list | tuple) or not all(isinstance(item, dict) for item in items):
        raise ValidationError("items must be a list of dicts, such as result.to_input_list()")
    try:
        copies: list[Item] = json.loads(json.dumps(items, ensure_ascii=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValidationError(f"items must be JSON: {error}") from None
    return copies


def role_of(item: Item) -> str:
    if "__enc__" in item:
        return "encrypted"
    if (role := str(item.get("role"))) == "user":
        return role
    type_ = str(item.get("type"))
    default = "tool" if type_.endswith("_output") else "assistant"
    return _MESSAGE_ROLES.get(role) or _TYPE_ROLES.get(type_, default)


def arguments_key(call: Item) -> str:
    return next((key for key in _ARGUMENT_FIELDS if key in call), "")


def tool_name(call: Item) -> str:
    """A built-in tool, such as the shell, has no name but its call's type."""
    return str(call.get("name") or call.get("type"))


def to_turn(item: Item, *, user_role: str = "user") -> tuple[str, str, dict[str, Any]]:
    """Return `(role, content, payload)`. A message in the user's role is stored as `user_role`."""
    [rest], lines, role = plain([item]), TextSpans(), role_of(item)
    if arguments := arguments_key(item):
        lines.cut(rest, [arguments], before=f"{tool_name(item)}(", after=")")
    for key in _BODY_FIELDS:
        if isinstance(body := rest.get(key), str):
            lines.cut(rest, [key])
        for i, part in enumerate(body) if isinstance(body, list) else ():
            for name in _TEXT_FIELDS:
                if isinstance(part, dict) and isinstance(part.get(name), str):
                    lines.cut(rest, [key, i, name])
    payload = {"item": _storable(rest), "spans": lines.spans}
    return user_role if role == "user" else role, lines.text, payload


def _storable(item: Item) -> Item | str:
    """A payload is strict JSON, so an item with NaN or an infinity in it is stored as text."""
    try:
        json.dumps(item, allow_nan=False)
    except ValueError:
        return json.dumps(item, ensure_ascii=False)
    return item


def to_item(content: str, payload: dict[str, Any]) -> Item:
    rest = json.loads(payload["item"]) if isinstance(payload["item"], str) else payload["item"]
    item: Item = paste_text(rest, content, payload["spans"])
    return item
