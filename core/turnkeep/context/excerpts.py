"""Marked cuts in long text, and the tool that reads what was cut from a result."""

import hashlib
from collections.abc import Callable

from turnkeep.context.tokens import TokenCounter

READ_TOOL = "read_tool_result"
# No tokenizer averages more, so a search for what fits need look no further.
_MAX_CHARACTERS_PER_TOKEN = 32


def pointer(text: str) -> str:
    """Name a result by its content, because some providers use a call's id again."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:10]


def _longest(render: Callable[[int], str], most: int, tokens: int, count: TokenCounter) -> int:
    """Return about the greatest length that renders within `tokens`, or 0."""
    low, high = 0, min(most, tokens * _MAX_CHARACTERS_PER_TOKEN)
    while high - low > low // 50:
        middle = (low + high + 1) // 2
        if count(render(middle)) <= tokens:
            low = middle
        else:
            high = middle - 1
    return low


def shorten(text: str, tokens: int, count: TokenCounter, *, readable: bool = False) -> str:
    """Return the text's two ends within `tokens`, with a mark between them.

    The mark alone may be more than `tokens`. With `readable`, it says how to read the rest.
    """
    name = pointer(text) if readable else ""

    def render(length: int) -> str:
        head, tail = length - length // 4, length // 4
        how = f': {READ_TOOL}(id="{name}", start={head})' if readable else ""
        return (
            f"{text[:head]}[… {len(text) - length} characters cut{how}]{text[len(text) - tail :]}"
        )

    return render(_longest(render, len(text) - 1, tokens, count))


def within(text: str, tokens: int, count: TokenCounter) -> str:
    """Return the text, shortened if need be, or "" if not even the mark fits."""
    if count(text) <= tokens:
        return text
    short = shorten(text, tokens, count)
    return short if count(short) <= tokens else ""


def reader(
    find: Callable[[str], str | None], tokens: int, count: TokenCounter
) -> Callable[..., str]:
    """Return the tool that reads the results that `find` knows, `tokens` at a time."""

    def read_tool_result(id: str, start: int = 0, search: str = "") -> str:
        """Read more of a long tool result that was cut.

        Args:
            id: The id in the mark where the result was cut.
            start: The character to read from.
            search: If given, skip ahead to where this exact text next occurs.
        """
        if (text := find(id)) is None:
            return "No result with that id is at hand. Check the id and try again."
        if not 0 <= start < len(text):
            return f"start must be from 0 to {len(text) - 1}."
        if (first := text.find(search, start)) < 0:
            return f"That text does not occur after character {start}."

        def render(length: int) -> str:
            end = first + length
            mark = f"\n[continues: start={end} of {len(text)}]" if end < len(text) else ""
            return text[first:end] + mark

        rest = len(text) - first
        if rest <= tokens * _MAX_CHARACTERS_PER_TOKEN and count(render(rest)) <= tokens:
            return render(rest)
        return render(max(1, _longest(render, rest, tokens, count)))

    return read_tool_result
