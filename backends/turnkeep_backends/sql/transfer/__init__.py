"""Export and load on SQL."""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial

from turnkeep._errors import UnavailableError
from turnkeep._transfer import Entry, Loaded
from turnkeep_backends.sql.memory import SqlMemory
from turnkeep_backends.sql.state import SqlState
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.transfer.exporting import Exporter
from turnkeep_backends.sql.transfer.loading import Loader, check_session
from turnkeep_backends.transfer.checking import Spool, check_entries, cost_of_load, loadable
from turnkeep_backends.transfer.disk_map import DiskMap
from turnkeep_backends.transfer.entries import cost_of_entries


class SqlTransfer:
    """The `TransferStore`. The server passes `keys=False`: no API key may read or make another."""

    def __init__(self, tables: Tables, memory: SqlMemory, state: SqlState) -> None:
        self._tables = tables
        self._memory = memory
        self._state = state

    def export(
        self, tenant: str | None, user: str | None, *, keys: bool = True
    ) -> Generator[Entry, None, None]:
        db = self._tables.db
        self._tables.meter.count(retrievals=1)
        with db.own_snapshot() as snapshot:
            exporter = Exporter(snapshot, self._tables.codec, self._memory)
            entries = exporter.entries(tenant, user, keys=keys)
            if not db.has_one_connection:
                yield from entries
                return
            whole = list(entries)
        yield from whole

    def load(
        self,
        entries: Iterable[object],
        tenant: str | None,
        *,
        keys: bool = True,
        pay: Callable[[int], None] = lambda adds: None,
    ) -> Iterator[Loaded]:
        tables, notes = self._tables, dict[str, str]()
        select_generation = f"SELECT {tables.db.generation}"
        generation = tables.db.value(select_generation)
        checked = check_entries(entries, tenant, partial(check_session, tables.db))
        wanted = loadable(checked, notes, keys=keys and not tenant)
        with Spool(wanted) as spool, DiskMap() as seen:
            loader = Loader(tables, self._memory, self._state, seen)
            remaining, paid = spool.count, 0
            yield Loaded(remaining=remaining)
            for batch in spool.batches():
                remaining -= len(batch)
                with tables.db.write() as tx:
                    # Earlier batches would be lost, and the ids that `seen` holds may be others'.
                    if tx.value(select_generation) != generation:
                        raise UnavailableError(
                            "The database was restored or restarted during the load. Run it again."
                        )
                    loader.store(tx, batch, is_last=not remaining)
                    pay(due := cost_of_entries(loader.stored) - paid)
                paid += due
                yield Loaded(
                    stored=loader.stored.total(),
                    present=loader.present,
                    remaining=remaining,
                    tenants=tuple(loader.tenants),
                    not_loaded=(*notes.values(), *loader.notes),
                )
            # Each item was counted when it was put.
            tables.meter.count(adds=paid - loader.stored["item"])

    cost = staticmethod(cost_of_load)
