"""Does one user's work slow down as others fill the database? `python -m benchmarks.scale`.

Each database holds 100 turns for every user. The measured users are written through the public
API; the others are copies of one of them, made in SQL: turns, vectors and a record for each turn.
"""

import itertools
import random
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

import turnkeep
from benchmarks import harness
from benchmarks.harness import Contenders, print_table
from tests.support.postgres import running_postgres
from turnkeep_backends.sql.keys import engine_of
from turnkeep_langgraph import TurnkeepSaver

TARGET = 1.5
TURNS, SESSIONS, MEASURED = 100, 5, 10
WORDS = ["flight", "hotel", "seat", "train", "museum", "dinner", "refund", "luggage", "ticket"]


class Store:
    def __init__(self, url: str, schema: str | None, users: int, measured: int) -> None:
        self._keep = turnkeep.connect(url, schema=schema)
        graph = StateGraph(MessagesState).add_node("model", self._answer).add_edge(START, "model")
        self._graph = graph.compile(checkpointer=TurnkeepSaver(self._keep))
        self._chance = random.Random(0)
        self._names = itertools.cycle(f"measured {i}" for i in range(measured))
        self._users, self._measured = users, measured

    def _text(self) -> str:
        return " ".join(self._chance.choices(WORDS, k=12))

    def _answer(self, state: MessagesState) -> MessagesState:
        return {"messages": [AIMessage(self._text())]}

    def fill(self) -> int:
        for step in range(self._measured * TURNS // 2):
            self.exchange(step // self._measured % SESSIONS)
        self.drain()
        db = engine_of(self._keep).tables.db
        with db.write(durable=False) as tx:
            model = tx.value("SELECT id FROM users WHERE name = 'measured 0'")
            tx.many(
                "INSERT INTO users (tenant, name) VALUES ('default', ?)",
                ([f"other {i}"] for i in range(self._users - self._measured)),
            )
            first = tx.value("SELECT id FROM users WHERE name = 'other 0'")
            tx.query(
                "INSERT INTO sessions (user_id, name, source, revision, created_at, updated_at)"
                " SELECT u.id, s.name, s.source, s.revision, s.created_at, s.updated_at"
                " FROM sessions s JOIN users u ON u.id >= ? WHERE s.user_id = ?",
                first,
                model,
            )
            twins = (
                "JOIN sessions s ON s.id = x.session_id AND s.user_id = ?"
                " JOIN sessions c ON c.name = s.name AND c.user_id >= ?"
            )
            columns = "place, role, ref, created_at, content, payload"
            last = tx.value("SELECT max(id) FROM turns")
            tx.query(
                f"INSERT INTO turns (session_id, user_id, {columns}) SELECT c.id, c.user_id,"
                f" x.{columns.replace(', ', ', x.')} FROM turns x {twins} ORDER BY x.id, c.id",
                model,
                first,
            )
            tx.query(
                "INSERT INTO turn_vectors SELECT id, ?, ? FROM turns WHERE id > ?",
                *(tx.one("SELECT model, vector FROM turn_vectors LIMIT 1") or ()),
                last,
            )
            tx.query(
                "INSERT INTO records (session_id, key, value) SELECT c.id, x.key, x.value"
                f" FROM records x {twins} WHERE x.key LIKE '!%' ORDER BY c.id, x.key",
                model,
                first,
            )
        stored = int(db.value("SELECT count(*) FROM turns"))
        assert stored == self._users * TURNS, f"Only {stored:,} turns were stored"
        return stored

    def exchange(self, session: int = 0) -> None:
        name = next(self._names)
        config = {"configurable": {"thread_id": f"{name}/{session}", "user_id": name}}
        self._graph.invoke({"messages": [("user", self._text())]}, config)

    def sessions(self) -> None:
        assert len(self._keep.user(next(self._names)).history.sessions()) == SESSIONS

    def search(self) -> None:
        assert self._keep.user(next(self._names)).history.search("a seat on the train")

    def drain(self) -> None:
        self._keep.wait()

    def close(self) -> None:
        self._keep.close()


def compare(places: list[tuple[str, str | None]], users: int) -> list[list[object]]:
    sizes = {"small": users // 10, "large": users}
    measured = min(MEASURED, sizes["small"])
    rounds = 10 * measured
    factories = {
        name: partial(Store, *place, count, measured)
        for (name, count), place in zip(sizes.items(), places, strict=True)
    }
    with Contenders(factories) as stores:
        print("Turns stored:", stores.call("fill"))
        if (url := places[0][0]).startswith("postgresql"):
            # What autovacuum and the checkpointer would otherwise do during the timing.
            with closing(psycopg.connect(url, autocommit=True)) as connection:
                connection.execute("VACUUM ANALYZE")
                connection.execute("CHECKPOINT")
        timings = {
            "First search": stores.time("search", rounds=measured),
            "Warm search": stores.time("search", rounds=rounds),
            "Session list": stores.time("sessions", rounds=rounds),
            "Exchange": stores.time("exchange", rounds=rounds, then="drain"),
        }
    return [
        [
            call,
            f"{t['small'].ms:.2f}",
            f"{t['large'].ms:.2f}",
            f"{t['large'].ms / t['small'].ms:.2f}×",
        ]
        for call, t in timings.items()
    ]


def main() -> None:
    parser = harness.parser(__doc__, users=10)
    parser.add_argument("--users", type=int, default=10_000, help="in the larger database")
    users = parser.parse_args().users
    columns = ["Call", f"{users // 10:,} users (ms)", f"{users:,} users (ms)", f"At most {TARGET}×"]
    with tempfile.TemporaryDirectory() as folder:
        files = [(str(Path(folder, name)), None) for name in ("small.db", "large.db")]
        print_table("SQLite", columns, compare([*files], users))
    with running_postgres(durable=True) as postgres:
        schemas = [(postgres.url, name) for name in ("small", "large")]
        print_table("PostgreSQL", columns, compare([*schemas], users))


if __name__ == "__main__":
    main()
