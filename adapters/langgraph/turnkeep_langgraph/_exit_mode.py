"""Keeps history in order under `durability="exit"`, where a run saves nothing until it ends.

Then a subgraph that pauses saves before the root graph that heard the user, and the writes that
rebuild a `DeltaChannel` go to a pool of threads all at once.
"""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.channels import UntrackedValue
from langgraph.constants import END

from turnkeep_langgraph._beta import (
    CHECKPOINT_MAP_KEY,
    DURABILITY_KEY,
    READ_KEY,
    RUNTIME_KEY,
    SCRATCHPAD_KEY,
)

_LATER_STEP = "~~"
# Only a run that fails as it saves leaves anything behind.
_MAX_SAVING = 4096


def applies(configurable: Mapping[str, Any]) -> bool:
    return configurable.get(DURABILITY_KEY) == "exit"


def resumed_with(configurable: Mapping[str, Any]) -> list[Any]:
    """Return the answers that a subgraph was given, which its root graph has yet to save."""
    pad = configurable.get(SCRATCHPAD_KEY)
    return [pad.resume, pad.get_null_resume(False)] if pad else []


def conversation_first(values: Mapping[str, Any]) -> dict[str, Any]:
    """Put the longest list first, so that a reply held elsewhere too follows its question."""

    def rank(item: tuple[str, Any]) -> tuple[bool, int]:
        return item[0] == END, -len(item[1]) if isinstance(item[1], list) else 0

    return dict(sorted(values.items(), key=rank))


class Task(NamedTuple):
    config: RunnableConfig
    writes: Sequence[tuple[str, Any]]
    task_id: str
    task_path: str


class Replays:
    """Holds a run's `DeltaChannel` writes for its checkpoint, which LangGraph saves next."""

    def __init__(self) -> None:
        self._held: OrderedDict[tuple[Any, ...], list[Task]] = OrderedDict()

    def hold(self, task: Task, next_step: Callable[[], int | None]) -> bool:
        """Hold it if it is such a write. The caller's own come first, so they need not wait."""
        path, number = task.task_path, task.task_id[:8]
        # The first step's tasks keep their paths, and their ids begin with the step's number.
        if not path.startswith(_LATER_STEP) and not (
            path and number.isdecimal() and int(number) == next_step()
        ):
            return False
        self._held.setdefault(_save_of(task.config), []).append(task)
        if len(self._held) > _MAX_SAVING:
            self._held.popitem(last=False)
        return True

    def release(self, config: RunnableConfig) -> list[Task]:
        """Return what was held for this checkpoint, in the order of its steps."""
        return sorted(self._held.pop(_save_of(config), ()), key=lambda task: task.task_path)


def _save_of(config: RunnableConfig) -> tuple[Any, ...]:
    configurable = config["configurable"]
    return configurable.get("checkpoint_id"), id(configurable.get(RUNTIME_KEY))


class Roots:
    """Lets a subgraph at any depth see the state of its root graph, for as long as it runs."""

    def __init__(self) -> None:
        self._readers: WeakKeyDictionary[Any, tuple[str, str]] = WeakKeyDictionary()

    def note(self, configurable: Mapping[str, Any]) -> None:
        """Remember how a subgraph reads its parent, if that is the root graph of its thread."""
        parents, read = configurable.get(CHECKPOINT_MAP_KEY, {}), configurable.get(READ_KEY)
        if read and parents.keys() - {configurable["checkpoint_ns"]} == {""}:
            task = getattr(configurable.get(RUNTIME_KEY), "execution_info", None)
            self._readers[read] = getattr(task, "thread_id", ""), parents[""]

    def state(self, configurable: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the root graph's values that a checkpoint may hold, or none if it is hidden."""
        self.note(configurable)
        step = str(configurable["thread_id"]), configurable.get(CHECKPOINT_MAP_KEY, {}).get("")
        # `keyrefs` is a copy, so other runs may come and go meanwhile.
        for ref in self._readers.keyrefs():
            if (read := ref()) and self._readers.get(read) == step:
                match getattr(read, "args", ()):
                    case (_, {**channels}, *_):
                        kept = [n for n, c in channels.items() if not isinstance(c, UntrackedValue)]
                        return conversation_first(read(kept))
        return {}
