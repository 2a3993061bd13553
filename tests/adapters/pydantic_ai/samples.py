"""Messages with every kind of part."""

from decimal import Decimal

from pydantic_ai import RequestUsage
from pydantic_ai import messages as m

_PNG_HEADER = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x08\0\0\0\x08"
IMAGE = m.BinaryImage(_PNG_HEADER + b"\xff\x00\xfe" * 4, media_type="image/png")


def nested(depth):
    value = "core"
    for _ in range(depth):
        value = [value]
    return value


def every_kind_of_part():
    prompt = ["Look", IMAGE, m.TextContent("at this"), m.TextContent("app", metadata={"by": "app"})]
    prompt += [m.ImageUrl("https://example.com/a.png"), m.CachePoint()]
    prompt += [m.StructuredContent({"screen": "checkout"})]
    response = [
        m.ThinkingPart("hmm", signature="sig", provider_name="p"),
        m.TextPart("One", id="1"),
        m.TextPart(""),
        m.NativeToolCallPart("search", '{"q": "x"}', "n"),
        m.NativeToolReturnPart("search", [{"hit": 1}], "n"),
        m.FilePart(IMAGE),
        m.ToolCallPart("a", {"n": 2**70, "none": None}, "1"),
        m.ToolCallPart("b", "{not json", "2"),
        m.ToolCallPart("c", None, "3"),
    ]
    results = [
        m.ToolReturnPart("a", ["chart", IMAGE, {"rows": 2}], "1", metadata={"raw": b"\xff"}),
        m.ToolReturnPart("b", None, "2", outcome="failed"),
        m.ToolReturnPart("c", {"kind": "image-url", "url": "data, not a file"}, "3"),
        m.ToolAvailabilityDeltaPart(tools_added=["d"]),
    ]
    usage = RequestUsage(input_tokens=3, details={"x": 1}, cost=Decimal("0.1"))
    return [
        m.ModelRequest(
            [m.SystemPromptPart("Be brief.", dynamic_ref="f"), m.UserPromptPart(prompt)],
            instructions="Be kind.",
            metadata={"deep": nested(120)},
        ),
        m.ModelResponse(response, usage=usage, model_name="m", provider_details={"a": None}),
        m.ModelRequest(results, instructions=""),
        m.ModelResponse([], state="interrupted"),
        m.ModelRequest(
            [m.CompactionPart("So far"), m.SpeechPart(speaker="user", transcript="Hello")]
        ),
        m.ModelResponse([m.SpeechPart(speaker="assistant", transcript="Hi")]),
        m.ModelRequest([m.SpeechPart(speaker="user"), m.UserPromptPart([IMAGE])]),
        m.ModelRequest([]),
    ]
