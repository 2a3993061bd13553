"""The fault tests at length, on every back end: `python -m benchmarks.faults`.

It stops with an assertion if an acknowledged exchange is missing or doubled, or if a thread does
not resume. `kills` also checks edits and facts. The agents use no embedder, so that a process
starts in a fraction of a second.
"""

import multiprocessing
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.harness import print_table
from tests.support import faults
from tests.support.kills import kill_with_memory
from tests.support.postgres import running_postgres
from tests.support.proxy import running_proxy
from tests.support.server import running_server


def on_any(url: str, options: dict[str, Any], kills: int) -> Iterator[tuple[str, faults.Report]]:
    # Starting the crowds' 72 processes would take most of a quick run.
    if kills <= 1:
        return
    for label, shared, exclusive in [
        ("8 processes, 8 threads", False, False),
        ("8 processes, 1 thread", True, False),
        ("8 processes, 1 exclusive thread", True, True),
    ]:
        yield label, faults.crowd(url, options, shared=shared, exclusive=exclusive, exchanges=20)


def runs(folder: Path, kills: int) -> Iterator[tuple[str, str, faults.Report]]:
    for label, report in on_any(str(folder / "direct.db"), {}, kills):
        yield "SQLite", label, report

    with running_postgres(durable=True) as postgres:

        def restart(chatter: faults.Chatter) -> None:
            postgres.crash()
            postgres.start()

        for label, report in on_any(postgres.url, {}, kills):
            yield "PostgreSQL", label, report
        crashes = min(kills, 10)
        report = faults.disturb(postgres.url, {}, restart, times=crashes)
        yield "PostgreSQL", f"{crashes} crashes", report

    with running_server(folder / "served.db") as server, running_proxy(server.url) as proxy:
        options = {"api_key": server.new_key()}
        for label, report in on_any(server.url, options, kills):
            yield "HTTP", label, report
        report = faults.disturb(
            proxy.url, options, lambda _: proxy.chaos(0.2), exchanges=min(10 * kills, 100)
        )
        yield "HTTP", f"{proxy.faults} requests dropped, delayed or repeated", report


def disturb_all(kills: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            [
                backend,
                label,
                len(report.acknowledged),
                ", ".join(f"{n} {error}" for error, n in report.errors.items()) or "none",
            ]
            for backend, label, report in runs(Path(folder), kills)
        ]
    print_table(
        "Every acknowledged exchange was there once, and every thread resumed",
        ["Back end", "Fault", "Acknowledged exchanges", "Errors raised to the caller"],
        rows,
    )


def kill_on(backend: str, kills: int) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "killed.db"))
        if backend == "SQLite":
            return kill_with_memory(path, {}, kills=kills)
        if backend == "PostgreSQL":
            with running_postgres(durable=True) as postgres:
                return kill_with_memory(postgres.url, {}, kills=kills)
        with running_server(path) as server:
            return kill_with_memory(server.url, {"api_key": server.new_key()}, kills=kills)


def kill_all(kills: int) -> None:
    backends = ("SQLite", "PostgreSQL", "HTTP")
    with ProcessPoolExecutor(len(backends), multiprocessing.get_context("fork")) as pool:
        counts = list(pool.map(kill_on, backends, [kills] * len(backends)))
    rows = {
        "Acknowledged exchanges": "said",
        "Acknowledged edits": "edited",
        "Replies made with a note": "noted",
        "Batches of jobs killed midway": "jobs killed",
        "Jobs set aside, then retried": "set aside",
    }
    print_table(
        f"{kills:,} kills on each back end: nothing acknowledged was lost or doubled",
        ["", *backends],
        ([label, *(each[key] for each in counts)] for label, key in rows.items()),
    )


def main() -> None:
    parts = {"kills": kill_all, "others": disturb_all}
    parser = harness.parser(__doc__, kills=1)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    for part in options.only:
        parts[part](options.kills)


if __name__ == "__main__":
    main()
