"""A second environment, for what needs `openai` 3, which CrewAI does not allow beside it.

A test marked `openai3` runs only there, started by `tests/test_openai3.py`. Its module must import
without the other frameworks. To give that environment's Python other arguments:

    python -m tests.support.openai3 -m pytest tests/test_providers.py -m openai3
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
ACTIVE = Path(sys.prefix).name == "openai3"

_HOME = Path(sys.prefix, "openai3")
_PYTHON = _HOME / "bin" / "python"


def python():
    """Bring the environment up to date with the dependency group, and return its interpreter."""
    uv = [os.environ.get("UV", "uv"), "--quiet", "--directory", ROOT]
    if not _PYTHON.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, _HOME], check=True)
    wanted = ["--editable", ".[postgres,server]", "--group", "openai3"]
    subprocess.run([*uv, "pip", "install", "--python", _PYTHON, *wanted], check=True)
    return _PYTHON


if __name__ == "__main__":
    sys.exit(subprocess.call([python(), *sys.argv[1:]]))
