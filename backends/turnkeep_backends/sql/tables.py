"""What every store of the SQL back end works with: the database, the job queue and the models."""

from dataclasses import dataclass

from turnkeep._backend import Wait
from turnkeep._models import Extractor
from turnkeep._types import Vectors
from turnkeep_backends.meter import Meter
from turnkeep_backends.sql.codec import ColumnCodec
from turnkeep_backends.sql.database import Database
from turnkeep_backends.sql.queue import JobQueue, Kind
from turnkeep_backends.sql.worker import Worker
from turnkeep_memory.extraction.policy import Policy
from turnkeep_memory.search.embedder import Embedding, pack


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Tables:
    db: Database
    codec: ColumnCodec
    jobs: JobQueue
    worker: Worker
    meter: Meter
    embedding: Embedding
    extractor: Extractor | None
    policy: Policy

    def pack_vector(self, vector: Vectors | None) -> tuple[str | None, bytes | None]:
        """Return a row's `model` and `vector` columns."""
        if vector is None:
            return None, None
        return self.embedding.name, self.codec.pack(pack(vector), compress=False)

    def settle(self, user_id: int, kind: Kind, wait: Wait) -> None:
        """Wait a while for a user's jobs, before a read that should show their results."""
        if not wait.seconds or kind not in self.jobs.kinds:
            return
        if self.jobs.is_busy([kind], user_id=user_id, except_session=wait.except_session):
            # The first need downloads the model, which must not use up the wait.
            if self.embedding.embedder is not None:
                self.embedding.ready()
            self.worker.wait(
                wait.seconds, [kind], user_id=user_id, except_session=wait.except_session
            )
