"""Backups of a test's database."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from tests.support.postgres import find_program


class Backup:
    """Made and restored with the database's own tools, as the docs say."""

    def __init__(self, place, folder):
        self._place, self._file = place, folder / "backup"
        if place.kind == "sqlite":
            self._copy(place.url, self._file)
        else:
            self._run(
                "pg_dump",
                "--format",
                "custom",
                "--schema",
                place.options["schema"],
                "--file",
                self._file,
            )

    def restore(self):
        if self._place.kind == "sqlite":
            self._copy(self._file, self._place.url)
        else:
            self._run("pg_restore", "--clean", "--if-exists", "--single-transaction", self._file)

    def go_back(self):
        """Restore over a database that has been upgraded since."""
        if self._place.kind == "sqlite":
            for file in Path(self._place.url).parent.glob(f"{Path(self._place.url).name}*"):
                file.unlink()
            shutil.copy(self._file, self._place.url)
        else:
            name = self._place.options["schema"]
            self._run("psql", "--command", f"ALTER SCHEMA {name} RENAME TO {name}_upgraded")
            self._run("pg_restore", "--single-transaction", self._file)
            self._run("psql", "--command", f"DROP SCHEMA {name}_upgraded CASCADE")

    def _run(self, program, *args):
        subprocess.run([find_program(program), "--dbname", self._place.url, *args], check=True)

    def _copy(self, source, target):
        with closing(sqlite3.connect(source)) as a, closing(sqlite3.connect(target)) as b:
            a.backup(b)
