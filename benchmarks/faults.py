"""The fault tests at length, on every back end: `python -m benchmarks.faults`.

It stops with an assertion if an acknowledged exchange is missing or doubled, or if a thread does
not resume. The agents use no embedder, so that a process starts in a fraction of a second.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.harness import print_table
from tests.support import faults
from tests.support.postgres import running_postgres
from tests.support.proxy import running_proxy
from tests.support.server import running_server


def on_any(url: str, options: dict[str, Any], kills: int) -> Iterator[tuple[str, faults.Report]]:
    yield f"{kills} kills", faults.kill_at_random(url, options, kills=kills)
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


def main() -> None:
    parser = harness.parser(__doc__, kills=1)
    parser.add_argument("--kills", type=int, default=200)
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            [
                backend,
                label,
                len(report.acknowledged),
                ", ".join(f"{n} {error}" for error, n in report.errors.items()) or "none",
            ]
            for backend, label, report in runs(Path(folder), parser.parse_args().kills)
        ]
    print_table(
        "Every acknowledged exchange was there once, and every thread resumed",
        ["Back end", "Fault", "Acknowledged exchanges", "Errors raised to the caller"],
        rows,
    )


if __name__ == "__main__":
    main()
