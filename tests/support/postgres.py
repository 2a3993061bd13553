"""A real PostgreSQL server, and PgBouncer, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg


def find_program(name):
    """Return a program's path, looking also where Debian keeps PostgreSQL's; or None."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [*map(str, debian), os.environ.get("PATH", ""), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def _unprivileged(within=None):
    """Yield a directory and the options to run a server in it; both servers refuse root."""
    with tempfile.TemporaryDirectory(prefix="turnkeep-pg-", dir=within) as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        yield Path(folder), options


class Postgres:
    def __init__(self, folder, options, durable):
        self.port = free_port()
        self.url = f"postgresql://turnkeep@127.0.0.1:{self.port}/postgres"
        self._data, self._options = folder / "data", options
        self._run("initdb", "-U", "turnkeep", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        settings = {
            "port": self.port,
            "listen_addresses": "'127.0.0.1'",
            "unix_socket_directories": "''",
            "max_connections": 200,
            "fsync": "on" if durable else "off",
        }
        with (self._data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = {value}\n" for name, value in settings.items())

    def _run(self, program, *args):
        subprocess.run(
            [find_program(program), "-D", self._data, *args], check=True, **self._options
        )

    def start(self):
        self._run("pg_ctl", "-w", "-l", self._data / "log", "start")

    def crash(self):
        """Stop without a checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")


@contextmanager
def running_postgres(*, durable=False, within=None):
    """Start a server of our own. Without `durable` it survives its own crash, but no power cut."""
    with _unprivileged(within) as (folder, options):
        server = Postgres(folder, options, durable)
        server.start()
        try:
            yield server
        finally:
            server.crash()


class Schemas:
    """Gives each test a schema. Making the tables costs more than a test, so some are reused."""

    def __init__(self, connection):
        self._connection = connection
        self._emptied = []

    @contextmanager
    def lend(self, name, *, reuse):
        """With `reuse`, the schema may have its tables already, which must not be altered."""
        run = self._connection.execute
        if reuse and self._emptied:
            run(f"ALTER SCHEMA {self._emptied.pop()} RENAME TO {name}")
        yield
        query = "SELECT tablename FROM pg_tables WHERE schemaname = %s"
        tables = {table for (table,) in run(query, [name])}
        if reuse and tables:
            # As a replica, the session checks no foreign keys, so any order will do.
            statements = [
                "SET LOCAL session_replication_role = replica",
                *(f"DELETE FROM {name}.{table}" for table in tables - {"turnkeep_format"}),
                f"UPDATE {name}.turnkeep_format SET secret = NULL",
                f"ALTER SCHEMA {name} RENAME TO {name}_emptied",
            ]
            run(";".join(statements))
            self._emptied.append(f"{name}_emptied")
        else:
            run(f"DROP SCHEMA IF EXISTS {name} CASCADE")

    def close(self):
        for name in self._emptied:
            self._connection.execute(f"DROP SCHEMA {name} CASCADE")


@contextmanager
def running_pgbouncer(url):
    """Yield the URL of a pooler in transaction mode, with two server connections, before `url`."""
    target = psycopg.conninfo.conninfo_to_dict(url)
    port, user = free_port(), target["user"]
    with _unprivileged() as (folder, options):
        (folder / "users").write_text(f'"{user}" ""\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\npooled = {' '.join(f'{k}={v}' for k, v in target.items())}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 2\nserver_round_robin = 1\n"
        )
        pooled = f"postgresql://{user}@127.0.0.1:{port}/pooled"
        with subprocess.Popen(
            [find_program("pgbouncer"), "-q", "pgbouncer.ini"], **options
        ) as bouncer:
            try:
                _wait_for(pooled)
                yield pooled
            finally:
                bouncer.kill()


def _wait_for(url):
    deadline = time.monotonic() + 20
    while True:
        try:
            return psycopg.connect(url).close()
        except psycopg.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
