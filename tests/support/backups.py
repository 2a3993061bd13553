"""Backups of a test's database."""

import sqlite3
import subprocess
from contextlib import closing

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

    def _run(self, program, *args):
        subprocess.run([find_program(program), "--dbname", self._place.url, *args], check=True)

    def _copy(self, source, target):
        with closing(sqlite3.connect(source)) as a, closing(sqlite3.connect(target)) as b:
            a.backup(b)
