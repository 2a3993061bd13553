"""A page of turns, laid out: each result with its call, and each reply with its receipt."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from turnkeep import Attachment, ToolCall, ToolResult, Turn
from turnkeep_tools.inspector.receipts import note_in

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_IMAGE_CHARACTERS = 2**20


@dataclass(repr=False)
class Row:
    turn: Turn
    text: str
    calls: list[ToolCall]
    results: list[tuple[ToolResult, str | None]]
    """Each with the id of the turn that made its call, if that is on the page."""
    files: list[tuple[Attachment, bool]]
    """Each with whether it is an image that the page can hold."""
    note: tuple[str, ...]
    answered: set[str] = field(default_factory=set)
    """The ids of its calls that have a result on the page."""


def lay_out(turns: Sequence[Turn]) -> list[Row]:
    rows: list[Row] = []
    callers: dict[str, Row] = {}
    for turn in turns:
        calls = [*turn.tool_calls]
        files = [(file, _can_show(file)) for file in turn.attachments]
        note = note_in(turn.payload) if turn.role != "user" else ()
        rows.append(row := Row(turn, _without_calls(turn.content, calls), calls, [], files, note))
        callers |= {call.id: row for call in calls if call.id}
        for result in turn.tool_results:
            if caller := callers.get(call_id := result.call_id or ""):
                caller.answered.add(call_id)
            row.results.append((result, caller.turn.id if caller else None))
    return rows


def _without_calls(text: str, calls: Sequence[ToolCall]) -> str:
    """Leave out the line `name(arguments)` that some adapters write for each call, for search."""
    starts = tuple(f"{call.name}(" for call in calls)
    lines = text.split("\n")
    return "\n".join(line for line in lines if not (line.startswith(starts) and line[-1] == ")"))


def _can_show(file: Attachment) -> bool:
    return file.media_type in _IMAGE_TYPES and 0 < len(file.data or "") <= _MAX_IMAGE_CHARACTERS
