"""Which of a thread's turns a chat store lists, in what order, and which it has archived.

One record says so for the turns that its writer had seen. Every other turn is active, and follows
in the order of the log. So an add writes no record, and no record hides another writer's turns.
"""

from collections.abc import Iterable, Sequence

from llama_index.core.storage.chat_store.base_db import MessageStatus

from turnkeep import Draft, ThreadTurn, View

_RECORD = "queue"


class Queue:
    """Read from a view, changed in place, and stored with `save`. It holds refs."""

    def __init__(self, view: View) -> None:
        self.turns: dict[str, ThreadTurn] = {turn.ref: turn for turn in view.log()}
        record = view.get(_RECORD) or {}
        self._handle: str | None = record.get("seen")
        self._seen = view.load_list(self._handle) if self._handle else []
        seen = set(self._seen)
        self.listed = self._refs(record.get("listed", ()))
        self.listed += [ref for ref in self.turns if ref not in seen]
        self.archived = set(self._refs(record.get("archived", ())))
        self.cleared = self._refs(record["cleared"]) if "cleared" in record else None
        """What was listed when the key was deleted, if it has not been set since."""
        self.exists = bool(self.listed) or (view.revision is not None and self.cleared is None)

    def select(self, status: MessageStatus | None) -> list[str]:
        if status is None:
            return self.listed.copy()
        wanted = status == MessageStatus.ARCHIVED
        return [ref for ref in self.listed if (ref in self.archived) == wanted]

    def save(self, draft: Draft) -> None:
        seen = list(dict.fromkeys([*self._seen, *self.turns, *self.listed]))
        places = {ref: i for i, ref in enumerate(seen)}
        lists = {"listed": self.listed, "archived": self.select(MessageStatus.ARCHIVED)}
        if self.cleared is not None:
            lists["cleared"] = self.cleared
        runs = {name: _runs(places[ref] for ref in refs) for name, refs in lists.items()}
        draft.put(_RECORD, {"seen": draft.save_list(seen, base=self._handle), **runs})

    def _refs(self, runs: Iterable[Sequence[int]]) -> list[str]:
        """Return the refs at these places, apart from turns that were deleted from history."""
        return [ref for start, stop in runs for ref in self._seen[start:stop] if ref in self.turns]


def _runs(places: Iterable[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for place in places:
        if runs and runs[-1][1] == place:
            runs[-1][1] += 1
        else:
            runs.append([place, place + 1])
    return runs
