"""The names under which packed data is stored. They are a released format."""

import base64
import hashlib

from turnkeep._backend import RESERVED_PREFIX, SHARED_USER, Namespace, Owner, ThreadKey

ENVELOPE = "$turnkeep"
"""The key under which a payload, a value or metadata carries what the API has no field for."""
CLIENT_SOURCE = RESERVED_PREFIX + "client"
"""The source of the internal items: packs, parts of large values, and the registry."""

SESSIONS = "sessions"
"""Under a user, (this, session, source) is the parent of a thread's `PACKS` and `PARTS`."""
PACKS = "packs"
PARTS = "parts"
TOUCHES = "touches"
"""Under a user, (this, source, namespace) holds a key for each item whose TTL was started again."""
LOADED = "loaded"
"""Under a user, (this,) holds lists of the fingerprints of the facts that loads have added."""

ENTRIES = "entries"
"""Under the shared user, (this, user, session) holds a key for each source of the session."""
PIN = RESERVED_PREFIX + "pin"
"""An entry with this source pins its session."""
CLAIMS = "claims"
"""Under the shared user, (this, session, source) holds a key for each user who claims the id."""
SOURCES = "sources"
"""Under the shared user, (this, source) holds a key for each user with state of that source."""
EXPIRING = "expiring"
"""Like `SOURCES`, for the users who have put an item with a TTL."""


def digest(*names: str | bytes) -> str:
    """Return a short name that is safe in any field. Namespaces and keys hold these, not ids."""
    hashed = hashlib.sha256()
    for name in names:
        data = name.encode("utf-8", "surrogatepass") if isinstance(name, str) else name
        hashed.update(b"%d:%b" % (len(data), data))
    return base64.urlsafe_b64encode(hashed.digest()[:18]).decode()


def shared(tenant: str) -> Owner:
    return Owner(tenant, SHARED_USER)


def packs_of(key: ThreadKey) -> Namespace:
    return SESSIONS, digest(key.session_id), digest(key.source), PACKS


def parts_of(key: ThreadKey) -> Namespace:
    return SESSIONS, digest(key.session_id), digest(key.source), PARTS


def entries_of(key: ThreadKey) -> Namespace:
    return ENTRIES, digest(key.owner.user), digest(key.session_id)


def claims_on(session_id: str, source: str) -> Namespace:
    return CLAIMS, digest(session_id), digest(source)


def touches_of(source: str, namespace: Namespace) -> Namespace:
    return TOUCHES, digest(source), digest(*namespace)
