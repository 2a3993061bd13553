"""What commands print. Users' text stays text: it cannot move the cursor or pose as markup."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import numpy as np
import typer
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table

from turnkeep_backends import wire

# Control codes, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_CELL = 2000
_PIPE_WIDTH = 10_000


def escape(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def print_json(value: Any) -> None:
    def convert(other: Any) -> Any:
        return other.tolist() if isinstance(other, np.ndarray) else wire.to_json(other)

    typer.echo(json.dumps(value, default=convert, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str) -> None:
    """Print rows, or else `empty` on stderr. The last column takes the room that is left."""
    columns = [Column(header, overflow="fold") for header in headers]
    table = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        table.add_row(*map(_cell, row))
    if not table.rows:
        print_stderr(empty)
        return
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    with console.capture() as captured:
        console.print(table)
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    text = "" if value is None else f"{value:,}" if type(value) is int else str(value)
    if len(text) > _MAX_CELL:
        text = f"{text[:_MAX_CELL]}… ({len(text):,} characters; --json prints all)"
    return escape(text)


def print_stderr(text: str) -> None:
    typer.echo(escape(text), err=True)


def confirm(question: str, yes: bool) -> None:
    """Stop the command unless the answer is yes."""
    if not yes:
        typer.confirm(escape(question), abort=True, err=True)


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """Show a progress bar on a terminal. Yield `advance(done, total)`, which moves it."""
    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
