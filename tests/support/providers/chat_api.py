"""OpenAI's Chat Completions API, which many other servers offer too."""

from tests.support.providers.prompts import (
    Block,
    check_fields,
    check_pairs,
    dump,
    flatten,
    parts,
    pieces,
    prefixes,
)

PATH = "/v1/chat/completions"
MODEL = "gpt-4.1"

_CACHE_STEP = 128


def read(body):
    blocks = [
        Block("system", "definition", dump(tool), name=tool["function"]["name"])
        for tool in body.get("tools") or ()
    ]
    for message in body["messages"]:
        if message["role"] == "tool":
            text = flatten(message["content"])
            blocks.append(Block("tool", "result", text, message["tool_call_id"]))
        else:
            blocks += read_message(message)
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            blocks.append(Block("assistant", "call", arguments, call["id"], name))
    return blocks


def read_message(message):
    role = message["role"].replace("developer", "system")
    return [
        Block(role, "text", part["text"], name=message.get("name") or "")
        if "text" in part
        else Block(role, "media", dump(part))
        for part in parts(message.get("content") or None)
    ]


def check(body, blocks):
    from openai.types.chat import ChatCompletionContentPartParam, ChatCompletionMessageParam

    for message in body["messages"]:
        # OpenAI ignores a field that it does not know. Mistral, Groq and others refuse it.
        # All of them take a tool's `name`, which the SDK's type has dropped.
        fields = {name: value for name, value in message.items() if name != "name"}
        yield from check_fields(fields, ChatCompletionMessageParam, "role")
        for part in parts(message.get("content")):
            yield from check_fields(part, ChatCompletionContentPartParam, "type")
        calls = message.get("tool_calls")
        if calls == [] or (not calls and message.get("content") in (None, [])):
            yield "empty", "A message needs content or tool calls, and no empty array"
    yield from check_pairs(blocks, adjacent=True)


def check_alternation(body):
    """Gemma's and Mistral's templates; Mistral's passes over tool calls and their results."""
    roles = [m["role"] for m in body["messages"] if m["role"] != "tool" and not m.get("tool_calls")]
    turns = roles[roles[:1] == ["system"] :]
    if any(role != ("user", "assistant")[i % 2] for i, role in enumerate(turns)):
        yield "alternation", "Conversation roles must alternate user/assistant/user/assistant/..."


def use_cache(blocks, cache, minimum):
    """Every prefix is written, and the longest that is known is read, in whole steps."""
    hashes = prefixes(blocks)
    hit = max((end for end, prefix in enumerate(hashes) if prefix in cache), default=0)
    cache.update(hashes)
    tokens = sum(block.tokens for block in blocks[:hit])
    return tokens - (tokens - minimum) % _CACHE_STEP if tokens >= minimum else 0


def answer(request, id):
    reply = request.reply
    message = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": dump(call.arguments)},
            }
            for call in reply.calls
        ]
    reason = "tool_calls" if reply.calls else "stop"
    return {
        "id": f"chatcmpl-{id}",
        "object": "chat.completion",
        "created": 1,
        "model": request.body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": request.input_tokens,
            "prompt_tokens_details": {"cached_tokens": request.cached_tokens},
            "completion_tokens": 10,
            "total_tokens": request.input_tokens + 10,
        },
    }


def stream(completion):
    [choice] = completion["choices"]
    message = choice["message"]
    deltas = [{"role": "assistant"}, *({"content": p} for p in pieces(message["content"] or ""))]
    for index, call in enumerate(message.get("tool_calls", ())):
        start = call | {"function": call["function"] | {"arguments": ""}}
        rest = [{"function": {"arguments": p}} for p in pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index} | piece]} for piece in (start, *rest)]
    chunk = completion | {"object": "chat.completion.chunk", "usage": None}
    for delta in [*deltas, {}]:
        reason = None if delta else choice["finish_reason"]
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
    yield chunk | {"choices": [], "usage": completion["usage"]}
