"""One chat thread on `TurnkeepSaver` and on LangGraph's own saver, at equal durability.

    python -m benchmarks.langgraph_saver [--postgres [URL]] [--lengths 10 100 1000]

Turnkeep runs with its defaults, extraction and embedding included, and that work is drained
between exchanges. Each timed exchange is a real one that makes a thread longer, so short lengths
are measured over many threads.
"""

import argparse
import random
import sqlite3
import tempfile
import uuid
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer

import turnkeep
from benchmarks.harness import Contenders, print_table, size, sqlite_bytes
from turnkeep_langgraph import TurnkeepSaver

MESSAGE_LENGTH = 300
TIMED_EXCHANGES = 100
_WORDS = """
about after again airport also always another around arrive away back bag because before better
between board book breakfast bridge bus busy cabin change cheap check city class coast coffee cold
could country day delay depart dinner direct double early east evening every family fare fast ferry
find first flight from gate give good guide harbour help here hotel hour island journey keep lake
late leave little long look lounge lunch make map market might minute morning mountain museum near
need never next night north offer often old only open other over park pass people place plan price
quiet rail return river road room route seat should small south square start station stay still
street summer take taxi terminal than that the their then there ticket time today tour town train
travel trip under until valley very view visit wait walk want warm weather week west when where
which while window winter with without would year
"""


def prose(rng: random.Random) -> str:
    """Return seeded filler."""
    words = _WORDS.split()
    sentences = (" ".join(rng.choices(words, k=10)).capitalize() for _ in range(10))
    return ". ".join(sentences)[:MESSAGE_LENGTH]


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


class Floor(BaseCheckpointSaver[int]):
    """Stores nothing: it hands back the last checkpoint's own objects."""

    def __init__(self) -> None:
        super().__init__()
        self._latest: dict[str, Any] = {}

    def get_tuple(self, config: Any) -> Any:
        return self._latest.get(config["configurable"]["thread_id"])

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        thread_id = config["configurable"]["thread_id"]
        saved: Any = {"configurable": {"thread_id": thread_id, "checkpoint_id": checkpoint["id"]}}
        self._latest[thread_id] = CheckpointTuple(saved, checkpoint, metadata, None, [])
        return saved

    def put_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        pass


class Chat:
    """A one-node chat graph on one of the savers. `where` is a file, or a PostgreSQL URL."""

    def __init__(self, kind: str, where: str, *, delta: bool = False) -> None:
        self._where, self._stack = where, ExitStack()
        self._schema = f"bench_{uuid.uuid4().hex}" if "://" in where else None
        self._keep: turnkeep.Keep | None = None
        self._rng = random.Random(0)
        self._lengths: dict[int, int] = {}
        self._next = 0
        graph = StateGraph(DeltaState if delta else MessagesState)
        graph.add_node("model", lambda state: {"messages": [AIMessage(self._reply)]})
        self._graph = graph.add_edge(START, "model").compile(checkpointer=self._open(kind))

    def _open(self, kind: str) -> Any:
        if self._schema:
            import psycopg

            self._sql = self._stack.enter_context(psycopg.connect(self._where, autocommit=True))
            self._sql.execute(f"CREATE SCHEMA {self._schema}")
            self._stack.callback(self._sql.execute, f"DROP SCHEMA {self._schema} CASCADE")
        if kind == "floor":
            return Floor()
        if kind == "turnkeep":
            self._keep = turnkeep.connect(self._where, schema=self._schema)
            return TurnkeepSaver(self._stack.enter_context(self._keep))
        if self._schema:
            from langgraph.checkpoint.postgres import PostgresSaver

            saver = self._stack.enter_context(PostgresSaver.from_conn_string(self._where))
            saver.conn.execute(f"SET search_path TO {self._schema}")  # type: ignore[union-attr]
            saver.setup()
            return saver
        from langgraph.checkpoint.sqlite import SqliteSaver

        connection = sqlite3.connect(self._where, check_same_thread=False)
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        return SqliteSaver(connection)

    def _exchange(self, thread: int) -> None:
        question, self._reply = prose(self._rng), prose(self._rng)
        state = self._graph.invoke(
            {"messages": [{"role": "user", "content": question}]},
            {"configurable": {"thread_id": f"thread-{thread}", "user_id": "ann"}},
        )
        self._lengths[thread] = self._lengths.get(thread, 0) + 2
        assert len(state["messages"]) == self._lengths[thread]

    def grow(self, threads: range, length: int) -> None:
        for thread in threads:
            while self._lengths.get(thread, 0) < length:
                self._exchange(thread)
        self.drain()

    def exchange(self, threads: range) -> None:
        self._next += 1
        self._exchange(threads[self._next % len(threads)])

    def drain(self) -> None:
        if self._keep:
            self._keep.wait()

    def disk(self) -> int:
        if not self._schema:
            return sqlite_bytes(self._where)
        query = """
            SELECT coalesce(sum(pg_total_relation_size(oid)), 0) FROM pg_class
            WHERE relnamespace = %s::regnamespace AND relkind = 'r'
        """
        return int(self._sql.execute(query, [self._schema]).fetchall()[0][0])

    def close(self) -> None:
        self._stack.close()


def measure(length: int, postgres: str | None) -> list[list[Any]]:
    peer = "PostgresSaver" if postgres else "SqliteSaver"
    with tempfile.TemporaryDirectory() as directory:

        def chat(kind: str, delta: bool = False) -> Any:
            where = postgres or str(Path(directory, f"{kind}-{delta}.db"))
            return partial(Chat, kind, where, delta=delta)

        factories = {
            peer: chat("peer"),
            "TurnkeepSaver": chat("turnkeep"),
            f"{peer}, DeltaChannel": chat("peer", delta=True),
            "TurnkeepSaver, DeltaChannel": chat("turnkeep", delta=True),
            "no storage": chat("floor"),
        }
        with Contenders(factories) as contenders:
            contenders.call("grow", range(1), length)
            disks = contenders.call("disk")
            # The timed exchanges make no thread more than a tenth longer.
            each = min(max(length // 20, 1), TIMED_EXCHANGES)
            threads = range(TIMED_EXCHANGES // each)
            contenders.call("grow", threads, length)
            timings = contenders.time("exchange", threads, rounds=each * len(threads), then="drain")
    return [
        [
            f"{length:,}",
            name,
            timing.ms,
            f"{timings[peer].ms / timing.ms:.2f}x",
            timing.cpu_ms,
            timing.background_cpu_ms,
            size(disks[name]) if name != "no storage" else "",
            f"{disks[peer] / disks[name]:,.1f}x" if name != "no storage" else "",
        ]
        for name, timing in timings.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--postgres", nargs="?", const="", help="a URL; none starts a server")
    parser.add_argument("--lengths", nargs="+", type=int, default=[10, 100, 1000])
    options = parser.parse_args()
    with ExitStack() as stack:
        if (url := options.postgres) == "":
            from tests.support.postgres import running_postgres

            url = stack.enter_context(running_postgres(durable=True)).url
        rows = [row for length in options.lengths for row in measure(length, url)]
    columns = ["Messages", "Saver", "ms", "As fast", "CPU ms", "CPU ms after", "Disk", "As small"]
    print_table(f"The median exchange, with {MESSAGE_LENGTH}-character messages", columns, rows)


if __name__ == "__main__":
    main()
