"""Where a run has stopped and why, from the records in which adapters keep that."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from turnkeep_tools.inspector.plain import PlainReader, without_blanks


class Stop(NamedTuple):
    kind: Literal["paused", "failed"]
    step: str
    """The framework's name for the node, method or step; "" if it has none."""
    cause: Any
    """What the run waits for, or its error."""


# The first release did not set `View.waiting`, so its threads say that they wait only in these.
_RECORDS = {"crewai": "pending", "llamaindex": "context", "pydantic-ai": "conversation"}


def stops(reader: PlainReader, source: str) -> list[Stop]:
    """Return what a thread without checkpoints waits for."""
    found = [*_in_record(reader, _RECORDS[source])] if source in _RECORDS else []
    return found or [Stop("paused", "", cause) for cause in reader.view.waiting]


def _in_record(reader: PlainReader, key: str) -> Iterator[Stop]:
    match reader.record(reader.view.get(key)):
        case {"context": {"method_name": step, "message": message, "method_output": output}}:
            yield Stop("paused", step, {"message": message, "output": output})
        case {"deferred_tool_requests": dict(requests)}:
            yield Stop("paused", "", without_blanks(requests))
        case {"workers": dict(workers)}:
            for step, worker in workers.items():
                for waiter in worker.get("collected_waiters", ()):
                    cause = {"event": waiter["waiting_for_event"], "during": waiter["event"]}
                    yield Stop("paused", step, without_blanks(cause))
