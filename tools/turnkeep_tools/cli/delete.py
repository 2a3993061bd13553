"""The commands that delete. Each asks first, unless it is given --yes."""

import re
from typing import Annotated

import typer

from turnkeep._errors import UnavailableError, ValidationError
from turnkeep._types import Removed
from turnkeep_backends import wire
from turnkeep_tools.cli.options import (
    AnyUserId,
    AsJson,
    Schema,
    Tenant,
    Url,
    UserId,
    Yes,
    open_keep,
    user_of,
)
from turnkeep_tools.cli.output import confirm, print_json, print_stderr, progress

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def forget(
    fact: Annotated[str, typer.Argument(help="The fact's id, from `turnkeep memories`.")],
    user: UserId,
    url: Url = None,
    tenant: Tenant = None,
    yes: Yes = False,
    as_json: AsJson = False,
    schema: Schema = None,
) -> None:
    """Remove a fact and its versions. The turns that it came from stay."""
    with open_keep(url, schema) as keep:
        memory = user_of(keep, user, tenant).memory
        if (found := memory.get(fact)) is None:
            raise ValidationError(f"User {user!r} has no fact {fact!r}")
        confirm(f"Forget {found.text!r} and its versions?", yes)
        removed = memory.forget(fact)
    if as_json:
        print_json(removed)
    else:
        typer.echo(f"Forgot {', '.join(removed)}.")


def erase(
    url: Url = None,
    user: AnyUserId = None,
    tenant: Tenant = None,
    scrub: Annotated[
        bool, typer.Option(help="Rewrite a SQLite file now, or leave it to `turnkeep scrub`.")
    ] = True,
    yes: Yes = False,
    as_json: AsJson = False,
    schema: Schema = None,
) -> None:
    """Remove everything of a user, or with --tenant alone, of a tenant."""
    if user is None and tenant is None:
        raise ValidationError("Give --user, or --tenant alone to erase a whole tenant")
    with open_keep(url, schema, scrub=scrub) as keep:
        who = None if user is None else user_of(keep, user, tenant)
        whom = f"user {user!r} in tenant {who.tenant!r}" if who else f"EVERY user in {tenant!r}"
        confirm(f"Erase everything of {whom}, for good?", yes)
        with progress("Erasing"):
            removed = who.erase() if who else keep.erase(tenant or "")
    _report(removed, as_json)


def scrub(url: Url = None, schema: Schema = None) -> None:
    """Rewrite a SQLite file if erasures have left bytes in it."""
    with open_keep(url, schema) as keep, progress("Rewriting"):
        if reasons := keep.scrub():
            raise UnavailableError("; ".join(reasons))
    typer.echo("No erasure is waiting for a rewrite.")


def sweep(
    url: Url = None,
    idle: Annotated[
        str | None,
        typer.Option(help="Also remove unpinned sessions not written for this long: 90d, 12h."),
    ] = None,
    tenant: Tenant = None,
    yes: Yes = False,
    as_json: AsJson = False,
    schema: Schema = None,
) -> None:
    """Remove expired items and idle sessions."""
    seconds = None
    if idle is not None:
        if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", idle.strip().lower())):
            raise ValidationError("--idle is a number and a unit (s, m, h, d or w), such as 90d")
        seconds = float(match[1]) * _UNITS[match[2]]
    with open_keep(url, schema) as keep:
        sessions = "" if idle is None else f", and every unpinned session idle for {idle}"
        confirm(f"Remove expired items{sessions}?", yes)
        with progress("Sweeping"):
            removed = keep.sweep(idle=seconds, tenant=tenant)
    _report(removed, as_json)


def _report(removed: Removed, as_json: bool) -> None:
    counts = wire.to_json(removed)
    if as_json:
        print_json(counts)
        return
    parts = [f"{name}: {count:,}" for name, count in counts.items() if name != "not_removed"]
    typer.echo(f"Removed {', '.join(parts)}.")
    for reason in removed.not_removed:
        print_stderr(f"Not removed: {reason}")
