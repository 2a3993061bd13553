"""Runs the `turnkeep` command in this process."""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from turnkeep_tools.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def run(place, *args, stdin=""):
    """Run the command on a `Place`, or with None on whatever the arguments name."""
    out, err, given = (
        io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", write_through=True)
        for text in ("", "", stdin)
    )
    with (
        patch.dict(os.environ, place.env if place else {}),
        patch.multiple(sys, argv=["turnkeep", *map(str, args)], stdin=given),
        patch.object(sys, "excepthook", sys.excepthook),  # Typer replaces it.
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return Result(code, *(s.buffer.getvalue().decode("utf-8", "surrogatepass") for s in (out, err)))
