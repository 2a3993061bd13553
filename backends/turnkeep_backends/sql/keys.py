"""The API keys of `turnkeep serve`: who holds one, what it may use and what it has used."""

from __future__ import annotations

import builtins
import hashlib
import secrets
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Literal, TypeAlias

from turnkeep import _check
from turnkeep._errors import UnsupportedError, ValidationError
from turnkeep._keep import Keep
from turnkeep._types import Usage
from turnkeep_backends.sql import clock
from turnkeep_backends.sql.backend import Engine
from turnkeep_backends.sql.database import Database, Row

Unit: TypeAlias = Literal["adds", "retrievals"]

_DAY = 86_400 * clock.SECOND
_SELECT = (
    "SELECT id, tenant, max_adds, max_retrievals, adds, retrievals, created_at, revoked_at"
    " FROM api_keys"
)


@dataclass(frozen=True, slots=True)
class Key:
    id: str
    """Safe to show: it is the start of the key's hash."""
    tenant: str | None
    """The one tenant that the key reaches, or None for all."""
    max_adds: int | None
    max_retrievals: int | None
    adds: int
    retrievals: int
    created_at: datetime
    revoked_at: datetime | None


class Keys:
    """Nothing is cached, so every process sees a new or revoked key at once."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def create(
        self,
        *,
        tenant: str | None = None,
        max_adds: int | None = None,
        max_retrievals: int | None = None,
    ) -> str:
        """Return a new key, which cannot be read back."""
        secret = f"tk_{secrets.token_hex(24)}"
        digest = _digest(secret)
        terms = (
            None if tenant is None else _check.label(tenant, "tenant"),
            None if max_adds is None else _check.count(max_adds, "max_adds"),
            None if max_retrievals is None else _check.count(max_retrievals, "max_retrievals"),
        )
        with self._db.write() as tx:
            tx.query(
                "INSERT INTO api_keys (id, digest, tenant, max_adds, max_retrievals, created_at)"
                " VALUES (?, ?, ?, ?, ?, ?)",
                f"key_{digest[:12]}",
                digest,
                *terms,
                clock.now(),
            )
        return secret

    def find(self, secret: str) -> Key | None:
        """Return the key, unless it is unknown or revoked."""
        row = self._db.one(f"{_SELECT} WHERE digest = ? AND revoked_at IS NULL", _digest(secret))
        return _read(row) if row else None

    def list(self) -> builtins.list[Key]:
        """Return every key, revoked or not, oldest first."""
        return [_read(row) for row in self._db.query(f"{_SELECT} ORDER BY created_at, id")]

    def revoke(self, key_or_id: str) -> str:
        """Stop a key from working, and return its id."""
        with self._db.write() as tx:
            key_id: str | None = tx.value(
                "UPDATE api_keys SET revoked_at = coalesce(revoked_at, ?)"
                " WHERE id = ? OR digest = ? RETURNING id",
                clock.now(),
                _check.name(key_or_id, "key"),
                _digest(key_or_id),
            )
        if key_id is None:
            raise ValidationError("There is no such key; `turnkeep keys list` shows their ids")
        return key_id

    def charge(self, key: Key, unit: Unit, count: int = 1) -> bool:
        """Count adds or retrievals, or return False if that would pass the key's limit.

        Inside a caller's transaction the charge stands or falls with it. On its own it does not
        wait for the disk, so a power cut may leave the last few reads uncounted.
        """
        with self._db.write(durable=False) as tx:
            if not tx.query(
                f"UPDATE api_keys SET {unit} = {unit} + ?"
                f" WHERE id = ? AND (max_{unit} IS NULL OR {unit} + ? <= max_{unit}) RETURNING id",
                count,
                key.id,
                count,
            ):
                return False
            tx.query(
                f"INSERT INTO api_usage AS used (key_id, day, {unit}) VALUES (?, ?, ?)"
                f" ON CONFLICT (key_id, day) DO UPDATE SET {unit} = used.{unit} + excluded.{unit}",
                key.id,
                clock.now() // _DAY,
                count,
            )
        return True

    def daily_usage(self, days: int, *, tenant: str | None = None) -> dict[date, Usage]:
        """Return the last so many UTC days, oldest first, over a tenant's keys or over all."""
        first = clock.now() // _DAY - days + 1
        of_tenant, params = ("", ()) if tenant is None else (" AND k.tenant = ?", (tenant,))
        rows = self._db.query(
            "SELECT u.day, CAST(sum(u.adds) AS BIGINT), CAST(sum(u.retrievals) AS BIGINT)"
            " FROM api_usage u JOIN api_keys k ON k.id = u.key_id"
            f" WHERE u.day >= ?{of_tenant} GROUP BY u.day",
            first,
            *params,
        )
        used = {day: Usage(adds, retrievals) for day, adds, retrievals in rows}
        return {
            clock.from_micros(day * _DAY).date(): used.get(day, Usage())
            for day in range(first, first + days)
        }

    def sign_in(self, key: Key, duration: timedelta) -> str:
        """Return a token that stands for a key in a browser, so that no cookie holds the key."""
        token, now = secrets.token_urlsafe(32), clock.now()
        with self._db.write() as tx:
            tx.query("DELETE FROM api_sign_ins WHERE expires_at <= ?", now)
            tx.query(
                "INSERT INTO api_sign_ins (digest, key_id, expires_at) VALUES (?, ?, ?)",
                _digest(token),
                key.id,
                now + int(duration.total_seconds() * clock.SECOND),
            )
        return token

    def signed_in(self, token: str) -> Key | None:
        """Return a token's key, unless the token has ended or the key is revoked."""
        row = self._db.one(
            f"{_SELECT} WHERE revoked_at IS NULL"
            " AND id = (SELECT key_id FROM api_sign_ins WHERE digest = ? AND expires_at > ?)",
            _digest(token),
            clock.now(),
        )
        return _read(row) if row else None

    def sign_out(self, token: str) -> None:
        with self._db.write() as tx:
            tx.query("DELETE FROM api_sign_ins WHERE digest = ?", _digest(token))


def engine_of(keep: Keep) -> Engine:
    """Return the engine behind a `Keep`, which a client of a service does not have."""
    if not isinstance(keep._backend, Engine):
        raise UnsupportedError("This needs a database: give a SQLite path or a PostgreSQL URL")
    return keep._backend


def _digest(secret: str) -> str:
    # A random secret of 192 bits needs neither a salt nor a slow hash.
    return hashlib.sha256(secret.encode("utf-8", "surrogatepass")).hexdigest()


def _read(row: Row) -> Key:
    key_id, tenant, max_adds, max_retrievals, adds, retrievals, created, revoked = row
    times = clock.from_micros(created), clock.from_micros(revoked)
    return Key(key_id, tenant, max_adds, max_retrievals, adds, retrievals, *times)
