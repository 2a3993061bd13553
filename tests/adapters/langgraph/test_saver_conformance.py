from langgraph.checkpoint.conformance import checkpointer_test, validate

from turnkeep_langgraph import TurnkeepSaver


async def test_passes_all_of_langgraphs_conformance_suite(keep):
    @checkpointer_test(name="TurnkeepSaver")
    async def saver():
        yield TurnkeepSaver(keep)

    results = (await validate(saver)).results.values()

    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81
