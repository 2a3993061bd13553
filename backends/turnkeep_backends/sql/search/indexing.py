"""Embeds turns and items in the background."""

from __future__ import annotations

from collections.abc import Sequence

from turnkeep_backends.sql import ids, users
from turnkeep_backends.sql.database import Tx
from turnkeep_backends.sql.queue import Apply, Job
from turnkeep_backends.sql.search.corpora import ItemCorpus, TurnCorpus
from turnkeep_backends.sql.tables import Tables

_REPLACE = "DO UPDATE SET model = excluded.model, vector = excluded.vector"
# These store nothing for a row that was deleted or overwritten while the model ran.
_STORE_TURN = (
    "INSERT INTO turn_vectors (turn_id, model, vector) SELECT id, ?, ? FROM turns"
    f" WHERE id = ? ON CONFLICT (turn_id) {_REPLACE}"
)
_STORE_ITEM = (
    "INSERT INTO item_vectors (item_id, model, vector) SELECT id, ?, ? FROM items"
    f" WHERE id = ? AND version = ? ON CONFLICT (item_id) {_REPLACE}"
)


def embed_jobs(tables: Tables, jobs: Sequence[Job]) -> Apply:
    """With no model to be had the jobs just end: `request` renews them once there is one."""
    db, codec = tables.db, tables.codec
    subjects = [job.subject or "" for job in jobs]
    turns = db.query_in(
        "SELECT id, content FROM turns WHERE id IN (...)",
        values=list(filter(None, map(ids.turn_row, subjects))),
    )
    items = db.query_in(
        "SELECT id, version, coalesce(text, value) FROM items"
        " WHERE indexed = 1 AND dimensions IS NULL AND id IN (...)",
        values=list(filter(None, map(ids.item_row, subjects))),
    )
    work = [
        *((_STORE_TURN, [row], codec.unpack_text(t)) for row, t in turns),
        *((_STORE_ITEM, [row, version], codec.unpack_text(t)) for row, version, t in items),
    ]
    texts = list(dict.fromkeys(text for *_, text in work if text.strip()))
    vectors = tables.embedding.embed(texts) if texts else None
    stored = () if vectors is None else map(tables.pack_vector, vectors)
    columns = dict(zip(texts, stored, strict=False))

    def apply(tx: Tx) -> None:
        for statement in (_STORE_TURN, _STORE_ITEM):
            rows = ((row, text) for sql, row, text in work if sql == statement and text in columns)
            tx.many(statement, [(*columns[text], *row) for row, text in rows])

    return apply


def request(tables: Tables, corpus: TurnCorpus | ItemCorpus, row_ids: Sequence[int]) -> None:
    """Queue those of the rows that have no job: they were written under another model, or none."""

    def without_jobs(row_ids: Sequence[int]) -> list[int]:
        sql = "SELECT subject FROM jobs WHERE user_id = ? AND kind = 'index'"
        queued = {subject for (subject,) in tables.db.query(sql, corpus.user_id)}
        return [row_id for row_id in row_ids if corpus.subject(row_id) not in queued]

    row_ids = without_jobs(row_ids) if row_ids else []
    # A job that was not found may have just ended.
    embedded = corpus.embeddings(row_ids)
    if row_ids := [row_id for row_id in row_ids if row_id not in embedded]:
        with tables.db.write() as tx:
            if users.lock_id(tx, corpus.user_id):
                tables.jobs.index(
                    tx, corpus.user_id, map(corpus.subject, without_jobs(row_ids)), None
                )
