"""Keeps history in order under `durability="exit"`, where a run saves nothing until it ends.

A subgraph that pauses then saves before the root graph, which holds the user's message. And the
writes that rebuild a `DeltaChannel` go to a pool of threads all at once.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.constants import END

from turnkeep.kit import SharedCache
from turnkeep_langgraph._compat import (
    CHECKPOINT_MAP_KEY,
    DURABILITY_KEY,
    LATER_STEP_PATH,
    READ_KEY,
    RUNTIME_KEY,
    read_state,
)

# Only a run that fails as it saves leaves anything behind.
_MAX_SAVING = 4096


def applies(configurable: Mapping[str, Any]) -> bool:
    return configurable.get(DURABILITY_KEY) == "exit"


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


class DeltaWrites:
    """Holds a run's `DeltaChannel` writes for its checkpoint, which LangGraph saves next."""

    def __init__(self) -> None:
        self._held: SharedCache[Hashable, list[Task]] = SharedCache(_MAX_SAVING)

    def hold(self, task: Task, next_step: Callable[[], int | None]) -> bool:
        """Hold a task's writes if they are of that kind, and return whether they were held."""
        path, number = task.task_path, task.task_id[:8]
        # The first step's tasks keep their paths, and their ids begin with the step's number.
        if not path.startswith(LATER_STEP_PATH) and not (
            path and number.isdecimal() and int(number) == next_step()
        ):
            return False
        self._held.setdefault(run_and_checkpoint(task.config), []).append(task)
        return True

    def release(self, config: RunnableConfig) -> list[Task]:
        """Return what was held for this checkpoint, in the order of its steps."""
        return sorted(
            self._held.pop(run_and_checkpoint(config)) or (), key=lambda task: task.task_path
        )


def run_of(config: RunnableConfig) -> Hashable:
    """Identify a run, or the calls outside any."""
    configurable = config["configurable"]
    return str(configurable["thread_id"]), id(configurable.get(RUNTIME_KEY))


def run_and_checkpoint(config: RunnableConfig) -> Hashable:
    return run_of(config), config["configurable"].get("checkpoint_id")


class RootStates:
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
                return conversation_first(read_state(read))
        return {}
