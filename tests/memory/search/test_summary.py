from turnkeep_memory.search.summary import MAX_CHARACTERS, summarise


def test_a_summary_keeps_the_topics_in_order_and_drops_the_chatter():
    chatter = [("user", "Thanks!"), ("assistant", "You are welcome.")] * 20
    summary = summarise(
        [
            ("system", "You are a careful travel agent who books flights and hotels."),
            ("user", "Hi. I need a flight to Lisbon to see Dr. Costa in March."),
            *chatter,
            ("tool", '{"flights": ["Lisbon TP123", "Lisbon TP456"]}'),
            ("assistant", "Your Lisbon flight is booked for 3 March.\n```\nraw ticket data\n```"),
        ]
    )
    lines = summary.splitlines()
    first = lines.index("user: I need a flight to Lisbon to see Dr. Costa in March.")
    assert lines.index("assistant: Your Lisbon flight is booked for 3 March.") > first
    assert len(lines) == len(set(lines))
    assert not any(word in summary for word in ("careful", "TP123", "raw ticket"))


def test_a_summary_is_short_whatever_was_said():
    turns = [("user", f"topic{n} " * 500) for n in range(200)] + [("user", "字" * 10**6)]
    assert 0 < len(summarise(turns)) <= MAX_CHARACTERS


def test_little_said_is_little_summarised():
    assert summarise([]) == summarise([("assistant", " ")]) == ""
    assert summarise([("user", "Is it?")]) == "user: Is it?"
    assert summarise([("tool", "42 rows")]) == "tool: 42 rows"
