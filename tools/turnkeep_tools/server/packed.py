"""Keeps a client of the MemorySync routes from mistaking rows for something else.

Turnkeep's first release, and any client behind a gateway that passes only those routes, knows
threads as packs alone. To it a thread in rows would look empty, and it would start a second one.
"""

from collections.abc import Sequence

from fastapi import HTTPException, Request

from turnkeep._backend import SHARED_USER, Owner
from turnkeep._types import Item
from turnkeep_backends.packed.items import as_packed
from turnkeep_backends.packed.layout import CLAIMS, PACKS, SESSIONS, TOUCHES, digest, touches_of
from turnkeep_backends.sql import users
from turnkeep_backends.sql.backend import Engine
from turnkeep_backends.sql.items import unpack_namespace
from turnkeep_backends.wire import IN_ROWS

_THREADS = f"SELECT name, source FROM sessions WHERE revision IS NOT NULL AND user_id = {users.ID}"
_CLAIMS = "SELECT name, source FROM claims WHERE tenant = ?"
_EXPIRING = f"FROM items WHERE user_id = {users.ID} AND expires_at IS NOT NULL"


def refuse_rows(
    engine: Engine, owner: Owner, namespace: Sequence[str], *, writing: bool = False
) -> None:
    """Refuse a namespace that is for the packs or the claims of a thread that is in rows."""
    match namespace:
        case [kind, session, of, last] if (kind, last) == (SESSIONS, PACKS):
            sql, names = _THREADS, tuple(owner)
        case [kind, session, of] if (kind, owner.user) == (CLAIMS, SHARED_USER):
            sql, names = _CLAIMS, (owner.tenant,)
        case _:
            return
    if engine.packed.holds(owner, tuple(namespace)):
        return
    if writing:
        # So that no such thread is started before the write's transaction ends.
        with engine.tables.db.write() as tx:
            users.lock(tx, owner)
    # The namespace has only digests, which no index holds. This runs when a thread is started.
    for name, its_source in engine.tables.db.query(sql, *names):
        if digest(name) == session and digest(its_source) == of:
            # A client takes back its turns after a 409, but hides the reason of one on a read.
            raise HTTPException(
                409 if writing else 501,
                f"{IN_ROWS}, which this client cannot open. Upgrade Turnkeep, "
                "and let the routes under /turnkeep/ through any gateway.",
            )


def pass_on_touch(engine: Engine, owner: Owner, namespace: Sequence[str], key: str) -> None:
    """If an internal item is a client's note that it renewed a row's TTL, renew that row."""
    if namespace[0] != TOUCHES:
        return
    db = engine.tables.db
    for source, stored in db.query(f"SELECT DISTINCT source, namespace {_EXPIRING}", *owner):
        if touches_of(source, place := unpack_namespace(stored)) == tuple(namespace):
            sql = f"SELECT key {_EXPIRING} AND source = ? AND namespace = ?"
            names = (name for (name,) in db.query(sql, *owner, source, stored))
            touched = [name for name in names if digest(source, *place, name) == key]
            engine.plain.state.touch(owner, source, place, touched)


def for_client(request: Request, item: Item) -> Item:
    """Put a row's TTL and vectors in an envelope for Turnkeep's client, and for no one else.

    The first release is known only by httpx's own name: the vendor's clients send theirs.
    """
    is_ours = request.headers.get("user-agent", "").startswith("python-httpx/")
    return as_packed(item) if is_ours else item
