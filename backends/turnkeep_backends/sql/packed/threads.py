"""Threads and claims in rows, aware that an id may be taken in the packed form."""

from turnkeep._backend import Head, ThreadKey
from turnkeep._types import Deleted
from turnkeep_backends.packed.either import IsPackedError
from turnkeep_backends.sql.database import Tx
from turnkeep_backends.sql.packed.data import PackedData
from turnkeep_backends.sql.removal import Removal
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.threads import SqlClaims, SqlThread


class RowThread(SqlThread):
    """The rows of an `EitherThread`. Once it has a row, reads and commits never look for packs."""

    def __init__(
        self, tables: Tables, removal: Removal, packed: PackedData, key: ThreadKey
    ) -> None:
        super().__init__(tables, removal, key)
        self._packed = packed

    def _refuse_packs(self) -> None:
        if self._packed.has_packs(self._key) and super().head() is None:
            raise IsPackedError

    def head(self) -> Head | None:
        if (head := super().head()) is None and self._packed.has_packs(self._key):
            raise IsPackedError
        return head

    def _start(self, tx: Tx, user_id: int) -> None:
        # Under the user's lock, which the server also takes before it stores a first pack.
        self._refuse_packs()
        super()._start(tx, user_id)

    def delete(self, expected: str | None, delete_derived_facts: bool) -> Deleted:
        owner, source, session_id = self._key
        if not self._packed.in_tenant(owner.tenant):
            return super().delete(expected, delete_derived_facts)
        with self._packed.transaction(owner):
            self._refuse_packs()
            deleted = super().delete(expected, delete_derived_facts)
            # Its claim, its pin or its working memory may be packed.
            self._packed.sessions.remove(owner, session_id, source, delete_derived_facts)
        return deleted


class EitherClaims(SqlClaims):
    def __init__(self, tables: Tables, packed: PackedData) -> None:
        super().__init__(tables)
        self._packed = packed

    def get(self, tenant: str, source: str, session_id: str) -> str | None:
        name = tenant, source, session_id
        return super().get(*name) or self._packed.holder(*name)

    def list(self, tenant: str, source: str) -> dict[str, str]:
        packed = self._packed.claims.list(tenant, source) if self._packed.in_tenant(tenant) else {}
        return packed | super().list(tenant, source)
