"""The read-only commands: `sessions`, `history`, `state`, `search` and `memories`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from turnkeep import _json
from turnkeep._backend import SHARED_USER, Owner
from turnkeep._errors import ValidationError
from turnkeep._keep import Keep, User
from turnkeep._types import Fact, Hit, Item, Turn
from turnkeep_backends import wire
from turnkeep_backends.sql.browse import Browser, is_internal
from turnkeep_tools.cli.options import (
    AnyUserId,
    AsJson,
    Limit,
    Schema,
    Tenant,
    Url,
    UserId,
    engine_if_any,
    open_keep,
    user_of,
)
from turnkeep_tools.cli.output import print_json, print_stderr, print_table

Source = Annotated[str | None, typer.Option(help="Only what this source wrote. Default: all.")]


class Store(StrEnum):
    ALL = "all"
    HISTORY = "history"
    MEMORY = "memory"
    STATE = "state"


def sessions(
    url: Url = None,
    user: AnyUserId = None,
    tenant: Tenant = None,
    limit: Limit = 100,
    as_json: AsJson = False,
    schema: Schema = None,
) -> None:
    """List a user's sessions, last written first, or those of every user."""
    found: list[tuple[User, Any]] = []
    with open_keep(url, schema) as keep:
        for who in [user_of(keep, user, tenant)] if user is not None else _users(keep, tenant):
            found += [(who, info) for info in who.history.sessions(limit=limit - len(found))]
            if len(found) >= limit:
                break
        if as_json:
            print_json([wire.to_json(s) | {"user": u.id, "tenant": u.tenant} for u, s in found])
            return
        print_table(
            ["Tenant", "User", "Session", "Turns", "Last written (UTC)", "Sources"],
            (
                [
                    u.tenant,
                    u.id,
                    s.id + " (pinned)" * s.pinned,
                    s.turns,
                    s.updated_at,
                    ", ".join(s.sources),
                ]
                for u, s in found
            ),
            empty="No sessions.",
        )


def history(
    session: Annotated[str, typer.Argument(help="The session's id.")],
    user: UserId,
    url: Url = None,
    tenant: Tenant = None,
    source: Source = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the last so many.")] = None,
    as_json: AsJson = False,
    schema: Schema = None,
) -> None:
    """Print a session's turns, oldest first."""
    with open_keep(url, schema) as keep:
        turns = user_of(keep, user, tenant).history.list(session, source=source, limit=limit)
    if as_json:
        print_json(turns)
        return
    rows = ([t.id, t.occurred_at or t.created_at, t.role, _text(t)] for t in turns)
    print_table(["Id", "Time (UTC)", "Role", "Content"], rows, empty="No turns.")


def state(
    prefix: Annotated[
        list[str] | None, typer.Argument(help="A namespace's first segments.")
    ] = None,
    url: Url = None,
    user: Annotated[str | None, typer.Option(help="Default: the tenant's own state.")] = None,
    tenant: Tenant = None,
    source: Source = None,
    limit: Limit = 100,
    as_json: AsJson = False,
    schema: Schema = None,
) -> None:
    """List state items, last written first."""
    with open_keep(url, schema) as keep:
        who = user_of(keep, SHARED_USER if user is None else user, tenant)
        items = [
            item
            for each in _sources(who, source)
            for item in who.state.list(prefix, source=each, limit=limit)
        ]
    items = sorted(items, key=lambda item: item.updated_at, reverse=True)[:limit]
    if as_json:
        print_json(items)
        return
    rows = ([i.source, "/".join(i.namespace), i.key, _json.text(i.value)] for i in items)
    print_table(["Source", "Namespace", "Key", "Value"], rows, empty="No items.")


def search(
    query: Annotated[str, typer.Argument(help="Words, or a question.")],
    user: UserId,
    url: Url = None,
    tenant: Tenant = None,
    store: Annotated[Store, typer.Option("--in", help="Where to look.")] = Store.ALL,
    session: Annotated[str | None, typer.Option(help="Only this session's turns.")] = None,
    limit: Limit = 10,
    as_json: AsJson = False,
    schema: Schema = None,
) -> None:
    """Search a user's facts, turns and state, with up to --limit hits from each."""
    hits: dict[str, list[Hit[Any]]] = {}
    with open_keep(url, schema) as keep:
        who = user_of(keep, user, tenant)
        if store in (Store.ALL, Store.MEMORY):
            hits["memory"] = who.memory.search(query, limit=limit, wait=0)
        if store in (Store.ALL, Store.HISTORY):
            hits["history"] = who.history.search(query, session_id=session, limit=limit, wait=0)
        if store in (Store.ALL, Store.STATE):
            items = [
                hit
                for source in _sources(who, None)
                for hit in who.state.search(query, source=source, limit=limit, wait=0)
            ]
            hits["state"] = sorted(items, key=lambda hit: -hit.score)[:limit]
        _mention_jobs(keep)
    found = [(name, hit) for name, some in hits.items() for hit in some]
    if as_json:
        print_json([{"store": name, "score": hit.score, "item": hit.item} for name, hit in found])
        return
    rows = ([name, hit.item.id, f"{hit.score:.2f}", _text(hit.item)] for name, hit in found)
    print_table(["Store", "Id", "Score", "Text"], rows, empty="Nothing found.")


def memories(
    user: UserId,
    fact: Annotated[str | None, typer.Argument(help="A fact, for its versions and links.")] = None,
    url: Url = None,
    tenant: Tenant = None,
    as_of: Annotated[str | None, typer.Option(help="What held on this ISO date.")] = None,
    as_json: AsJson = False,
    schema: Schema = None,
) -> None:
    """List what is known about a user, newest first."""
    with open_keep(url, schema) as keep:
        memory, links = user_of(keep, user, tenant).memory, []
        if fact is None:
            facts = memory.list(as_of=as_of, wait=0)
        elif facts := memory.versions(fact):
            links = memory.relations(fact)
        else:
            raise ValidationError(f"User {user!r} has no fact {fact!r}")
        _mention_jobs(keep)
    if as_json:
        print_json(facts if fact is None else {"versions": facts, "relations": links})
        return
    rows: list[tuple[Fact, str]] = [
        (f, f.classified_as if f.current else "replaced") for f in facts
    ]
    rows += [(link.other, f"linked: {link.kind}") for link in links if link.other not in facts]
    print_table(
        ["Id", "Said (UTC)", "Category", "Status", "Fact"],
        ([f.id, f.occurred_at, f.category, status, f.text] for f, status in rows),
        empty="No facts.",
    )


def _text(thing: Turn | Fact | Item) -> str:
    if isinstance(thing, Turn):
        return thing.content or ("" if thing.payload is None else _json.text(thing.payload))
    return thing.text or (_json.text(thing.value) if isinstance(thing, Item) else "")


def _users(keep: Keep, tenant: str | None) -> list[User]:
    if (engine := engine_if_any(keep)) is None:
        raise ValidationError("A service cannot list its users: give --user")
    return [user_of(keep, name, its) for its, name in Browser(engine.tables).owners(tenant)]


def _sources(user: User, source: str | None) -> list[str]:
    if source is None and (engine := engine_if_any(user.keep)):
        held = Browser(engine.tables).item_sources(Owner(user.tenant, user.id))
        return [name for name in held if not is_internal(name)]
    return [source or "api"]


def _mention_jobs(keep: Keep) -> None:
    if (engine := engine_if_any(keep)) and (pending := engine.tables.jobs.pending()):
        print_stderr(
            f"{pending:,} background jobs have not run yet. `turnkeep worker --drain` runs them."
        )
