"""`turnkeep keys`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from turnkeep_backends.sql.keys import Keys
from turnkeep_tools.cli.options import AsJson, Schema, Url, open_engine
from turnkeep_tools.cli.output import print_json, print_table

app = typer.Typer(help="Manage the API keys of `turnkeep serve`.", no_args_is_help=True)


@contextmanager
def _keys(url: str | None, schema: str | None, *, create: bool = False) -> Iterator[Keys]:
    with open_engine(url, schema, create=create) as engine:
        yield Keys(engine.tables.db)


@app.command()
def create(
    url: Url = None,
    tenant: Annotated[
        str | None, typer.Option(help="The one tenant that the key reaches. Default: all.")
    ] = None,
    max_adds: Annotated[int | None, typer.Option(help="The writes it may ever make.")] = None,
    max_retrievals: Annotated[int | None, typer.Option(help="The reads it may ever make.")] = None,
    schema: Schema = None,
) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""
    with _keys(url, schema, create=True) as keys:
        typer.echo(keys.create(tenant=tenant, max_adds=max_adds, max_retrievals=max_retrievals))


@app.command("list")
def list_keys(url: Url = None, as_json: AsJson = False, schema: Schema = None) -> None:
    """List the keys, with their usage and limits."""
    with _keys(url, schema) as keys:
        found = keys.list()
    if as_json:
        print_json(found)
        return
    rows = (
        [
            key.id,
            "(all)" if key.tenant is None else key.tenant,
            _used(key.adds, key.max_adds),
            _used(key.retrievals, key.max_retrievals),
            key.created_at.date(),
            "revoked" if key.revoked_at else "active",
        ]
        for key in found
    )
    print_table(["Id", "Tenant", "Adds", "Retrievals", "Created", "Status"], rows, empty="No keys.")


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(help="The key, or its id from `turnkeep keys list`.")],
    url: Url = None,
    schema: Schema = None,
) -> None:
    """Stop a key from working, at once and for good. Its data and usage stay."""
    with _keys(url, schema) as keys:
        typer.echo(f"Revoked {keys.revoke(key)}.")


def _used(count: int, limit: int | None) -> str:
    return f"{count:,}" if limit is None else f"{count:,} of {limit:,}"
