"""Export and load, each as one streamed request."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any

from turnkeep import _errors
from turnkeep._errors import DataError, UnavailableError
from turnkeep._transfer import Entry, Loaded
from turnkeep_backends import wire
from turnkeep_backends.http.api import Api
from turnkeep_backends.transfer.checking import Spool, check_entries, cost_of_load
from turnkeep_backends.transfer.entries import END
from turnkeep_backends.transfer.lines import from_lines, to_lines


class ServerTransfer:
    def __init__(self, api: Api) -> None:
        self._api = api

    def export(self, tenant: str | None, user: str | None) -> Generator[Entry, None, None]:
        for entry in self._call("export", {"tenant_id": tenant, "user_id": user}):
            yield entry
            if entry["type"] == END:
                self._api.meter.count(retrievals=1)
                return
        raise UnavailableError("The server stopped in the middle of the export.")

    def load(self, entries: Iterable[object], tenant: str | None) -> Iterator[Loaded]:
        last = None
        with Spool(check_entries(entries, tenant)) as spool:
            for step in self._call("load", {"tenant_id": tenant}, _Upload(spool)):
                self._api.meter.count(adds=step["adds"])
                last = wire.read(Loaded, step)
                self._api.tenants.update(last.tenants)
                yield last
        if last is None or last.remaining:
            raise UnavailableError("The server stopped in the middle of the load. Run it again.")

    cost = staticmethod(cost_of_load)

    def _call(
        self, route: str, names: dict[str, str | None], body: Iterable[bytes] = ()
    ) -> Iterator[dict[str, Any]]:
        given = {field: name for field, name in names.items() if name is not None}
        for line in from_lines(self._api.transport.stream(f"{wire.PREFIX}/{route}", given, body)):
            if line.get("type") == "error":
                raise getattr(_errors, line["error"], DataError)(line["detail"])
            yield line


class _Upload:
    """A request's body, which a retry can send again."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def __iter__(self) -> Iterator[bytes]:
        return to_lines(self._spool)
