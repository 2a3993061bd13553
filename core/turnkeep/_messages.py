"""Reads the turns given to `append`: plain ones, and OpenAI- and Anthropic-style messages."""

from collections.abc import Mapping
from contextlib import suppress

from turnkeep import _check, _json
from turnkeep._backend import NewTurn
from turnkeep._errors import ValidationError
from turnkeep._message_parts import is_result, texts

MAX_IDEMPOTENCY_KEY_LENGTH = 200

_OWN_FIELDS = frozenset({"seq", "occurred_at", "payload", "idempotency_key"})


def read_turn(message: object, path: str, *, extract: bool) -> NewTurn:
    """Check a message. One with more than a role and text is kept whole as the payload."""
    if not isinstance(message, Mapping):
        raise ValidationError(f"{path} must be a dict, not {type(message).__name__}")
    if "role" not in message:
        raise ValidationError(f"{path} has no 'role'")
    role = _check.role(message["role"], f"{path}['role']")
    original = {key: value for key, value in message.items() if key not in _OWN_FIELDS}
    content, payload = message.get("content"), message.get("payload")

    if original.keys() == {"role"}:
        raise ValidationError(f"{path} has no 'content'")
    if isinstance(content, str) and len(original) == 2:
        encoded = _json.encode_checked(payload, f"{path}['payload']")
    elif payload is None:
        encoded = _json.encode_checked(original, path)
    else:
        raise ValidationError(
            f"{path} has a 'payload', so its 'content' must be a string and it can have no "
            "fields but role, seq, occurred_at and idempotency_key"
        )
    text, spoken = _text_of(content, f"{path}['content']")

    seq, key = message.get("seq"), message.get("idempotency_key")
    if key is not None and len(_check.name(key, f"{path}['idempotency_key']")) > (
        MAX_IDEMPOTENCY_KEY_LENGTH
    ):
        raise ValidationError(
            f"{path}['idempotency_key'] is longer than {MAX_IDEMPOTENCY_KEY_LENGTH} characters"
        )
    return NewTurn(
        role=role,
        content=text,
        payload=_json.decode(encoded),
        seq=None if seq is None else _check.count(seq, f"{path}['seq']"),
        occurred_at=_check.when(message.get("occurred_at"), f"{path}['occurred_at']"),
        idempotency_key=key,
        extract=extract and role == "user" and spoken and not message.get("tool_call_id"),
    )


def speaker_of(message: object) -> str | None:
    """Return the `name` of a user's message, if it has one that could be a user's id."""
    if isinstance(message, Mapping) and message.get("role") == "user" and message.get("name"):
        with suppress(ValidationError):
            return _check.name(message["name"], "name")
    return None


def _text_of(content: object, path: str) -> tuple[str, bool]:
    """Return the readable text, and whether it is the speaker's own rather than a tool's."""
    if content is None:
        return "", False
    if isinstance(content, str):
        return _check.text(content, path), True
    if not isinstance(content, list):
        raise ValidationError(
            f"{path} must be a string or a list of blocks, not {type(content).__name__}"
        )
    if spoken := texts(content):
        return "\n".join(spoken), True
    results = [block for block in content if isinstance(block, dict) and is_result(block)]
    outputs = [block.get("content", block.get("output")) for block in results]
    return "\n".join(text for output in outputs for text in texts(output)), False
