"""Which of a thread's turns a `MessageLog` lists, and in what order.

One record says so for the turns that its writer had seen. Every other turn is listed after those,
in the order it was stored. So an append writes no record, and no record hides a rival's turns.

The record is `{"seen": handle, "listed": ranges, "archived": ranges, "cleared": ranges}`. `seen` is
a list of refs, and each range is a `[start, stop]` within it. This is a stored format.
"""

from collections.abc import Iterable, Sequence

from turnkeep._check import checks_flags
from turnkeep._types import ThreadTurn
from turnkeep.threads.views import Draft, View

_RECORD = "queue"


class Listing:
    """A list of turns' refs. It is read from a view, changed in place, and stored with `save`."""

    def __init__(self, view: View) -> None:
        self.turns: dict[str, ThreadTurn] = {turn.ref: turn for turn in view.log()}
        """All of the thread's turns, listed or not."""
        record = view.get(_RECORD) or {}
        self._handle: str | None = record.get("seen")
        self._seen = view.load_list(self._handle) if self._handle else []
        seen = set(self._seen)
        self.refs = self._refs_in(record.get("listed", ()))
        self.refs += [ref for ref in self.turns if ref not in seen]
        self.archived = set(self._refs_in(record.get("archived", ())))
        """Those of `refs` that keep their place, but are left out of prompts."""
        self.cleared = self._refs_in(record["cleared"]) if "cleared" in record else None
        """What was listed before `clear`, if the list has not been replaced since."""
        self.exists = bool(self.refs) or (view.revision is not None and self.cleared is None)
        """Whether the list was stored, even an empty one, and has not been cleared."""

    @checks_flags
    def select(self, *, archived: bool | None = False) -> list[str]:
        """Return the refs that are archived, or those that are not. None returns all of them."""
        return [ref for ref in self.refs if archived is None or (ref in self.archived) == archived]

    def transcript(self, refs: Iterable[str]) -> list[tuple[str, str, str | None]]:
        """Return the role, text and speaker of each of these turns."""
        return [(t.role, t.content, t.speaker) for t in (self.turns[ref] for ref in refs)]

    def save(self, draft: Draft) -> None:
        """Add the record to a draft. It may list turns that the same draft adds."""
        seen = list(dict.fromkeys([*self._seen, *self.turns, *self.refs]))
        positions = {ref: i for i, ref in enumerate(seen)}
        lists = {"listed": self.refs, "archived": self.select(archived=True)}
        if self.cleared is not None:
            lists["cleared"] = self.cleared
        ranges = {name: _ranges(positions[ref] for ref in refs) for name, refs in lists.items()}
        draft.put(_RECORD, {"seen": draft.save_list(seen, base=self._handle), **ranges})

    def _refs_in(self, ranges: Iterable[Sequence[int]]) -> list[str]:
        refs = (ref for start, stop in ranges for ref in self._seen[start:stop])
        # A turn that was deleted from history leaves the list.
        return [ref for ref in refs if ref in self.turns]


def _ranges(positions: Iterable[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for position in positions:
        if ranges and ranges[-1][1] == position:
            ranges[-1][1] += 1
        else:
            ranges.append([position, position + 1])
    return ranges
