"""Each of these fails when CrewAI moves something that `_compat` relies on."""

import pytest
from crewai.flow import Flow, listen, start
from crewai.flow.conversational import ConversationConfig, ConversationState
from crewai.hooks import InterceptionPoint, dispatch

from tests.adapters.crewai.flows import quiet, scripted
from turnkeep_crewai import _compat


class Probe(Flow):
    @start()
    def first(self):
        return _compat.current_run()

    @listen(first)
    async def second(self, run):
        return _compat.in_flow(), run, _compat.current_run()


def test_a_flows_methods_know_that_they_are_in_one():
    assert (_compat.in_flow(), quiet(Probe).kickoff()[0], _compat.in_flow()) == (False, True, False)


def test_a_run_has_one_id_of_its_own():
    (_, first, same), (_, other, _) = (quiet(Probe).kickoff() for _ in range(2))
    assert None is not first == same != other
    assert _compat.current_run() is None


@pytest.mark.parametrize("given", ["Be brief.", None])
def test_the_system_prompt_is_the_one_that_is_sent(given):
    llm = scripted()

    @ConversationConfig(llm=llm, system_prompt=given)
    class Chat(Flow[ConversationState]):
        pass

    (flow := quiet(Chat)).handle_turn("Hello.", session_id="chat")
    assert llm.prompts[-1][0] == {"role": "system", "content": _compat.system_prompt_of(flow)}


def test_added_hooks_follow_the_outer_ones_and_end_with_their_block():
    seen, point = [], InterceptionPoint.INPUT
    with _compat.added_hooks({point: lambda context: seen.append("outer")}):
        with _compat.added_hooks({point: lambda context: seen.append("inner")}):
            dispatch(point, None)
        dispatch(point, None)
    dispatch(point, None)
    assert seen == ["outer", "inner", "outer"]
