"""Runs every benchmark that needs no downloaded data, one after another.

python -m benchmarks [--quick]
"""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks import harness


def main() -> None:
    flags = ["--quick"] if harness.parser(__doc__).parse_args().quick else []
    rows = []
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        # Those that take their options from the harness run with no arguments.
        if "harness.parser(" in path.read_text("utf-8"):
            start = time.monotonic()
            code = subprocess.call([sys.executable, "-m", f"benchmarks.{path.stem}", *flags])
            rows.append([path.stem, time.monotonic() - start, "failed" if code else "passed"])
    harness.print_table("Benchmarks", ["Name", "Seconds", "Result"], rows)
    sys.exit(any(result == "failed" for _, _, result in rows))


if __name__ == "__main__":
    main()
