"""The published schema, and requests generated from it."""

import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.backends("sqlite")

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)


def test_the_schema_names_and_types_every_operation(served, http):
    schema = http.get(f"{served.url}/openapi.json").json()
    operations = [each for methods in schema["paths"].values() for each in methods.values()]

    assert len({operation["operationId"] for operation in operations}) == len(operations) > 30
    for operation in operations:
        assert re.fullmatch("[a-z_]{5,25}", operation["operationId"])
        assert operation["description"]
        for response in operation["responses"].values():
            assert response["content"]["application/json"]["schema"], operation["operationId"]
    assert schema["components"]["securitySchemes"]["ApiKey"]["name"] == "X-API-Key"


def test_generated_requests_get_documented_answers_and_never_a_server_error(served, tmp_path):
    # A key for every tenant, so that generated tenants get past the gate.
    key = served.new_key()
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{served.url}/openapi.json"),
        *("--header", f"X-API-Key: {key}", "--checks", CHECKS, "--phases", "fuzzing"),
        *("--seed", "1", "--max-examples", "20", "--generation-database", "none", "--no-color"),
    ]

    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert run.returncode == 0, run.stdout + run.stderr
    assert served.usage(key).adds > 20
    assert served.usage(key).retrievals > 100
