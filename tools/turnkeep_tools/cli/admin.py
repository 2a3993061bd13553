"""The commands that watch and maintain a deployment."""

import os
import signal
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from turnkeep._connect import is_service, resolve_url
from turnkeep._errors import TurnkeepError, UnsupportedError, ValidationError
from turnkeep_backends.sql import opening
from turnkeep_backends.sql.backend import Engine
from turnkeep_backends.sql.keys import Keys
from turnkeep_backends.sql.rekey import rekey as encrypt
from turnkeep_backends.sql.schema import stored_format
from turnkeep_memory.search.embedder import MiniLM
from turnkeep_tools.cli.options import (
    App,
    AsJson,
    Schema,
    Tenant,
    Url,
    Yes,
    open_engine,
    require_database,
)
from turnkeep_tools.cli.output import confirm, print_json, print_stderr, print_table, progress

_COUNTED = ("users", "sessions", "turns", "records", "items", "sayings")
_FAILURES_SHOWN = 20


def status(
    url: Url = None,
    retry: Annotated[bool, typer.Option("--retry", help="Queue failed jobs again.")] = False,
    as_json: AsJson = False,
    schema: Schema = None,
) -> None:
    """Show the format version, sizes, and pending and failed jobs."""
    with open_engine(url, schema) as engine:
        db, jobs = engine.tables.db, engine.tables.jobs
        if retry:
            print_stderr(f"Queued {jobs.retry_failed():,} failed jobs again.")
        failed = jobs.failed()
        figures = {
            "database": repr(db),
            "format": stored_format(db),
            "encrypted": engine.tables.codec.cipher is not None,
            "bytes": db.size(),
            **{table: db.value(f"SELECT count(*) FROM {table}") for table in _COUNTED},
            "pending_jobs": jobs.pending(),
            "failed_jobs": len(failed),
        }
    if as_json:
        print_json(figures | {"failures": [job._asdict() for job in failed]})
        return
    rows = ([name.replace("_", " ").capitalize(), value] for name, value in figures.items())
    print_table(["Status", ""], rows, empty="")
    if failed:
        typer.echo()
        print_table(
            ["Failed job", "Kind", "Tenant", "User", "Attempts", "Next try (UTC)", "Error"],
            ([*job[:5], job.retry_at or "never", job.error] for job in failed[:_FAILURES_SHOWN]),
            empty="",
        )
        print_stderr("`turnkeep status --retry` queues them again.")


def usage(
    url: Url = None,
    tenant: Tenant = None,
    days: Annotated[int, typer.Option(min=1, max=3660, help="How far back.")] = 30,
    as_json: AsJson = False,
    schema: Schema = None,
) -> None:
    """Show the adds and retrievals that `turnkeep serve` has metered, by day."""
    with open_engine(url, schema) as engine:
        daily = Keys(engine.tables.db).daily_usage(days, tenant=tenant)
    rows = [
        {"day": day.isoformat(), "adds": used.adds, "retrievals": used.retrievals}
        for day, used in daily.items()
        if used.adds or used.retrievals
    ]
    if as_json:
        print_json(rows)
        return
    print_table(
        ["Day (UTC)", "Adds", "Retrievals"],
        ([*row.values()] for row in rows),
        empty=f"`turnkeep serve` has metered nothing here in the last {days} days.",
    )


def worker(
    url: Url = None,
    app: App = None,
    drain: Annotated[bool, typer.Option("--drain", help="Stop once the queue is empty.")] = False,
    schema: Schema = None,
) -> None:
    """Run background extraction and indexing, and nothing else."""
    # Treat SIGTERM like Ctrl+C, so that running jobs return to the queue.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_engine(url, schema, create=not drain, app=app) as engine:
        if drain:
            run_jobs(engine)
            return
        print_stderr(f"Running the jobs of {engine!r}. Ctrl+C stops.")
        engine.tables.worker.watch()
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)


def run_jobs(engine: Engine) -> None:
    """Run the queue until it is empty, with a progress bar. Raise if jobs failed meanwhile."""
    jobs = engine.tables.jobs
    total, failed_before = jobs.pending(), len(jobs.failed())
    if total:
        # Before the bar, since a download shows its own.
        engine.tables.embedding.ready()
    engine.tables.worker.enable()
    with progress("Extracting and indexing") as advance:
        while not engine.wait(0.5):
            advance(max(0, total - jobs.pending()), total)
    if (failed := len(jobs.failed()) - failed_before) > 0:
        raise TurnkeepError(f"{failed:,} background jobs failed. `turnkeep status` says why.")


def download_model() -> None:
    """Fetch the default embedding model into $HF_HOME, for a machine with no network."""
    (model := MiniLM()).embed([])
    typer.echo(f"{model.name} is in the cache, and needs no network from now on.")


def backup(
    file: Annotated[Path, typer.Argument(help="The new file.")],
    url: Url = None,
    schema: Schema = None,
) -> None:
    """Copy one moment of a SQLite database, even while it is in use."""
    from turnkeep_backends.sql import opening

    if is_service(url := require_database(url, create=False)):
        raise UnsupportedError("A service is backed up by whoever runs it")
    with progress("Copying"):
        opening.back_up(url, file.expanduser(), schema=schema, timeout=30)
    typer.echo(f"Backed up to {file}.")


def restore(
    file: Annotated[Path, typer.Argument(help="A file from `turnkeep backup`.")],
    url: Url = None,
    yes: Yes = False,
) -> None:
    """Replace a SQLite database with a backup, even while it is in use."""
    confirm(f"Replace everything in the database with {file}?", yes)
    with progress("Restoring"):
        opening.restore(file, resolve_url(url), timeout=30)
    typer.echo(f"Restored {file}. Repeat any erasure that was made after it.")


def rekey(url: Url = None, yes: Yes = False, schema: Schema = None) -> None:
    """Encrypt every value under the first key in $TURNKEEP_ENCRYPTION_KEY (new,old)."""
    if not (keys := os.environ.get("TURNKEEP_ENCRYPTION_KEY")):
        raise ValidationError("Set TURNKEEP_ENCRYPTION_KEY to the new key, then any old ones")
    url = require_database(url, create=False)
    with closing(opening.open_database(url, schema=schema, timeout=30)) as db:
        confirm(f"Without the first key, {db!r} will be unreadable. Go on?", yes)
        with progress("Encrypting") as advance:
            count = encrypt(db, keys, lambda done: advance(done, None))
    typer.echo(f"Encrypted {count:,} values.")
