"""Prompts and replies in a form that belongs to no provider."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import Required, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

_MEDIA_TOKENS = 1000


@dataclass
class Call:
    name: str
    arguments: dict = field(default_factory=dict)
    id: str = ""


@dataclass
class Reply:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    thinking: str = ""


@dataclass
class Block:
    """One piece of a prompt. Two blocks are equal if the model would read the same."""

    role: str
    """system, user, assistant or tool."""
    kind: str
    """definition, text, media, thinking, call, result or other."""
    text: str = ""
    id: str = ""
    """A call's id, or the signature or id of thinking."""
    name: str = ""
    marked: bool = field(default=False, compare=False)
    """Whether it carries a cache mark."""

    @property
    def tokens(self):
        return _MEDIA_TOKENS if self.kind == "media" else 3 + len(self.text.encode()) // 4


@dataclass
class Request:
    """One request that reached a provider."""

    body: dict = field(repr=False)
    blocks: list[Block] = field(repr=False)
    """Tool definitions, the system prompt and the messages, in the order that the model reads."""
    faults: dict[str, str] = field(default_factory=dict)
    """Why it was refused, by the name of the rule."""
    extends: bool = False
    """Whether it begins with the whole of the request before it."""
    cached_tokens: int = 0
    reply: Reply | None = field(default=None, repr=False)

    @property
    def status(self):
        return 400 if self.faults else 200

    @property
    def input_tokens(self):
        return sum(block.tokens for block in self.blocks)

    @property
    def text(self):
        return "\n".join(block.text for block in self.blocks)

    @property
    def tools(self):
        return [block.name for block in self.blocks if block.kind == "definition"]

    @property
    def said(self):
        """The text of the newest user turn."""
        return "\n".join(block.text for block in self._turn()[0] if block.kind == "text")

    @property
    def results(self):
        """The tool results since the newest user turn."""
        return [block.text for block in self._turn()[1] if block.kind == "result"]

    def texts(self, kind="text", role=None):
        return [b.text for b in self.blocks if b.kind == kind and role in (None, b.role)]

    def _turn(self):
        end = max((i + 1 for i, b in enumerate(self.blocks) if b.role == "user"), default=0)
        start = max((i + 1 for i, b in enumerate(self.blocks[:end]) if b.role != "user"), default=0)
        return self.blocks[start:end], self.blocks[end:]


def digest(*texts):
    return hashlib.blake2b("\0".join(texts).encode(), digest_size=12).hexdigest()


def prefixes(blocks):
    """Return the hashes of `blocks[:0]`, `blocks[:1]` and so on, up to the whole."""
    return list(
        accumulate(blocks, lambda h, b: digest(h, b.role, b.kind, b.text, b.id, b.name), initial="")
    )


def dump(value):
    """Return `value` as JSON, without the cache mark, which the model does not read."""
    if isinstance(value, dict):
        marks = ("cache_control", "prompt_cache_breakpoint")
        value = {key: item for key, item in value.items() if key not in marks}
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def parts(content):
    """Return a message's content as a list: a string is short for one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def flatten(content):
    return "\n".join(part["text"] if "text" in part else dump(part) for part in parts(content))


def pieces(text):
    """Split `text` as a stream would."""
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def check_fields(value, union, tag, default=None):
    """Yield a fault for each field that the SDK's `union` of types lacks, or needs and misses."""
    kind = value.get(tag) or default
    if kind not in (shapes := _shapes(union, tag)):
        yield "fields", f"Invalid value for '{tag}': {kind!r}"
        return
    required, allowed = shapes[kind]
    for name in value.keys() - allowed:
        yield "fields", f"{kind}.{name}: Extra inputs are not permitted"
    for name in required - value.keys():
        yield "fields", f"{kind}.{name}: Field required"


@cache
def _shapes(union, tag):
    shapes = {}
    for member in get_args(union):
        if not is_typeddict(member):
            continue
        hints = get_type_hints(member, include_extras=True)
        required = {name for name, hint in hints.items() if get_origin(hint) is Required}
        kind = hints[tag]
        while not isinstance(kind, str):
            kind = get_args(kind)[0]
        needed, allowed = shapes.get(kind, (required, set()))
        shapes[kind] = needed & required, allowed | hints.keys()
    return shapes


def check_pairs(blocks, *, adjacent):
    """Yield a fault for each call without one result, and each result without a call.

    With `adjacent`, nothing may stand between a reply and the results of its calls.
    """
    waiting, seen, role = set(), set(), None
    for block in blocks:
        if block.kind == "result":
            if block.id not in waiting:
                yield "pairs", f"No tool call found for the result {block.id}"
            waiting.discard(block.id)
        elif adjacent and waiting and not role == block.role == "assistant":
            break
        elif block.kind == "call":
            if block.id in seen:
                yield "pairs", f"Tool call ids must be unique: {block.id}"
            waiting.add(block.id)
            seen.add(block.id)
        role = block.role
    if waiting:
        yield "pairs", f"No result found for the tool calls {sorted(waiting)}"
