"""One chat thread on `TurnkeepSaver` and on LangGraph's own saver, at equal durability.

    python -m benchmarks.langgraph_saver [--only sqlite postgres distant growth files] [--quick]

Turnkeep runs with its defaults, extraction and embedding included, and that work is drained
between exchanges. Each timed exchange is a real one that makes a thread longer, so short lengths
are measured over many threads.

`distant` is PostgreSQL behind a proxy that counts round trips and adds 1 ms to each. `growth`
compares a thread with one ten times as long. `files` is the disk for a growing dict of files.
"""

import base64
import multiprocessing
import operator
import random
import sqlite3
import statistics
import tempfile
import uuid
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer

import turnkeep
from benchmarks import harness
from benchmarks.harness import Contenders, print_table, size, sqlite_bytes
from tests.support.postgres import running_postgres
from tests.support.tcp import running_tcp_proxy
from turnkeep_langgraph import TurnkeepSaver

MESSAGE_LENGTH = 300
FILE_LENGTH = 16_000
PARTS = ("sqlite", "postgres", "distant", "growth", "files")
QUICK_PARTS = ("sqlite", "distant", "growth", "files")
TARGETS = {"sqlite": {10: 0.85, 100: 1.2, 1000: 3}, "postgres": {10: 0.9, 100: 1.3, 1000: 3}}
BATCH_TARGETS = {10: 1.1}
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


class FilesState(TypedDict):
    files: Annotated[dict[str, str], operator.or_]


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

    def __init__(self, kind: str, where: str, *, delta: bool = False, **options: Any) -> None:
        self._options = options
        self._where, self._stack = where, ExitStack()
        self._schema = f"bench_{uuid.uuid4().hex}" if "://" in where else None
        self._keep: turnkeep.Keep | None = None
        self._rng = random.Random(0)
        self._lengths: dict[int, int] = {}
        self._next = 0
        graph = StateGraph(DeltaState if delta else MessagesState)
        graph.add_node("model", lambda state: {"messages": [AIMessage(self._reply)]})
        self._builder, self._saver = graph.add_edge(START, "model"), self._open(kind)
        self._graph = self._builder.compile(checkpointer=self._saver)

    def _open(self, kind: str) -> Any:
        if self._schema:
            import psycopg

            self._sql = self._stack.enter_context(psycopg.connect(self._where, autocommit=True))
            self._sql.execute(f"CREATE SCHEMA {self._schema}")
            self._stack.callback(self._sql.execute, f"DROP SCHEMA {self._schema} CASCADE")
        if kind == "floor":
            return Floor()
        if kind == "turnkeep":
            self._keep = turnkeep.connect(self._where, schema=self._schema, **self._options)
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
        asked: Any = {"messages": [{"role": "user", "content": question}]}
        state = self._graph.invoke(asked, _config(thread))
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

    def fill(self, length: int) -> None:
        """Make thread 0 long quickly: 50 exchanges in each update."""
        for _ in range(length // 100):
            said = [cls(prose(self._rng)) for cls in [HumanMessage, AIMessage] * 50]
            self._graph.update_state(_config(0), {"messages": said}, as_node="model")
        self._lengths[0] = length
        self.drain()

    def reconnect(self) -> None:
        """Continue as a new process would, with nothing cached."""
        assert self._keep
        self._keep.close()
        self._graph = self._builder.compile(checkpointer=self._open("turnkeep"))

    def load(self) -> None:
        assert len(self._graph.get_state(_config(0)).values["messages"]) == self._lengths[0]

    def write_files(self, count: int) -> None:
        def write(state: FilesState) -> FilesState:
            # Random text, so that compression plays no part.
            text = base64.b85encode(self._rng.randbytes(FILE_LENGTH * 4 // 5)).decode()
            return {"files": {f"notes/{len(state['files'])}.md": text}}

        graph = StateGraph(FilesState).add_node(write).add_edge(START, "write")
        graph.add_conditional_edges("write", lambda s: "write" if len(s["files"]) < count else END)
        graph.compile(checkpointer=self._saver).invoke({"files": {}}, _config(0))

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


def _config(thread: int) -> Any:
    return {"configurable": {"thread_id": f"thread-{thread}", "user_id": "ann"}}


def _grown(contenders: Contenders, length: int, rounds: int) -> range:
    """Return enough threads of this length that `rounds` exchanges make none a tenth longer."""
    threads = range(rounds // min(max(length // 20, 1), rounds))
    contenders.call("grow", threads, length)
    return threads


def exchanges(part: str, where: str, options: Any) -> None:
    """Time an exchange at each length. `where` is a folder, or a PostgreSQL URL."""
    peer, rows = "SqliteSaver" if part == "sqlite" else "PostgresSaver", []
    targets: dict[str, Any] = {"TurnkeepSaver": TARGETS[part], "batch=True": BATCH_TARGETS}

    def chat(kind: str, **options: Any) -> Any:
        place = str(Path(where, f"{uuid.uuid4()}.db")) if part == "sqlite" else where
        return partial(Chat, kind, place, **options)

    for length in options.lengths:
        factories = {
            peer: chat("peer"),
            "TurnkeepSaver": chat("turnkeep"),
            "batch=True": chat("turnkeep", batch=True),
        }
        if not options.quick:
            factories[f"{peer}, DeltaChannel"] = chat("peer", delta=True)
            factories["TurnkeepSaver, DeltaChannel"] = chat("turnkeep", delta=True)
            factories["no storage"] = chat("floor")
        with Contenders(factories) as contenders:
            contenders.call("grow", range(1), length)
            disks = contenders.call("disk")
            threads = _grown(contenders, length, options.rounds)
            timings = contenders.time("exchange", threads, rounds=options.rounds, then="drain")
        for name, timing in timings.items():
            target = targets.get(name, {}).get(length)
            rows.append(
                [
                    f"{length:,}",
                    name,
                    timing.ms,
                    f"{timings[peer].ms / timing.ms:.2f}x",
                    f"{target}x" if target else "",
                    timing.cpu_ms,
                    timing.background_cpu_ms,
                    size(disks[name]) if name != "no storage" else "",
                ]
            )
    columns = ["Messages", "Saver", "ms", "As fast", "Target", "CPU ms", "CPU ms after", "Disk"]
    print_table(f"The median exchange against {peer}", columns, rows)


def distant(url: str, options: Any) -> None:
    savers = {
        "PostgresSaver": partial(Chat, "peer"),
        "TurnkeepSaver": partial(Chat, "turnkeep"),
        "batch=True": partial(Chat, "turnkeep", batch=True),
    }
    with running_tcp_proxy(url, delay=0.001) as proxy:
        # A worker would use the proxy too, so jobs stay in their queue while trips are counted.
        trips = {n: _round_trips(s(proxy.url, worker=False), proxy) for n, s in savers.items()}
        with Contenders({name: partial(s, proxy.url) for name, s in savers.items()}) as contenders:
            threads = _grown(contenders, 10, options.rounds // 4 + 1)
            timings = contenders.time("exchange", threads, rounds=len(threads), then="drain")
    print_table(
        "A warm exchange at 10 messages, with 1 ms added to each round trip; target: 6 trips",
        ["Saver", "Round trips", "ms", "As fast"],
        (
            [name, trips[name], timing.ms, f"{timings['PostgresSaver'].ms / timing.ms:.2f}x"]
            for name, timing in timings.items()
        ),
    )


def _round_trips(chat: Chat, proxy: Any) -> int:
    counts: list[int] = []
    with closing(chat):
        for _ in range(15):
            before = proxy.round_trips
            chat.exchange(range(1))
            counts.append(proxy.round_trips - before)
    return statistics.median_high(counts[-5:])


class LongChat(Chat):
    def __init__(self, folder: str, length: int) -> None:
        super().__init__("turnkeep", str(Path(folder, f"long-{length}.db")), embedder=None)
        self.fill(length)


def growth(folder: str, options: Any) -> None:
    lengths = options.longest // 10, options.longest
    rounds = options.rounds // 10 + 2
    with Contenders({f"{n:,}": partial(LongChat, folder, n) for n in lengths}) as contenders:
        timings = {
            "An exchange": contenders.time("exchange", range(1), rounds=rounds, then="drain")
        }
        contenders.call("reconnect")
        timings["A cold load"] = contenders.time("load", rounds=rounds, then="reconnect")
    print_table(
        "TurnkeepSaver on SQLite as a thread grows tenfold; target: at most 12x",
        ["", *(f"{n:,} messages, ms" for n in lengths), "Growth", "By CPU"],
        (
            [name, a.ms, b.ms, f"{b.ms / a.ms:.1f}x", f"{b.cpu_ms / a.cpu_ms:.1f}x"]
            for name, (a, b) in ((name, row.values()) for name, row in timings.items())
        ),
    )


def files(folder: str, options: Any) -> None:
    rows = []
    for name, kind in {"SqliteSaver": "peer", "TurnkeepSaver": "turnkeep"}.items():
        with closing(Chat(kind, str(Path(folder, f"files-{kind}.db")))) as chat:
            chat.write_files(10**6 // FILE_LENGTH + 1)
            rows.append([name, size(chat.disk())])
    title = "A dict of files that grows to 1 MB, one file a step; target: at most 3 MB"
    print_table(title, ["Saver", "Disk"], rows)


def main() -> None:
    parser = harness.parser(__doc__, only=QUICK_PARTS, lengths=[10], rounds=10, longest=1000)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--postgres", nargs="?", metavar="URL", help="by default, starts a server")
    parser.add_argument("--lengths", nargs="+", type=int, default=[10, 100, 1000])
    parser.add_argument("--rounds", type=int, default=100, help="timed exchanges at each length")
    parser.add_argument("--longest", type=int, default=10_000, help="messages, for growth")
    options = parser.parse_args()
    # There are dozens of contenders, and each would take seconds to import LangGraph.
    multiprocessing.set_forkserver_preload(["turnkeep_langgraph", "turnkeep_backends.sql"])
    with ExitStack() as stack:
        folder, url = stack.enter_context(tempfile.TemporaryDirectory()), options.postgres
        if not url and {"postgres", "distant"} & set(options.only):
            url = stack.enter_context(running_postgres(durable=True)).url
        parts = {
            "sqlite": partial(exchanges, "sqlite", folder),
            "postgres": partial(exchanges, "postgres", url),
            "distant": partial(distant, url),
            "growth": partial(growth, folder),
            "files": partial(files, folder),
        }
        for part in options.only:
            parts[part](options)


if __name__ == "__main__":
    main()
