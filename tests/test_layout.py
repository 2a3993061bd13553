"""What import-linter cannot see: which of the core's imports happen at import time."""

import subprocess
import sys


def test_importing_the_core_loads_none_of_the_packages_built_on_it():
    script = """
import pkgutil, sys, turnkeep
for module in pkgutil.walk_packages(turnkeep.__path__, "turnkeep."):
    if module.name not in ("turnkeep.__main__", "turnkeep.cli", "turnkeep.server"):
        __import__(module.name)
print([name for name in sys.modules if name.startswith("turnkeep_")])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
