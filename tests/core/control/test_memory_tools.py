"""The tools with which a model corrects and forgets."""

import pytest

from tests.support.control import facts
from turnkeep.context.memory_tools import memory_tools

DOG = "I have a dog."


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("i have a dog", []),
        ("- I have a dog. (said 2026-01-02; newer)", []),
        ("I have a dog allergy.", [DOG]),
        ("My sister thinks I have a dog.", [DOG]),
    ],
)
def test_a_longer_sentence_is_another_fact(ann, given, left):
    ann.memory.add(DOG)
    *_, forget_memory = memory_tools(lambda: ann.session("chat"))
    assert forget_memory(given).startswith("Error" if left else "Forgotten")
    assert facts(ann) == left
