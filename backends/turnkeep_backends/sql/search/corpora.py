"""The sets of rows that a search can cover, and how each is read into an index."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

from turnkeep._backend import ItemQuery
from turnkeep._types import Vectors
from turnkeep_backends.sql import clock, ids
from turnkeep_backends.sql.database import Row
from turnkeep_backends.sql.items import under_prefix, unpack_vectors
from turnkeep_backends.sql.tables import Tables
from turnkeep_memory.search.embedder import unpack_all
from turnkeep_memory.search.index import Index
from turnkeep_memory.search.nearest import VectorIndex
from turnkeep_memory.search.turns import put_turn
from turnkeep_memory.search.words import json_words


class AnyIndex(Protocol):
    @property
    def nbytes(self) -> int: ...

    def remove(self, key: int) -> None: ...


X = TypeVar("X", bound=AnyIndex)


class Corpus(Protocol[X]):
    """Some of one user's rows. Each has a stamp, which is higher for a later commit."""

    @property
    def key(self) -> Hashable:
        """Equal for corpora that can share an index."""

    def new_index(self) -> X: ...

    def stamps(self, after: int, *, few_writes: bool) -> list[Row]:
        """Return the id and stamp of each row with a stamp past `after`, in any order.

        `few_writes` says that the user has since made fewer writes than the corpus has rows.
        """

    def load(self, index: X, row_ids: Sequence[int]) -> list[int]:
        """Put or replace these rows, and return those that still lack their embedding."""

    def fill(self, index: X, row_ids: Sequence[int]) -> list[int]:
        """Add the embeddings that these rows have got meanwhile, and return which have."""


@dataclass(frozen=True)
class _Embedded:
    tables: Tables
    user_id: int
    width: int | None
    """The length of the query's vector, or None for a search by words alone."""

    select_vectors: ClassVar[str]

    def new_index(self) -> Index[int]:
        return Index()

    def embeddings(self, row_ids: Sequence[int]) -> dict[int, Vectors]:
        if self.width is None:
            return {}
        rows = self.tables.db.query_in(
            self.select_vectors, self.tables.embedding.name, values=row_ids
        )
        unpacked = ((row_id, self.tables.codec.unpack(stored)) for row_id, stored in rows)
        # A model can change its size and keep its name.
        packed = {row_id: data for row_id, data in unpacked if len(data) == self.width}
        return dict(zip(packed, unpack_all([*packed.values()]), strict=True)) if packed else {}

    def fill(self, index: Index[int], row_ids: Sequence[int]) -> list[int]:
        vectors = self.embeddings(row_ids)
        for row_id, vector in vectors.items():
            index.set_vector(row_id, vector)
        return list(vectors)


@dataclass(frozen=True)
class TurnCorpus(_Embedded):
    """A user's turns, or one session's."""

    session: str | None

    select_vectors = "SELECT turn_id, vector FROM turn_vectors WHERE model = ? AND turn_id IN (...)"
    subject = staticmethod(ids.turn_id)

    @property
    def key(self) -> Hashable:
        return "turns", self.user_id, self.width, self.session

    def stamps(self, after: int, *, few_writes: bool) -> list[Row]:
        if self.session is None:
            sql = "SELECT id, id FROM turns WHERE user_id = ? AND id > ?"
            return self.tables.db.query(sql, self.user_id, after)
        return self.tables.db.query(
            "SELECT t.id, t.id FROM sessions s JOIN turns t ON t.session_id = s.id"
            " WHERE s.user_id = ? AND s.name = ? AND t.id + 0 > ?",
            self.user_id,
            self.session,
            after,
        )

    def load(self, index: Index[int], row_ids: Sequence[int]) -> list[int]:
        vectors = self.embeddings(row_ids)
        sql = (
            "SELECT id, session_id, role, content, coalesce(occurred_at, created_at) FROM turns"
            " WHERE id IN (...)"
        )
        for row_id, session, role, content, when in self.tables.db.query_in(sql, values=row_ids):
            put_turn(
                index,
                row_id,
                session=session,
                role=role,
                content=self.tables.codec.unpack_text(content),
                occurred_at=clock.from_micros(when),
                vector=vectors.get(row_id),
                order=row_id,
            )
        if self.width is None:
            return []
        return [row_id for row_id in row_ids if row_id in index and row_id not in vectors]


@dataclass(frozen=True)
class ItemCorpus(_Embedded):
    """The items under a prefix. Expired ones are left out when hits are loaded."""

    query: ItemQuery

    select_vectors = "SELECT item_id, vector FROM item_vectors WHERE model = ? AND item_id IN (...)"
    subject = staticmethod(ids.item_id)

    @property
    def key(self) -> Hashable:
        return "items", self.user_id, self.width, self.query.source, self.query.prefix

    def stamps(self, after: int, *, few_writes: bool) -> list[Row]:
        return _item_stamps(self.tables, self.user_id, self.query, after, few_writes)

    def load(self, index: Index[int], row_ids: Sequence[int]) -> list[int]:
        db, vectors = self.tables.db, self.embeddings(row_ids)
        # An embedded item scores its cosine, so its words are not needed.
        sql = "SELECT id, version FROM items WHERE id IN (...)"
        for row_id, version in db.query_in(sql, values=list(vectors)):
            index.put(row_id, "", vectors[row_id], order=version)
        lacking = []
        for row_id, version, wanted, is_json, stored in db.query_in(
            "SELECT id, version, indexed = 1 AND dimensions IS NULL, text IS NULL,"
            " coalesce(text, value) FROM items WHERE id IN (...)",
            values=[row_id for row_id in row_ids if row_id not in vectors],
        ):
            text = self.tables.codec.unpack_text(stored)
            index.put(row_id, json_words(text) if is_json else text, order=version)
            if wanted and self.width is not None and text.strip():
                lacking.append(row_id)
        return lacking


@dataclass(frozen=True)
class OwnVectors:
    """The vectors that came with the items under a prefix."""

    tables: Tables
    user_id: int
    query: ItemQuery

    @property
    def key(self) -> Hashable:
        return "vectors", self.user_id, self.query.source, self.query.prefix

    def new_index(self) -> VectorIndex[int]:
        return VectorIndex()

    def stamps(self, after: int, *, few_writes: bool) -> list[Row]:
        return _item_stamps(self.tables, self.user_id, self.query, after, few_writes)

    def load(self, index: VectorIndex[int], row_ids: Sequence[int]) -> list[int]:
        sql = "SELECT id, version, dimensions, vectors FROM items WHERE id IN (...)"
        for row_id, version, dimensions, stored in self.tables.db.query_in(sql, values=row_ids):
            if stored is None:
                index.remove(row_id)
            else:
                vectors = unpack_vectors(self.tables.codec, stored, dimensions)
                index.put(row_id, vectors, order=version)
        return []

    def fill(self, index: VectorIndex[int], row_ids: Sequence[int]) -> list[int]:
        return []

    def expired(self) -> list[int]:
        where, params = under_prefix(self.user_id, self.query)
        sql = f"SELECT id FROM items WHERE {where} AND expires_at + 0 <= ?"
        return [row_id for (row_id,) in self.tables.db.query(sql, *params, clock.now())]


def _item_stamps(
    tables: Tables, user_id: int, query: ItemQuery, after: int, few_writes: bool
) -> list[Row]:
    where, params = under_prefix(user_id, query)
    # Each form hides one index from the planner, so that it walks the shorter list: the user's
    # latest writes, or the prefix.
    if few_writes:
        where = f"user_id = ? AND CASE WHEN {where} THEN 1 ELSE 0 END = 1 AND version > ?"
        params = user_id, *params
    else:
        where += " AND version + 0 > ?"
    return tables.db.query(f"SELECT id, version FROM items WHERE {where}", *params, after)
