"""What the adapter relies on that the SDK does not promise."""

import pytest
from agents import Agent, RunContextWrapper, RunHooks, custom_span, function_span

from tests.support.openai_agents import on_both_versions, run, scripted
from turnkeep_openai_agents import _compat


@on_both_versions
def test_spans_that_are_not_recorded_know_those_around_them(sdk):
    with function_span("tool") as outer, custom_span("inner") as inner:
        assert list(_compat.open_spans()) == [inner, outer]
    assert list(_compat.open_spans()) == []


@on_both_versions
@pytest.mark.parametrize("stream", [False, True])
async def test_a_runs_span_tells_when_it_ends_and_with_what_error(stream, sdk):
    class Hooks(RunHooks):
        async def on_agent_start(self, context, agent):
            *_, outermost = _compat.open_spans()
            _compat.on_finish(outermost, ends.append)

    ends, error = [], ConnectionError()
    await run(scripted(), "Hello.", None, stream=stream, hooks=Hooks())
    with pytest.raises(ConnectionError):
        await run(scripted(error), "Hello.", None, stream=stream, hooks=Hooks())
    assert ends == [None, error]


@on_both_versions
async def test_an_agents_handoffs_and_output_schema_can_be_read(sdk):
    agent = Agent("triage", handoffs=[Agent("booker")], output_type=list[int])
    [handoff] = await _compat.get_handoffs(agent, RunContextWrapper(None))
    assert handoff.tool_name == "transfer_to_booker"
    assert "integer" in str(_compat.get_output_schema(agent).json_schema())


@pytest.mark.openai3
def test_a_compaction_snapshot_has_the_sdks_fields():
    from agents.memory.session import _CompactionSnapshot

    assert _compat.CompactionSnapshot._fields == tuple(_CompactionSnapshot.__dataclass_fields__)
