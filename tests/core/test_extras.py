import subprocess
import sys
from importlib import metadata

import pytest

import turnkeep

EXTRAS = pytest.mark.parametrize(
    ("module", "extra", "needs", "distribution"),
    [
        ("turnkeep_langgraph", "langgraph", "langgraph", "langgraph-checkpoint"),
        ("turnkeep_llamaindex", "llamaindex", "llama_index", "llama-index-core"),
        ("turnkeep_crewai", "crewai", "crewai", "crewai"),
        ("turnkeep_pydantic_ai", "pydantic-ai", "pydantic_ai", "pydantic-ai-slim"),
        ("turnkeep_backends.sql.postgres", "postgres", "psycopg", "psycopg"),
        ("turnkeep.server", "server", "fastapi", "fastapi"),
        ("turnkeep_backends.sql.cipher", "encryption", "cryptography", "cryptography"),
    ],
)


def import_error(module, setup):
    script = f"import sys; {setup}; import {module}"
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    last = stderr.splitlines()[-1]
    assert last.startswith("ImportError")
    return last


def install(folder, distribution, version):
    info = folder / f"{distribution.replace('-', '_')}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")


@EXTRAS
def test_a_missing_extra_is_named(module, extra, needs, distribution):
    assert f"turnkeep[{extra}]" in import_error(module, f"sys.modules[{needs!r}] = None")


@EXTRAS
def test_a_version_that_is_too_old_is_named(module, extra, needs, distribution, tmp_path):
    install(tmp_path, distribution, "0.0.3")
    message = import_error(module, f"sys.path.insert(0, {str(tmp_path)!r})")
    assert f"needs {distribution}>=" in message
    assert "but 0.0.3 is installed" in message
    assert f"turnkeep[{extra}]" in message


def test_a_newer_prerelease_and_another_extras_old_package_pass(tmp_path, monkeypatch):
    install(tmp_path, "cryptography", "999.0.dev1")
    install(tmp_path, "crewai", "0.0.3")
    monkeypatch.syspath_prepend(tmp_path)
    with turnkeep.requires_extra("encryption"):
        assert metadata.version("cryptography") == "999.0.dev1"
