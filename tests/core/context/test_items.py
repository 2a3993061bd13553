"""Responses API items, checked against the SDK's own types and the strict server."""

import base64
import random
import struct
from typing import get_args

import pydantic
import pytest
from typing_extensions import get_type_hints

from tests.support.providers.server import Provider
from turnkeep.context import Budget, DictCodec

LONG = " ".join(f"line {number} of the log" for number in range(2000))
NOISE = random.Random(0).randbytes(300_000)
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1400, 1400) + NOISE
SCREEN = base64.b64encode(PNG).decode()
DONE = {"status": "completed"}
EXIT = {"outcome": {"type": "exit", "exit_code": 2}}
TOOL = {"type": "function", "name": "f", "parameters": {}, "strict": False}
CLIENT = {"execution": "client"}

# By the type of the call: its fields, and its output.
PAIRS = {
    "function_call": ({"name": "f", "arguments": "{}"}, {"output": LONG}),
    "custom_tool_call": (
        {"name": "f", "input": "x"},
        {"output": [{"type": "input_text", "text": LONG}]},
    ),
    "shell_call": (
        {"action": {"commands": ["ls", "ls"]}},
        {"output": [{"stdout": LONG, "stderr": LONG} | EXIT] * 2},
    ),
    "local_shell_call": (
        {"id": "lsh", "action": {"type": "exec", "command": ["ls"], "env": {}}} | DONE,
        {"output": LONG},
    ),
    "apply_patch_call": (
        {"operation": {"type": "delete_file", "path": "a"}} | DONE,
        {"output": LONG} | DONE,
    ),
    "computer_call": (
        {"id": "cu", "action": {"type": "screenshot"}, "pending_safety_checks": []} | DONE,
        {"output": {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{SCREEN}"}},
    ),
    "tool_search_call": ({"arguments": {"query": "f"}} | CLIENT, {"tools": [TOOL]} | CLIENT),
    "mcp_approval_request": (
        {"name": "f", "arguments": "{}", "server_label": "s"},
        {"approve": False, "reason": LONG},
    ),
    "video_metadata_call": ({"id": "vm"} | CLIENT, {"output": LONG}),
    "video_read_call": (
        {"id": "vr", "start_seconds": 0, "end_seconds": 1, "modalities": []} | CLIENT | DONE,
        {"output": LONG} | CLIENT | DONE,
    ),
}
# The older SDK lacks the video tools. The newer one checks them all.
TYPES = [
    pytest.param(name, marks=pytest.mark.openai3) if "video" in name else name for name in PAIRS
]
HOSTED = [
    {"type": "mcp_call", "name": "f", "arguments": "{}", "server_label": "s", "output": LONG},
    {"type": "file_search_call", "queries": ["q"], "results": [{"text": LONG}] * 2} | DONE,
    {
        "type": "code_interpreter_call",
        "code": "1",
        "container_id": "c",
        "outputs": [{"type": "logs", "logs": LONG}],
    }
    | DONE,
    {"type": "image_generation_call", "result": SCREEN} | DONE,
]


def user(text):
    return {"role": "user", "content": text}


def said(text, id):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": content} | DONE


def reasoning(id):
    return {"type": "reasoning", "id": f"rs_{id}", "summary": [], "encrypted_content": SCREEN[:400]}


def pair(kind, id):
    call, output = PAIRS[kind]
    call_key, output_key, output_type = {
        "mcp_approval_request": ("id", "approval_request_id", "mcp_approval_response"),
        "local_shell_call": ("call_id", "id", "local_shell_call_output"),
        "tool_search_call": ("call_id", "call_id", "tool_search_output"),
    }.get(kind, ("call_id", "call_id", f"{kind}_output"))
    return [{"type": kind, call_key: id} | call, {"type": output_type, output_key: id} | output]


def sdk_types():
    from openai.types.responses import ResponseInputItemParam

    for member in get_args(ResponseInputItemParam):
        name = get_type_hints(member)["type"]
        while not isinstance(name, str):
            name = get_args(name)[0]
        yield name, member


@pytest.fixture(scope="module")
def fit():
    types = {}
    for name, member in sdk_types():
        types.setdefault(name, member)

    def fit(items, tokens):
        budget = Budget(tokens)
        prompt = budget.fit(items)
        assert budget.count(prompt) <= tokens
        assert Provider("responses").receive({"input": prompt}).faults == {}
        for item in prompt:
            if "role" not in item and item not in items:
                checked = pydantic.TypeAdapter(types[item["type"]]).validate_python(item)
                assert checked.keys() == item.keys()
        return prompt

    return fit


@pytest.mark.parametrize("kind", TYPES)
def test_a_long_loop_is_cut_between_calls_and_its_outputs_are_excerpted(fit, kind):
    items = [user("Go")]
    for number in range(40):
        items += [reasoning(number), *pair(kind, f"c{number}")]
    prompt = fit(items, 4000)
    assert prompt[0] == items[0] and prompt[-2] == items[-2]
    assert len(prompt) < len(items)
    assert ("line 0 of the log" in str(prompt[-1])) == (LONG in str(items[-1]))


@pytest.mark.parametrize("kind", TYPES)
def test_a_call_without_an_output_gets_a_well_formed_one(fit, kind):
    call, output = pair(kind, "c")
    prompt = fit([user("Go"), call, user("Well?")], 4000)
    assert prompt[2]["type"] == output["type"]
    assert not prompt[2].get("approve")


@pytest.mark.parametrize("item", HOSTED, ids=lambda item: item["type"])
def test_a_hosted_call_is_shortened_and_stays_with_its_reply(fit, item):
    reply = [reasoning("reasoned1"), item | {"id": "x"}, said("Done.", "reasoned1")]
    prompt = fit([user("Go"), *reply], 3000)
    assert [item.get("type") for item in prompt[1:]] == [item["type"] for item in reply]
    assert fit([user("Go"), *reply, user("Thanks")], 100)[-1]["content"].endswith("Thanks")


def test_a_screenshot_costs_by_its_pixels():
    assert 2580 < Budget(1).count(pair("computer_call", "c")[1:]) < 2650


@pytest.mark.parametrize(
    "item",
    [
        {"type": "compaction", "encrypted_content": SCREEN[:2000]},
        {"type": "additional_tools", "role": "developer", "tools": [TOOL]},
    ],
    ids=lambda item: item["type"],
)
def test_what_stands_for_the_conversation_is_never_cut(fit, item):
    turns = [m for n in range(50) for m in (user(LONG[:200]), said(LONG[:200], n))]
    prompt = fit([*turns[:2], item, *turns[2:], user("Well?")], 1500)
    assert item in prompt and len(prompt) < 30


def test_a_program_and_an_approved_call_are_cut_whole_or_not_at_all(fit):
    caller = {"caller": {"type": "program", "caller_id": "p"}}
    calls = [pair("function_call", f"c{number}") for number in range(3)]
    program = [
        {"type": "program", "id": "p1", "call_id": "p", "code": "f()", "fingerprint": "x"},
        *(item | caller for call, output in calls for item in (call, output | {"output": "ok"})),
        {"type": "program_output", "id": "p2", "call_id": "p", "result": "ok"} | DONE,
    ]
    request, response = pair("mcp_approval_request", "a")
    approved = [
        request,
        {"type": response["type"], "approval_request_id": "a", "approve": True},
        HOSTED[0] | {"id": "m", "output": "ok", "approval_request_id": "a"},
    ]
    for chain in (program, approved):
        items = [user("Go"), *chain, user("Thanks")]
        kept = {sum(item in fit(items, n) for item in chain) for n in range(40, 700, 10)}
        assert kept == {0, len(chain)}


@pytest.mark.parametrize("reference", [{"type": "item_reference", "id": "fc_1"}, {"id": "fc_1"}])
def test_the_output_of_a_call_given_by_reference_is_kept(reference):
    items = [user("Go"), reference, pair("function_call", "c")[1] | {"output": "ok"}]
    assert Budget(4000).fit(items) == items


@pytest.mark.openai3
def test_every_type_in_the_newest_sdk_that_pairs_is_known():
    hosted = {"clock_call", "clock_call_output", "program", "program_output"}
    for name, member in sdk_types():
        if name != "message":
            [part] = DictCodec().describe({"type": name})
            pairs = "call_id" in get_type_hints(member) or "approval" in name
            pairs |= name.endswith("_output")
            assert (part.kind in ("call", "result")) == (pairs and name not in hosted), name
