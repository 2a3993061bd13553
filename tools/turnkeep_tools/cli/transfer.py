"""`turnkeep export` and `turnkeep import`."""

import hashlib
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Annotated

import typer

from turnkeep._errors import ValidationError
from turnkeep._keep import Keep
from turnkeep._transfer import Entry
from turnkeep_tools.cli.admin import run_jobs
from turnkeep_tools.cli.options import (
    AnyUserId,
    App,
    AsJson,
    Schema,
    Tenant,
    Url,
    engine_if_any,
    open_keep,
    user_of,
)
from turnkeep_tools.cli.output import print_json, progress


def export(
    url: Url = None,
    user: AnyUserId = None,
    tenant: Tenant = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="A new file. Default: stdout."),
    ] = None,
    schema: Schema = None,
) -> None:
    """Write everything, or one tenant or user, as JSON Lines. The file is not encrypted."""
    from turnkeep_backends.transfer.lines import to_lines

    with (
        open_keep(url, schema) as keep,
        _destination(output) as file,
        _reading(keep, user, tenant, "Exporting") as entries,
    ):
        file.writelines(to_lines(entries))


@contextmanager
def _reading(
    keep: Keep, user: str | None, tenant: str | None, label: str
) -> Iterator[Iterator[Entry]]:
    """Yield an export, counted on a progress bar. A user or tenant that has nothing is an error."""
    source = keep.export(tenant=tenant) if user is None else user_of(keep, user, tenant).export()

    def counted() -> Iterator[Entry]:
        for count, entry in enumerate(chain(start, source)):
            if not count % 1000:
                advance(count, None)
            yield entry

    # Closing ends the snapshot at once if the reader of a pipe goes away.
    with closing(source), progress(label) as advance:
        start = list(islice(source, 2))
        if start[1]["type"] == "end" and user is not None:
            where = user_of(keep, user, tenant).tenant
            raise ValidationError(f"There is no user {user!r} in tenant {where!r}")
        if start[1]["type"] == "end" and tenant is not None:
            raise ValidationError(f"There is no tenant {tenant!r}")
        yield counted()


@contextmanager
def _destination(path: Path | None) -> Iterator[IO[bytes]]:
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if path.exists():
        raise ValidationError(f"{path} exists already, and is left as it is")
    path.touch(mode=0o600)
    try:
        with path.open("wb") as file:
            yield file
    except BaseException:
        path.unlink()
        raise


def import_(
    file: Annotated[
        Path,
        typer.Argument(
            exists=True,
            dir_okay=False,
            allow_dash=True,
            help="An export or a transcript; - is stdin.",
        ),
    ],
    url: Url = None,
    user: Annotated[str | None, typer.Option(help="A transcript's user.")] = None,
    session: Annotated[str | None, typer.Option(help="A transcript's session.")] = None,
    tenant: Annotated[str | None, typer.Option(help="A transcript's tenant.")] = None,
    rate: Annotated[
        float | None, typer.Option(min=0.001, help="A transcript's turns a second, at most.")
    ] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2026.")
    ] = None,
    jobs: Annotated[
        bool, typer.Option(help="Extract and index now, or leave that to your app or a worker.")
    ] = True,
    app: App = None,
    as_json: AsJson = False,
    schema: Schema = None,
) -> None:
    """Store an export, or a chat transcript. Importing twice stores nothing twice."""
    from turnkeep_tools.transfer.json_stream import read_objects
    from turnkeep_tools.transfer.transcripts import import_transcript

    with ExitStack() as stack:
        source = _seekable(file, stack)
        if next((value.get("type") == "turnkeep" for _, value in read_objects(source)), False):
            if any(option is not None for option in (user, session, tenant, rate)):
                raise ValidationError(
                    "This is an export, which names its own users. --user, --session, --tenant "
                    "and --rate are for transcripts."
                )
        elif user is None or session is None:
            raise ValidationError("This is not an export. A transcript needs --user and --session.")
        keep = stack.enter_context(open_keep(url, schema, create=True, app=app))
        with progress("Importing") as advance:
            if user is None or session is None:
                loaded = keep.load(value for _, value in read_objects(source))
                counts = Counter(stored=loaded.stored, present=loaded.present)
            else:
                counts = import_transcript(
                    source,
                    user_of(keep, user, tenant),
                    session,
                    digest=_digest_for(keep),
                    day_first=day_first,
                    rate=rate,
                    progress=advance,
                )
        if as_json:
            print_json({"stored": counts["stored"], "present": counts["present"]})
        else:
            typer.echo(f"Stored {counts['stored']:,}; {counts['present']:,} were there already.")
        if jobs and (engine := engine_if_any(keep)):
            run_jobs(engine)


def _seekable(path: Path, stack: ExitStack) -> IO[bytes]:
    file = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
    if file.seekable():
        return file
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    return copy


def _digest_for(keep: Keep) -> Callable[[str], str]:
    # Idempotency keys are not encrypted, and a plain hash would confirm a guess at the text.
    if (engine := engine_if_any(keep)) and engine.tables.codec.cipher:
        return engine.tables.codec.digest
    return lambda text: hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]
