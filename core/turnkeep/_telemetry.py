"""Spans and metrics, for the OpenTelemetry providers that the application has set up, if any.

Attributes are counts and fixed words, never an id or a text. An error is recorded by its type
alone, because a model's or a driver's message may quote what a user wrote.
"""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol
from weakref import WeakSet

from turnkeep._brief import Brief
from turnkeep._errors import ConflictError, TurnkeepError

if TYPE_CHECKING:
    from opentelemetry.metrics import CallbackOptions, Observation
    from opentelemetry.trace import Span

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_COUNTS = (0, 1, 2, 4, 8, 16, 32, 64)


class Backlog(NamedTuple):
    """The jobs of one kind and state in one database."""

    database: str
    kind: str
    state: str
    depth: int
    age: float
    """Seconds since the oldest was queued."""


class Queue(Protocol):
    def backlogs(self) -> list[Backlog]: ...


_queues: WeakSet[Queue] = WeakSet()


class _Instruments:
    def __init__(self) -> None:
        from opentelemetry import metrics, trace

        self.tracer, meter = trace.get_tracer("turnkeep"), metrics.get_meter("turnkeep")
        self.use_span, self.error_status = trace.use_span, trace.StatusCode.ERROR
        histogram, counter = meter.create_histogram, meter.create_counter
        self.duration = histogram(
            "turnkeep.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self.recalled = {
            name: histogram(
                f"turnkeep.recall.{name}", unit, explicit_bucket_boundaries_advisory=buckets
            )
            for name, unit, buckets in (
                ("facts", "{fact}", _COUNTS),
                ("quotes", "{quote}", _COUNTS),
                ("tokens", "{token}", [25 * count for count in _COUNTS]),
            )
        }
        self.conflicts = counter("turnkeep.conflicts", "{commit}")
        self.adds = counter("turnkeep.adds", "{add}")
        self.retrievals = counter("turnkeep.retrievals", "{retrieval}")
        for field, unit in (("depth", "{job}"), ("age", "s")):
            observe = functools.partial(_observe_queues, field)
            meter.create_observable_gauge(f"turnkeep.queue.{field}", [observe], unit)

    @contextmanager
    def span(self, operation: str, attributes: dict[str, str | int]) -> Iterator[Span]:
        labels, started = {"turnkeep.operation": operation}, time.perf_counter()
        span = self.tracer.start_span(
            f"turnkeep.{operation}",
            attributes={f"turnkeep.{name}": value for name, value in attributes.items()},
        )
        with self.use_span(span, True, record_exception=False, set_status_on_exception=False):
            try:
                yield span
            except BaseException as error:
                labels["error.type"] = type(error).__name__
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(self.error_status)
                if operation == "commit" and isinstance(error, ConflictError):
                    self.conflicts.add(1)
                raise
            finally:
                self.duration.record(time.perf_counter() - started, labels)


_create_instruments = functools.cache(_Instruments)


def _instruments() -> _Instruments | None:
    # No provider can have been set without this import, which other programs need not pay for.
    return _create_instruments() if "opentelemetry" in sys.modules else None


def span(operation: str, **attributes: str | int) -> AbstractContextManager[Span | None]:
    """Time a block as a child of the current span."""
    instruments = _instruments()
    return instruments.span(operation, attributes) if instruments else nullcontext()


def recall(ask: Callable[[], Brief]) -> Brief:
    """Return `ask()`, and record how much it found."""
    if (instruments := _instruments()) is None:
        return ask()
    from turnkeep.context.tokens import estimate_tokens

    with instruments.span("recall", {}) as current:
        brief = ask()
        sizes = len(brief.facts), len(brief.quotes), estimate_tokens(brief.text)
        for (name, histogram), size in zip(instruments.recalled.items(), sizes, strict=True):
            current.set_attribute(f"turnkeep.recall.{name}", size)
            histogram.record(size)
    return brief


def count_usage(adds: int, retrievals: int) -> None:
    if instruments := _instruments():
        for counter, amount in ((instruments.adds, adds), (instruments.retrievals, retrievals)):
            if amount:
                counter.add(int(amount))


def watch_queue(queue: Queue) -> None:
    """Report a queue's backlogs for as long as it exists. It is read only when metrics are."""
    _queues.add(queue)
    _instruments()


def _observe_queues(field: str, _: CallbackOptions) -> Iterator[Observation]:
    from opentelemetry.metrics import Observation

    for queue in _queues.copy():
        # A database that is closed or out of reach leaves a gap in its series.
        with suppress(TurnkeepError):
            for each in queue.backlogs():
                labels = {
                    "turnkeep.database": each.database,
                    "turnkeep.job.kind": each.kind,
                    "turnkeep.job.state": each.state,
                }
                yield Observation(getattr(each, field), labels)
