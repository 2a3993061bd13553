"""The options that several commands share, and what they open."""

import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from turnkeep import _check
from turnkeep._connect import connect, is_service, resolve_url
from turnkeep._errors import UnsupportedError, ValidationError
from turnkeep._keep import Keep, User
from turnkeep_backends.sql.backend import Engine
from turnkeep_backends.sql.keys import engine_of
from turnkeep_backends.sql.opening import sqlite_path

Url = Annotated[
    str | None,
    typer.Option(metavar="DB", help="A SQLite path or a URL. Default: $TURNKEEP_URL, turnkeep.db"),
]
Schema = Annotated[str | None, typer.Option(help="The PostgreSQL schema of the tables.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
UserId = Annotated[str, typer.Option("--user", help="The user's id.")]
AnyUserId = Annotated[str | None, typer.Option("--user", help="One user's id.")]
Tenant = Annotated[str | None, typer.Option(help="The tenant.")]
Limit = Annotated[int, typer.Option(min=1, help="How many to show at most.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
App = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:NAME",
        help="Your own Keep, or a function that returns it, for its models and policy.",
    ),
]


def require_database(url: str | None, *, create: bool) -> str:
    """Return the URL to open. A mistyped path is an error, not a new and empty database."""
    url = resolve_url(url)
    path = None if create or is_service(url) else sqlite_path(url)
    if path is not None and not Path(path).expanduser().exists():
        raise ValidationError(
            f"There is no database at {path}. Give --url, or try `turnkeep demo`."
        )
    return url


def open_keep(
    url: str | None,
    schema: str | None,
    *,
    create: bool = False,
    app: str | None = None,
    scrub: bool = True,
) -> Keep:
    """Connect, leaving the jobs alone: the app that queued them may have its own extractor."""
    if app is None:
        return connect(
            require_database(url, create=create), schema=schema, worker=False, scrub=scrub
        )
    if url or schema:
        raise ValidationError("--app brings its own database, so leave out --url and --schema")
    sys.path.insert(0, os.curdir)
    try:
        found = pkgutil.resolve_name(app)
    except (AttributeError, ValueError) as error:
        raise ValidationError(f"--app {app}: {error}") from None
    if not isinstance(keep := found() if callable(found) else found, Keep):
        raise ValidationError(f"--app {app} is not a Keep, or a function that returns one")
    return keep


@contextmanager
def open_engine(
    url: str | None, schema: str | None, *, create: bool = False, app: str | None = None
) -> Iterator[Engine]:
    if app is None and is_service(resolve_url(url)):
        raise UnsupportedError("This needs a database: give a SQLite path or a PostgreSQL URL")
    with open_keep(url, schema, create=create, app=app) as keep:
        yield engine_of(keep)


def engine_if_any(keep: Keep) -> Engine | None:
    return keep._backend if isinstance(keep._backend, Engine) else None


def user_of(keep: Keep, user_id: str, tenant: str | None) -> User:
    """Return a user, even one with a reserved id, such as the guest of a thread."""
    return keep._any_user(_check.name(user_id, "--user"), tenant)
