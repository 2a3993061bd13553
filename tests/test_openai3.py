import subprocess
from pathlib import Path

import pytest

from tests.support import openai3


@pytest.mark.timeout(900)
def test_what_is_marked_openai3_passes_in_its_own_environment():
    files = [
        path
        for path in sorted((openai3.ROOT / "tests").rglob("test_*.py"))
        if "mark.openai3" in path.read_text(encoding="utf-8") and path != Path(__file__)
    ]
    command = [openai3.python(), "-m", "pytest", "-q", "-m", "openai3", *files]
    assert subprocess.call(command, cwd=openai3.ROOT) == 0
