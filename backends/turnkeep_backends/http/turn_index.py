"""Searches turns in this process, for a service that cannot, or with the caller's own embedder."""

import itertools
from collections.abc import Callable, Iterable

from turnkeep._backend import Owner
from turnkeep._types import Hit, Turn
from turnkeep_backends.packed.ranking import embed_all
from turnkeep_memory.search.cache import IndexCache
from turnkeep_memory.search.embedder import Embedding
from turnkeep_memory.search.index import Index
from turnkeep_memory.search.turns import put_turn, rank_turns, turn_query


class TurnIndex:
    def __init__(self, embedding: Embedding) -> None:
        self._embedding = embedding
        self._indexes: IndexCache[Index[str]] = IndexCache()
        self.is_required = not embedding.is_default
        """Whether the caller chose an embedder, for which a server's index cannot stand in."""

    def search(
        self,
        owner: Owner,
        session_id: str | None,
        listed: Iterable[Turn],
        query: str,
        limit: int,
        restore: Callable[[Turn], Turn] = lambda turn: turn,
    ) -> list[Hit[Turn]]:
        """Rank `listed`, which is all of the session's turns or the user's.

        Only the turns that are new since the last search, and the hits, go through `restore`.
        """
        turns = {_name(turn): turn for turn in listed}
        with self._indexes.use((owner, session_id), Index) as index:
            for gone in [name for name in index if name not in turns]:
                index.remove(gone)
            new = [restore(turn) for name, turn in turns.items() if name not in index]
            new = sorted((t for t in new if t.content.strip()), key=lambda t: t.created_at)
            texts = [turn.content for turn in new]
            for turn, vector in zip(new, embed_all(self._embedding, texts), strict=True):
                put_turn(
                    index,
                    _name(turn),
                    session=turn.session_id,
                    role=turn.role,
                    content=turn.content,
                    occurred_at=turn.occurred_at or turn.created_at,
                    vector=vector,
                )
            matches = index.match(turn_query(query, self._embedding.query(query)))
            best = list(itertools.islice(rank_turns(matches), limit))
        return [Hit(restore(turns[name]), score) for name, score in best]

    def drop_session(self, owner: Owner, session_id: str) -> None:
        self._indexes.drop(lambda key: key in ((owner, None), (owner, session_id)))

    def drop(self) -> None:
        self._indexes.drop()


def _name(turn: Turn) -> str:
    # A service that restores a backup gives out the same ids again.
    return f"{turn.id} {turn.created_at}"
