"""`turnkeep export` and `turnkeep import`."""

import hashlib
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import IO, Annotated

import typer

from turnkeep._errors import ValidationError
from turnkeep._keep import Keep
from turnkeep._transfer import Entry, Loaded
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
from turnkeep_tools.cli.output import print_json, print_stderr, progress

Jobs = Annotated[
    bool, typer.Option(help="Extract and index now, or leave that to your app or a worker.")
]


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
        # Ends the snapshot at once if the reader of the pipe goes away.
        closing(reading(keep, user, tenant, "Exporting")) as entries,
    ):
        file.writelines(to_lines(entries))


def reading(
    keep: Keep, user: str | None, tenant: str | None, label: str, *, may_be_empty: bool = False
) -> Generator[Entry, None, None]:
    """Yield an export, counted on a progress bar. A user or tenant that has nothing is an error."""
    source = keep.export(tenant=tenant) if user is None else user_of(keep, user, tenant).export()
    with closing(source):
        header, first = islice(source, 2)
        if not may_be_empty:
            if first["type"] == "end" and user is not None:
                where = user_of(keep, user, tenant).tenant
                raise ValidationError(f"There is no user {user!r} in tenant {where!r}")
            if first["type"] == "end" and tenant is not None:
                raise ValidationError(f"There is no tenant {tenant!r}")
            for note in header.get("not_included", ()):
                print_stderr(f"Not included: {note}")
        with progress(label) as advance:
            for count, entry in enumerate(chain([header, first], source)):
                if not count % 1000:
                    advance(count, None)
                yield entry


@contextmanager
def load_progress(label: str) -> Iterator[Callable[[Loaded], None]]:
    """Yield a `progress` for `Keep.load`. Its bar appears once the entries have been read."""
    with ExitStack() as stack:
        start = cache(lambda: stack.enter_context(progress(label)))

        def advance(loaded: Loaded) -> None:
            done = loaded.stored + loaded.present
            start()(done, done + loaded.remaining)

        yield advance


def summary(loaded: Loaded) -> str:
    return f"Stored {loaded.stored:,}; {loaded.present:,} were there already."


def finish(keep: Keep, loaded: Loaded, notes: Iterable[str], *, jobs: bool) -> None:
    """Say what was left out, and run the queued jobs."""
    for note in (*notes, *(f"Not loaded: {each}" for each in loaded.not_loaded)):
        print_stderr(note)
    if jobs and (engine := engine_if_any(keep)):
        run_jobs(engine)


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
            help="An export, a transcript, or the zip from ChatGPT or Claude; - is stdin.",
        ),
    ],
    url: Url = None,
    user: Annotated[str | None, typer.Option(help="A transcript's user.")] = None,
    session: Annotated[
        str | None, typer.Option(help="The one session for all of a transcript's messages.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(help="The tenant to put users in.")] = None,
    rate: Annotated[
        float | None, typer.Option(min=0.001, help="A transcript's turns a second, at most.")
    ] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2026.")
    ] = None,
    jobs: Jobs = True,
    app: App = None,
    as_json: AsJson = False,
    schema: Schema = None,
) -> None:
    """Store an export, or other products' chats. Importing twice stores nothing twice."""
    from turnkeep_tools.transfer.files import read_objects
    from turnkeep_tools.transfer.transcripts import Transcripts

    with ExitStack() as stack:
        source, notes = _seekable(file, stack), []
        if next((value.get("type") == "turnkeep" for _, value in read_objects(source)), False):
            if any(option is not None for option in (user, session, rate)):
                raise ValidationError(
                    "This is an export, which names its own users. --user, --session and --rate "
                    "are for transcripts."
                )
        elif user is None:
            raise ValidationError(
                "This is not an export. A transcript needs --user and, unless it is made of whole "
                "conversations, --session."
            )
        keep = stack.enter_context(open_keep(url, schema, create=True, app=app))
        with load_progress("Importing") as advance:
            if user is None:
                loaded = _load(keep, read_objects(source), tenant, advance)
            else:
                chats = Transcripts(source, digest=_digest_for(keep), day_first=day_first)
                if session is None:
                    loaded = chats.load(user_of(keep, user, tenant), rate, advance)
                else:
                    loaded = chats.append(user_of(keep, user, tenant), session, rate, advance)
                notes = chats.notes
        if as_json:
            print_json({"stored": loaded.stored, "present": loaded.present})
        else:
            typer.echo(summary(loaded))
        finish(keep, loaded, notes, jobs=jobs)


def _load(
    keep: Keep,
    objects: Iterable[tuple[str, Entry]],
    tenant: str | None,
    advance: Callable[[Loaded], None],
) -> Loaded:
    """Load an export, naming a bad entry by its place in the file. It is the last one read."""
    last = [""]

    def entries() -> Iterator[Entry]:
        for last[0], entry in objects:
            yield entry

    try:
        return keep.load(entries(), tenant=tenant, progress=advance)
    except ValidationError as error:
        raise ValidationError(re.sub(r"^Entry \d+", lambda _: last[0], str(error))) from None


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
