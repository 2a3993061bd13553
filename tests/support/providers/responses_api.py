"""OpenAI's Responses API, for a reasoning model. Every request brings its whole conversation."""

from tests.support.providers.chat_api import read_message, use_cache  # noqa: F401
from tests.support.providers.prompts import Block, check_fields, check_pairs, dump, flatten, pieces

PATH = "/v1/responses"
MODEL = "gpt-5.5"

# The items of one reply share the end of their ids, which begins with this if it has reasoning.
_REASONED = "reasoned"


def _items(body):
    items = body["input"]
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def read(body):
    blocks = [
        Block("system", "definition", dump(tool), name=tool.get("name", tool["type"]))
        for tool in body.get("tools") or ()
    ]
    blocks += read_message({"role": "system", "content": body.get("instructions")})
    for item in _items(body):
        blocks += read_message(item) if "content" in item and "role" in item else [_block(item)]
    return blocks


def _block(item):
    match item:
        case {"type": "reasoning"}:
            return Block("assistant", "thinking", flatten(item["summary"]), item["id"])
        case {"type": "function_call"}:
            return Block("assistant", "call", item["arguments"], item["call_id"], item["name"])
        case {"type": "function_call_output"}:
            return Block("tool", "result", flatten(item["output"]), item["call_id"])
        case {"type": "mcp_approval_request", "id": id}:
            return Block("assistant", "call", dump(item), id)
        case {"type": "mcp_approval_response", "approval_request_id": id} | {
            "type": "local_shell_call_output",
            "id": id,
        }:
            return Block("tool", "result", dump(item), id)
        case {"type": kind, "call_id": str(id)} if kind.endswith("_output"):
            return Block("tool", "result", dump(item), id)
        case {"call_id": str(id)}:
            return Block("assistant", "call", dump(item), id)
    return Block("assistant", "other", dump(item))


def _reply_of(item):
    return (item.get("id") or "").rpartition("_")[2]


def check(body, blocks):
    from openai.types.responses import ResponseInputItemParam

    if body.get("previous_response_id") or body.get("conversation"):
        yield "fields", "This server keeps no conversations"
    items, reasoned = _items(body), set()
    for item, after in zip(items, [*items[1:], {"role": None}], strict=True):
        default = "message" if "role" in item else "item_reference"
        yield from check_fields(item, ResponseInputItemParam, "type", default)
        if "role" in item:
            yield from _check_message(item)
        if item.get("type") == "reasoning":
            reasoned.add(_reply_of(item))
            by_model = after.get("role", "assistant") == "assistant"
            if not by_model or after.get("type", "").endswith("_output"):
                yield "reasoning", f"{item['id']} was provided without its required following item"
        elif _reply_of(item).startswith(_REASONED) and _reply_of(item) not in reasoned:
            yield "reasoning", f"{item['id']} was provided without its required 'reasoning' item"
    yield from check_pairs(blocks, adjacent=False)


def _check_message(item):
    if item["role"] not in ("system", "developer", "user", "assistant"):
        yield "roles", f"Invalid value for 'role': {item['role']!r}"
    allowed = ("output_text", "refusal") if item["role"] == "assistant" else "input_"
    if isinstance(item.get("content"), list):
        for part in item["content"]:
            if not part["type"].startswith(allowed):
                yield "fields", f"Invalid value for a {item['role']}'s content: {part['type']!r}"


def answer(request, id):
    reply, output = request.reply, []
    if reply.thinking:
        id = _REASONED + id
        summary = [{"type": "summary_text", "text": reply.thinking}]
        output.append(
            {"type": "reasoning", "id": f"rs_{id}", "summary": summary, "encrypted_content": id}
        )
    done = {"status": "completed"}
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": content}
        output.append(message | done)
    for number, call in enumerate(reply.calls):
        item = {"type": "function_call", "id": f"fc_{number}_{id}", "call_id": call.id}
        output.append(item | {"name": call.name, "arguments": dump(call.arguments)} | done)
    return done | {
        "id": f"resp_{id}",
        "object": "response",
        "created_at": 1,
        "model": request.body["model"],
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": request.input_tokens,
            "input_tokens_details": {
                "cached_tokens": request.cached_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens": 10,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": request.input_tokens + 10,
        },
    }


def stream(response):
    for number, (kind, fields) in enumerate(_events(response)):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _events(response):
    yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "function_call":
            yield "output_item.added", at | {"item": item | {"arguments": ""}}
            for piece in pieces(item["arguments"]):
                yield "function_call_arguments.delta", at | {"delta": piece}
            whole = {"name": item["name"], "arguments": item["arguments"]}
            yield "function_call_arguments.done", at | whole
        else:
            key, part_event, text_event = {
                "message": ("content", "content_part", "output_text"),
                "reasoning": ("summary", "reasoning_summary_part", "reasoning_summary_text"),
            }[item["type"]]
            [part] = item[key]
            start = {name: value for name, value in item.items() if name != "encrypted_content"}
            yield "output_item.added", at | {"item": start | {key: []}}
            within = at | {f"{key}_index": 0, "logprobs": []}
            yield f"{part_event}.added", within | {"part": part | {"text": ""}}
            for piece in pieces(part["text"]):
                yield f"{text_event}.delta", within | {"delta": piece}
            yield f"{text_event}.done", within | {"text": part["text"]}
            yield f"{part_event}.done", within | {"part": part}
        yield "output_item.done", at | {"item": item}
    yield "completed", {"response": response}
