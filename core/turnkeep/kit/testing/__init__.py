"""The tests that every adapter passes. Importing this needs pytest."""

import pytest

pytest.register_assert_rewrite("turnkeep.kit.testing.contract")

from turnkeep.kit.testing.contract import AdapterContract, ScriptedModel  # noqa: E402

__all__ = ["AdapterContract", "ScriptedModel"]
