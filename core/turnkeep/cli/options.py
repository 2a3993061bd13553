"""The options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from turnkeep._connect import connect, resolve_url
from turnkeep._errors import UnsupportedError

if TYPE_CHECKING:
    from turnkeep.engine.backend import Engine

Url = Annotated[
    str | None,
    typer.Option(
        metavar="DB", help="A SQLite path or a PostgreSQL URL. Default: $TURNKEEP_URL, turnkeep.db"
    ),
]
Schema = Annotated[str | None, typer.Option(help="The PostgreSQL schema of the tables.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@contextmanager
def open_engine(url: str | None, schema: str | None) -> Iterator["Engine"]:
    """Open a database, leaving its jobs to others."""
    from turnkeep.engine.keys import engine_of

    if resolve_url(url).lower().startswith(("http://", "https://")):
        raise UnsupportedError("This needs a database: give a SQLite path or a PostgreSQL URL")
    with connect(url, schema=schema, worker=False) as keep:
        yield engine_of(keep)
