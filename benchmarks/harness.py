"""Runs contenders side by side: each in its own process, taking turns, judged by medians.

Taking turns gives every contender the same machine, whatever else it is doing. Their own
processes keep one's garbage and background threads out of another's time.
"""

import argparse
import multiprocessing
import sqlite3
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.table import Table


def parser(description: str | None, **quick: Any) -> argparse.ArgumentParser:
    """Return a parser with `--quick`, under which options default to the values in `quick`.

    A quick run takes seconds. It shows that a benchmark works, and is too short to judge a target.
    """

    class Parser(argparse.ArgumentParser):
        def parse_args(self, *args: Any, **kwargs: Any) -> Any:
            if "--quick" in sys.argv:
                self.set_defaults(**quick)
            return super().parse_args(*args, **kwargs)

    made = Parser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    made.add_argument("--quick", action="store_true", help="small sizes and few rounds")
    return made


@dataclass(frozen=True)
class Timing:
    """One contender's timed calls."""

    ms: float
    """The median time of a call."""
    cpu_ms: float
    """The median CPU time of a call, over all the process's threads."""
    background_cpu_ms: float
    """The mean CPU time of the untimed call after each."""


class Contenders:
    """Objects that live in processes of their own, and are called by method name.

    Each factory must be picklable: a module's class, or a `functools.partial` of one. An object's
    `close` is called at the end, if it has one.
    """

    def __init__(self, factories: Mapping[str, Callable[[], Any]]) -> None:
        context = multiprocessing.get_context("forkserver")
        self._pipes: dict[str, Connection] = {}
        self._processes = []
        for name, factory in factories.items():
            self._pipes[name], theirs = context.Pipe()
            self._processes.append(context.Process(target=_serve, args=(factory, theirs)))
            self._processes[-1].start()
            theirs.close()

    def call(self, method: str, *args: Any) -> dict[str, Any]:
        """Call all of them at once, untimed, and return what each returns."""
        for pipe in self._pipes.values():
            pipe.send((method, args))
        return {name: self._receive(name)[0] for name in self._pipes}

    def time(
        self, method: str, *args: Any, rounds: int, then: str | None = None
    ) -> dict[str, Timing]:
        """Time a method. `then` names one that finishes background work after each call."""
        names = list(self._pipes)
        samples: dict[str, list[tuple[float, float, float]]] = {name: [] for name in names}
        for i in range(rounds):
            for name in names[i % len(names) :] + names[: i % len(names)]:
                _, wall, cpu = self._ask(name, method, args)
                samples[name].append((wall, cpu, self._ask(name, then, ())[2] if then else 0.0))
        return {
            name: Timing(
                1000 * statistics.median(wall for wall, _, _ in rows),
                1000 * statistics.median(cpu for _, cpu, _ in rows),
                1000 * statistics.fmean(background for _, _, background in rows),
            )
            for name, rows in samples.items()
        }

    def _ask(self, name: str, method: str, args: tuple[Any, ...]) -> tuple[Any, float, float]:
        self._pipes[name].send((method, args))
        return self._receive(name)

    def _receive(self, name: str) -> tuple[Any, float, float]:
        reply: str | tuple[Any, float, float] = self._pipes[name].recv()
        if isinstance(reply, str):
            raise RuntimeError(f"{name} failed:\n{reply}")
        return reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for pipe in self._pipes.values():
            pipe.close()
        for process in self._processes:
            process.join()


def _serve(factory: Callable[[], Any], pipe: Connection) -> None:
    contender = factory()
    try:
        while True:
            method, args = pipe.recv()
            wall, cpu = time.perf_counter(), time.process_time()
            try:
                result = getattr(contender, method)(*args)
            except Exception:
                pipe.send(traceback.format_exc())
            else:
                pipe.send((result, time.perf_counter() - wall, time.process_time() - cpu))
    except (EOFError, ConnectionError):
        if hasattr(contender, "close"):
            contender.close()


def sqlite_bytes(path: str | Path) -> int:
    """Return the size that a database has once its write-ahead log is folded in."""
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(connection.execute(query).fetchone()[0])


def size(count: float) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:,.1f} KB"


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table. Floats get one decimal place."""
    table = Table(*columns, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*(f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in row))
    Console(width=200, markup=False, highlight=False).print(title, table)
