"""`turnkeep serve`."""

from typing import Annotated

import typer

from turnkeep._connect import resolve_url
from turnkeep._errors import ValidationError
from turnkeep_tools.cli.options import Schema, Url, open_engine


def serve(
    url: Url = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, max=256, help="How many processes.")] = 1,
    jobs: Annotated[
        bool, typer.Option(help="Run extraction and indexing, or leave them to `turnkeep worker`.")
    ] = True,
    schema: Schema = None,
    rate_limit: Annotated[
        int | None, typer.Option(min=1, help="Requests a second for each key, in each process.")
    ] = None,
    require_end_user: Annotated[
        bool,
        typer.Option(
            "--require-end-user", help="Refuse /memory/* without X-End-User-ID. Recommended."
        ),
    ] = False,
) -> None:
    """Serve a database over HTTP, with an inspector at /inspector."""
    from turnkeep_tools.asgi import run

    url = resolve_url(url)
    if url.endswith(":memory:"):
        raise ValidationError("serve needs a file or PostgreSQL, to read the keys that you create")
    # Opened here first, so that a bad URL is one error rather than workers that keep restarting.
    with open_engine(url, schema, create=True):
        pass
    run(
        url,
        schema=schema,
        host=host,
        port=port,
        workers=workers,
        jobs=jobs,
        rate_limit=rate_limit,
        require_end_user=require_end_user,
    )
