"""Anthropic's Messages API, for a model that preserves its thinking."""

from itertools import pairwise

from tests.support.providers.prompts import (
    Block,
    check_fields,
    check_pairs,
    digest,
    dump,
    flatten,
    parts,
    pieces,
    prefixes,
)

PATH = "/v1/messages"
MODEL = "claude-sonnet-5-5"

_MAX_MARKS = 4
_LOOKBACK = 20
_STALE = (
    "Invalid `signature` in `thinking` block. The block is bound to a different conversation. "
    'Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
)


def read(body):
    """Messages of one role that follow each other are one turn, so their bounds are not kept."""
    blocks = [
        Block("system", "definition", dump(tool), name=tool["name"], marked=_marked(tool))
        for tool in body.get("tools", ())
    ]
    for message in [{"role": "system", "content": body.get("system") or None}, *body["messages"]]:
        for part in parts(message["content"]):
            blocks.append(_block(message["role"], part))
            blocks[-1].marked = _marked(part)
    blocks[-1].marked |= _marked(body)
    return blocks


def _marked(part):
    inner = part.get("content") if part.get("type") == "tool_result" else None
    return bool(part.get("cache_control")) or any(map(_marked, parts(inner)))


def _block(role, part):
    match part["type"]:
        case "text":
            return Block(role, "text", part["text"])
        case "thinking":
            return Block(role, "thinking", part["thinking"], part["signature"])
        case "tool_use":
            return Block(role, "call", dump(part["input"]), part["id"], part["name"])
        case "tool_result":
            return Block("tool", "result", flatten(part.get("content")), part["tool_use_id"])
    return Block(role, "media" if part["type"] in ("image", "document") else "other", dump(part))


def check(body, blocks):
    from anthropic.types.beta import BetaContentBlockParam

    for message in body["messages"]:
        for name in message.keys() - {"role", "content"}:
            yield "fields", f"messages.{name}: Extra inputs are not permitted"
        if message["role"] not in ("user", "assistant"):
            yield "roles", f"role {message['role']!r} is not supported on this model"
        if not message["content"]:
            yield "empty", "all messages must have non-empty content"
        for part in parts(message["content"]):
            yield from check_fields(part, BetaContentBlockParam, "type")
    if blocks[-1].role not in ("user", "tool"):
        yield "roles", "The conversation must end with a user message"
    if any(block.kind == "text" and not block.text.strip() for block in blocks):
        yield "empty", "text content blocks must contain non-whitespace text"
    if sum(block.marked for block in blocks) > _MAX_MARKS:
        yield "marks", f"A maximum of {_MAX_MARKS} blocks with cache_control may be provided"
    yield from check_pairs(blocks, adjacent=True)
    # The real API accepts this, and then often answers with nothing.
    if any(
        a.kind == "result" and (b.role, b.kind) == ("user", "text") for a, b in pairwise(blocks)
    ):
        yield "text_after_result", "Text straight after a tool_result causes empty replies"
    binding = (body.get("thinking") or {}).get("block_binding") or {}
    if binding.get("prefix_mismatch_behavior") != "drop_block":
        yield from _check_thinking(blocks)


def _check_thinking(blocks):
    """Thinking may be left out from the start or from the end, but not between two others."""
    hashes = prefixes([block for block in blocks if block.kind != "thinking"])
    thoughts = [(i, block) for i, block in enumerate(blocks) if block.kind == "thinking"]
    before = None
    for count, (position, block) in enumerate(thoughts):
        own, _, follows = block.id.partition(".")
        if own != digest(hashes[position - count], block.text) or before not in (None, follows):
            yield "thinking", _STALE
        before = own


def _sign(blocks, thinking):
    prefix = prefixes([block for block in blocks if block.kind != "thinking"])[-1]
    before = [block.id.partition(".")[0] for block in blocks if block.kind == "thinking"]
    return f"{digest(prefix, thinking)}.{before[-1] if before else ''}"


def use_cache(blocks, cache, minimum):
    """Only a marked prefix is written, and a read looks back a few blocks from each mark."""
    hashes = prefixes(blocks)
    marks = [end for end, block in enumerate(blocks, 1) if block.marked]
    ends = (end for mark in marks for end in range(max(mark - _LOOKBACK, 0) + 1, mark + 1))
    hit = max((end for end in ends if hashes[end] in cache), default=0)
    cache.update(hashes[mark] for mark in marks)
    tokens = sum(block.tokens for block in blocks[:hit])
    return tokens if tokens >= minimum else 0


def answer(request, id):
    reply, content = request.reply, []
    if reply.thinking:
        signature = _sign(request.blocks, reply.thinking)
        content.append({"type": "thinking", "thinking": reply.thinking, "signature": signature})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    content += [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        for call in reply.calls
    ]
    return {
        "id": f"msg_{id}",
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": content,
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": request.input_tokens - request.cached_tokens,
            "cache_read_input_tokens": request.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": 10,
        },
    }


def stream(message):
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, part in enumerate(message["content"]):
        if part["type"] == "tool_use":
            start = part | {"input": {}}
            deltas = [("input_json", "partial_json", p) for p in pieces(dump(part["input"]))]
        else:
            names = [name for name in part if name != "type"]
            start = part | dict.fromkeys(names, "")
            deltas = [(names[0], names[0], piece) for piece in pieces(part[names[0]])]
            deltas += [(name, name, part[name]) for name in names[1:]]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for kind, name, piece in deltas:
            delta = {"type": f"{kind}_delta", name: piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": message["usage"]}
    yield {"type": "message_stop"}
