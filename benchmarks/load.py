"""Many async conversations in one process, on Turnkeep and on LangGraph's own async savers.

    python -m benchmarks.load [--only sqlite postgres] [--quick]

Each user waits between turns, and a scripted model takes 500 ms. Turnkeep runs with its defaults
and recalls for every turn; the peers only save. "Added" is an exchange's time less the model's, so
it includes LangGraph's own. Meanwhile the application calls `asyncio.to_thread` 50 times a second.
The contenders run one after another, and each user's first turn is not timed.
"""

import asyncio
import multiprocessing
import random
import statistics
import tempfile
import time
import uuid
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

import turnkeep
from benchmarks import harness
from benchmarks.harness import Contenders, print_table
from benchmarks.langgraph_saver import prose
from tests.support.postgres import running_postgres
from turnkeep_backends.sql.keys import engine_of
from turnkeep_langgraph import TurnkeepMiddleware, TurnkeepSaver

MODEL_SECONDS = 0.5
PEERS = {"sqlite": "AsyncSqliteSaver", "postgres": "AsyncPostgresSaver"}
SLOW = "Turnkeep, 1 s extractor, workers=32"
EARLIER = "I am vegan. I prefer window seats. I live in Leeds."


class Model(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: Any, *args: Any, **options: Any) -> ChatResult:
        reply = AIMessage(prose(random.Random(messages[-1].text)))
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages: Any, *args: Any, **options: Any) -> ChatResult:
        await asyncio.sleep(MODEL_SECONDS)
        return self._generate(messages)


def slow_extractor(text: str) -> list[str]:
    time.sleep(1)
    return [text.partition(". ")[0]]


class Result(NamedTuple):
    added_ms: list[float]
    to_thread_ms: list[float]
    queued: list[int]
    """The pending jobs, sampled twice a second."""
    cpu_ms: float
    """For each exchange, background work included."""
    timeouts: int
    """The conversations that ended early, because a call ran out of time."""


class App:
    def __init__(self, name: str, where: str) -> None:
        self._name, self._where = name, where
        self._keep: turnkeep.Keep | None = None

    async def _open(self, stack: AsyncExitStack, users: int) -> Any:
        saver: Any
        if self._name == PEERS["sqlite"]:
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(self._where))
            await saver.conn.execute("PRAGMA synchronous = FULL")
        elif self._name == PEERS["postgres"]:
            from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
            from psycopg_pool import AsyncConnectionPool

            # As many connections as Turnkeep has.
            pool: Any = AsyncConnectionPool(
                self._where, max_size=10, kwargs={"autocommit": True}, open=False
            )
            saver = AsyncPostgresSaver(await stack.enter_async_context(pool))
        else:
            keep = self._keep = stack.enter_context(self._connect(users))
            middleware = [TurnkeepMiddleware(keep)]
            return create_agent(Model(), checkpointer=TurnkeepSaver(keep), middleware=middleware)
        await saver.setup()
        return create_agent(Model(), checkpointer=saver)

    def _connect(self, users: int) -> turnkeep.Keep:
        schema = f"bench_{uuid.uuid4().hex}" if "://" in self._where else None
        with turnkeep.connect(self._where, schema=schema) as keep:
            for user in map(str, range(users)):
                keep.user(user).history.append("earlier", [{"role": "user", "content": EARLIER}])
            keep.wait()
        options: Any = {"extractor": slow_extractor, "workers": 32} if self._name == SLOW else {}
        return turnkeep.connect(self._where, schema=schema, **options)

    def run(self, users: int, turns: int, pause: float) -> Result:
        return asyncio.run(self._run(users, turns, pause))

    async def _run(self, users: int, turns: int, pause: float) -> Result:
        added: list[float] = []
        hops: list[float] = []
        queued: list[int] = []

        async def converse(user: str) -> bool:
            rng = random.Random(user)
            config = {"configurable": {"thread_id": user, "user_id": user}}
            await asyncio.sleep(rng.uniform(0, pause + MODEL_SECONDS))
            for turn in range(turns):
                await asyncio.sleep(pause if turn else 0)
                asked, started = {"role": "user", "content": prose(rng)}, time.perf_counter()
                try:
                    state = await agent.ainvoke({"messages": [asked]}, config)
                except turnkeep.UnavailableError:
                    return False
                if turn:
                    added.append(1000 * (time.perf_counter() - started - MODEL_SECONDS))
                assert len(state["messages"]) == 2 * (turn + 1)
            return True

        async def use_the_default_executor() -> None:
            await asyncio.sleep(pause)
            while True:
                started = time.perf_counter()
                await asyncio.to_thread(int)
                hops.append(1000 * (time.perf_counter() - started))
                await asyncio.sleep(0.02)

        async def watch_the_queue() -> None:
            await asyncio.sleep(pause)
            while self._keep:
                queued.append(
                    await turnkeep.async_twin(engine_of(self._keep).tables.jobs.pending)()
                )
                await asyncio.sleep(0.5)

        async with AsyncExitStack() as stack:
            agent = await self._open(stack, users)
            cpu = time.process_time()
            probes = asyncio.gather(use_the_default_executor(), watch_the_queue())
            finished = await asyncio.gather(*(converse(str(user)) for user in range(users)))
            probes.cancel()
            await asyncio.gather(probes, return_exceptions=True)
            cpu_ms = 1000 * (time.process_time() - cpu) / (len(added) + users)
            return Result(added, hops, queued, cpu_ms, finished.count(False))


def compare(part: str, where: str, options: Any) -> None:
    results: dict[str, Result] = {}
    for name in (PEERS[part], "Turnkeep", SLOW):
        place = str(Path(where, f"{uuid.uuid4()}.db")) if part == "sqlite" else where
        with Contenders({name: partial(App, name, place)}) as contenders:
            results |= contenders.call("run", options.users, options.turns, options.pause)
    rows = []
    for name, (added, hops, queued, cpu, timeouts) in results.items():
        (median, tail), hop = np.percentile(added, [50, 99]), np.percentile(hops, 99)
        peers_hop = np.percentile(results[PEERS[part]].to_thread_ms, 99)
        halves = queued[: len(queued) // 2], queued[len(queued) // 2 :]
        depth = " to ".join(f"{statistics.fmean(half):.0f}" for half in halves if half)
        ratios = f"{tail / median:.1f}x", f"{hop / peers_hop:.1f}x"
        rows.append([name, median, tail, ratios[0], hop, ratios[1], depth, cpu, timeouts])
    print_table(
        f"{options.users} conversations on {part}. Targets: a 99th percentile under 10x the median,"
        " to_thread within 2x of the peer's, and a queue that does not grow",
        [
            *("Saver", "Added ms, median", "99th", "Of the median", "to_thread ms, 99th"),
            *("Of the peer's", "Queued jobs, by half of the run", "CPU ms an exchange"),
            "Timed out",
        ],
        rows,
    )


def main() -> None:
    parser = harness.parser(__doc__, only=["sqlite"], users=10, turns=2, pause=0.5)
    parser.add_argument("--only", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--users", type=int, default=200)
    parser.add_argument("--turns", type=int, default=8, help="of each user")
    parser.add_argument("--pause", type=float, default=10.0, help="seconds between turns")
    options = parser.parse_args()
    multiprocessing.set_forkserver_preload(["langchain.agents", "turnkeep_langgraph"])
    for part in options.only:
        with ExitStack() as stack:
            if part == "sqlite":
                where = stack.enter_context(tempfile.TemporaryDirectory())
            else:
                where = stack.enter_context(running_postgres(durable=True)).url
            compare(part, where, options)


if __name__ == "__main__":
    main()
