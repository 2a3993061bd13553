"""The SQL back end: opens the database and builds the stores on it."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from turnkeep._backend import Owner, ThreadKey
from turnkeep._errors import ValidationError
from turnkeep._models import Extractor, Statement, Utterance
from turnkeep._types import Removed, Usage
from turnkeep_backends.meter import Meter
from turnkeep_backends.packed.either import EitherThread
from turnkeep_backends.sql.codec import ColumnCodec
from turnkeep_backends.sql.history import SqlHistory
from turnkeep_backends.sql.memory import SqlMemory
from turnkeep_backends.sql.opening import open_database
from turnkeep_backends.sql.packed.data import PackedData
from turnkeep_backends.sql.packed.history import EitherHistory
from turnkeep_backends.sql.packed.state import EitherState
from turnkeep_backends.sql.packed.store import TableStore
from turnkeep_backends.sql.packed.threads import EitherClaims, RowThread
from turnkeep_backends.sql.queue import JobQueue, Kind
from turnkeep_backends.sql.removal import Removal
from turnkeep_backends.sql.search import Search
from turnkeep_backends.sql.speakers import erase_speaker
from turnkeep_backends.sql.state import SqlState
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.worker import Worker
from turnkeep_memory.extraction.extractor import DefaultExtractor
from turnkeep_memory.extraction.policy import Policy
from turnkeep_memory.search.embedder import Embedding

if TYPE_CHECKING:
    from turnkeep_backends.sql.transfer import SqlTransfer

ExtractorOption = Extractor | Callable[[str], Iterable[str]] | Literal["default"] | None

# Jobs that wait on no remote model gain nothing from more threads, which would only take the
# interpreter's lock from the application. The second serves live users during a backfill.
_COMPUTING_THREADS = 2


class Engine:
    def __init__(
        self,
        url: str,
        *,
        embedding: Embedding,
        extractor: ExtractorOption,
        policy: Policy | None,
        encryption_key: str | Sequence[str] | None,
        schema: str | None,
        worker: bool,
        workers: int,
        job_timeout: float,
        scrub: bool,
        timeout: float,
    ) -> None:
        if not isinstance(policy, Policy | None):
            raise ValidationError("policy must be a turnkeep.Policy")
        chosen, codec = _choose(extractor, embedding), ColumnCodec(encryption_key)
        models: dict[Kind, object] = {"extract": chosen, "index": embedding.embedder}
        db = open_database(url, schema=schema, timeout=timeout, unlock=codec.unlock)
        jobs = JobQueue(db, codec, [kind for kind, model in models.items() if model is not None])
        threads: dict[Kind, int] = dict.fromkeys(models, workers)
        if embedding.is_default or embedding.embedder is None:
            threads["index"] = min(workers, _COMPUTING_THREADS)
            if isinstance(chosen, DefaultExtractor):
                threads["extract"] = threads["index"]
        self.tables = tables = Tables(
            db=db,
            codec=codec,
            jobs=jobs,
            worker=Worker(jobs, enabled=worker, workers=threads, job_timeout=job_timeout),
            meter=Meter(),
            embedding=embedding,
            extractor=chosen,
            policy=Policy() if policy is None else policy,
        )
        search = Search(tables)
        self.memory = SqlMemory(tables, search)
        self._removal = Removal(tables, self.memory, search, scrub=scrub)
        parts = tables, search, self._removal
        self.plain = TableStore(db, SqlHistory(*parts), SqlState(*parts))
        self.packed = PackedData(tables, self.plain)
        self.history = EitherHistory(*parts, self.packed)
        self.state = EitherState(*parts, self.packed)
        self.claims = EitherClaims(tables, self.packed)
        tables.worker.start({"extract": self.memory.form, "index": search.index})

    @property
    def usage(self) -> Usage:
        return self.tables.meter.usage

    @cached_property
    def transfer(self) -> "SqlTransfer":
        # Building its validators is too slow to do at every start.
        from turnkeep_backends.sql.transfer import SqlTransfer

        return SqlTransfer(self.tables, self.memory, self.plain.state)

    def thread(self, key: ThreadKey) -> EitherThread:
        rows = RowThread(self.tables, self._removal, self.packed, key)
        return EitherThread(rows, lambda: self.packed.thread(key))

    def default_tenant(self) -> str:
        return "default"

    def erase_user(self, owner: Owner) -> Removed:
        elsewhere = erase_speaker(self.tables, self.memory, self.plain, owner)
        removed = elsewhere + self.packed.records_of(owner)
        removed += self._removal.erase_user(owner, spoke=elsewhere != Removed())
        self.packed.state.caches.drop()
        return removed

    def erase_tenant(self, tenant: str) -> Removed:
        removed = self._removal.erase_tenant(tenant)
        self.packed.state.caches.drop()
        return removed

    def sweep(self, tenant: str | None, idle: float | None) -> Removed:
        expired = self.packed.prepare_sweep(tenant, with_sessions=idle is not None)
        return expired + self._removal.sweep(tenant, idle)

    def scrub(self) -> tuple[str, ...]:
        return self.tables.db.scrub()

    def backup(self, path: Path) -> None:
        self.tables.db.backup(path)

    def wait(self, timeout: float | None, *, tenant: str | None = None) -> bool:
        return self.tables.worker.wait(timeout, self.tables.jobs.kinds, tenant=tenant)

    def close(self) -> None:
        self.tables.worker.stop()
        self.tables.db.close()

    def __repr__(self) -> str:
        return repr(self.tables.db)


class _FunctionExtractor:
    def __init__(self, function: Callable[[str], Iterable[str]]) -> None:
        self._function = function

    def extract(self, utterances: Sequence[Utterance]) -> Sequence[Statement]:
        statements = []
        for utterance in utterances:
            found = self._function(utterance.text) or ()
            texts = [found] if isinstance(found, str) else found
            statements += [Statement(utterance.id, text) for text in texts]
        return statements


def _choose(option: ExtractorOption, embedding: Embedding) -> Extractor | None:
    if option is None or isinstance(option, Extractor):
        return option
    if callable(option):
        return _FunctionExtractor(option)
    if option == "default":
        return DefaultExtractor(embedding.embedder)
    raise ValidationError("extractor must have an `extract` method, or be a function or None")
