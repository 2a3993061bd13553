"""On the vendor's service a brief is facts alone."""


def test_a_brief_and_its_lines_cost_one_retrieval_each(service):
    ann, turn = service.user(), {"role": "user", "content": "I prefer window seats. Book seat 4A."}
    ann.history.append("old", [turn])
    service.direct().wait()

    with service.bill() as cost:
        brief = ann.brief("Which seat?")
        lines = ann.memory._lines(line.ref for line in brief.lines)

    assert brief.text == "What the user has said:\n- I prefer window seats."
    assert [line.text for line in lines.values()] == ["I prefer window seats."]
    assert cost.retrievals == 2
    assert ann.brief("Which seat?", session_id="old").text == ""
    ann.memory.forget(brief.facts[0].id)
    assert ann.memory._lines(lines) == {}
