"""`turnkeep copy`: an export piped into a load, and read back."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict
from itertools import chain
from typing import Annotated, Any

import typer

from turnkeep._connect import connect, is_service
from turnkeep._errors import DataError, ValidationError
from turnkeep._transfer import Entry
from turnkeep_tools.cli.options import AnyUserId, AsJson, Yes, require_database
from turnkeep_tools.cli.output import confirm, escape, print_json, print_stderr
from turnkeep_tools.cli.transfer import Jobs, finish, load_progress, reading, summary

_PLURALS = {"turn": "turns", "record": "records", "item": "items", "saying": "statements"}


def _setting(side: str, name: str, what: str) -> Any:
    variable = f"TURNKEEP_{side}_{name}"
    return typer.Option(envvar=variable, help=f"{side}'s {what}.", rich_help_panel=side)


def copy(
    from_url: Annotated[str, typer.Argument(metavar="FROM", help="A SQLite path or a URL.")],
    to_url: Annotated[str, typer.Argument(metavar="TO", help="A SQLite path or a URL.")],
    user: AnyUserId = None,
    tenant: Annotated[str | None, typer.Option(help="One tenant of FROM.")] = None,
    to_tenant: Annotated[str | None, typer.Option(help="The tenant to put users in.")] = None,
    from_api_key: Annotated[str | None, _setting("FROM", "API_KEY", "API key")] = None,
    to_api_key: Annotated[str | None, _setting("TO", "API_KEY", "API key")] = None,
    from_encryption_key: Annotated[str | None, _setting("FROM", "ENCRYPTION_KEY", "key")] = None,
    to_encryption_key: Annotated[str | None, _setting("TO", "ENCRYPTION_KEY", "key")] = None,
    from_schema: Annotated[str | None, _setting("FROM", "SCHEMA", "PostgreSQL schema")] = None,
    to_schema: Annotated[str | None, _setting("TO", "SCHEMA", "PostgreSQL schema")] = None,
    jobs: Jobs = True,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Copy everything, or one tenant or user, and verify it. Run it again to resume."""
    from turnkeep_backends.transfer.checking import Spool
    from turnkeep_backends.transfer.disk_map import DiskMap
    from turnkeep_tools.transfer.verifying import MISSING, SAME, Manifest

    if is_service(from_url) and is_service(to_url) and not (from_api_key and to_api_key):
        # $TURNKEEP_API_KEY would show one service's key to the other.
        raise ValidationError("Between two services, give both --from-api-key and --to-api-key")
    from_url = require_database(from_url, create=False)
    with ExitStack() as stack:
        source, target = (
            stack.enter_context(
                connect(url, api_key=api_key, encryption_key=key, schema=schema, worker=False)
            )
            for url, api_key, key, schema in (
                (from_url, from_api_key, from_encryption_key, from_schema),
                (to_url, to_api_key, to_encryption_key, to_schema),
            )
        )
        if is_service(from_url):
            print_stderr(
                "FROM is metered. Reading it costs 1 retrieval on `turnkeep serve`, and on the "
                "vendor's service about 1 for each session, and 2 for each thread and source."
            )
            confirm("Read it?", yes)
        manifest = Manifest(stack.enter_context(DiskMap()))
        entries: Iterable[Entry] = manifest.recording(reading(source, user, tenant, "Reading"))
        if is_service(to_url):
            entries = stack.enter_context(Spool(entries))
            cost = target.load_cost(entries, tenant=to_tenant)
            print_stderr(
                f"TO is metered. The copy costs at most {cost.adds:,} adds and "
                f"{cost.retrievals:,} retrievals, and verifying it as much as an export."
            )
            confirm("Copy?", yes)

        with load_progress("Copying") as advance:
            loaded = target.load(entries, tenant=to_tenant, progress=advance)
        held = (
            reading(target, user, each, "Verifying", may_be_empty=True) for each in loaded.tenants
        )
        outcomes = manifest.compare(chain.from_iterable(held))

        verified = sum(count for (_, outcome), count in outcomes.items() if outcome == SAME)
        others = {key: count for key, count in outcomes.items() if key[1] != SAME}
        if missing := [
            f"{n:,} {_PLURALS[kind]}" for (kind, o), n in others.items() if o == MISSING
        ]:
            raise DataError(f"TO lacks {', '.join(missing)} that were sent. Run the copy again.")
        notes = [f"{n:,} {_PLURALS[kind]} {outcome}." for (kind, outcome), n in others.items()]
        if as_json:
            used = {"from_usage": asdict(source.usage), "to_usage": asdict(target.usage)}
            counts = {"stored": loaded.stored, "present": loaded.present, "verified": verified}
            print_json(counts | {"tenants": loaded.tenants} | used)
        else:
            where = escape(", ".join(map(repr, loaded.tenants[:5])))
            typer.echo(f"{summary(loaded)} Verified {verified:,} in tenant {where or 'none'}.")
        finish(target, loaded, notes, jobs=jobs)
