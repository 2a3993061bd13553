import json
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.memory.types import MemoryRecord

from tests.adapters.crewai import flows
from tests.conftest import Place
from turnkeep_crewai import TurnkeepFlowPersistence, TurnkeepStorage

ROOT = Path(__file__).parents[3]


def test_a_new_process_carries_on(tmp_path, postgres_url, server):
    # One process serves all three back ends, because importing CrewAI takes seconds.
    name = f"test_{uuid.uuid4().hex}"
    places = [
        Place("sqlite", str(tmp_path / "turnkeep.db")),
        Place("postgres", postgres_url, schema=name),
        Place("http", server.url, api_key=server.new_key(tenant=name)),
    ]
    for place in places:
        with closing(place):
            ann = place.connect().user("ann")
            paused = flows.quiet(flows.booking_class(ann)).kickoff({"id": "booking"})
            assert isinstance(paused, HumanFeedbackPending)
            TurnkeepFlowPersistence(ann).save_state("loose", "step", flows.LOOSE)
            flows.quiet(flows.chat_class(ann)).handle_turn(flows.ODD_TEXT, session_id="chat")
            TurnkeepStorage(ann).save([MemoryRecord(content=flows.ODD_TEXT, embedding=[1, 0])])

    done = subprocess.run(
        [sys.executable, "-c", "from tests.adapters.crewai.flows import main; main()"],
        input=json.dumps([[place.url, place.options] for place in places]),
        cwd=ROOT,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    expected = {
        "typed": [],
        "loose": True,
        "resumed": "Yes at 120",
        "chat": "Reply to 3.",
        "records": [flows.ODD_TEXT],
    }
    assert done.stdout.splitlines()[-1] == json.dumps([expected] * 3)
    for place in places:
        with closing(place):
            ann = place.connect().user("ann")
            assert TurnkeepFlowPersistence(ann).load_pending_feedback("booking") is None
            assert TurnkeepFlowPersistence(ann).load_state("booking")["verdict"] == "Yes at 120"
            said = [turn.content for turn in ann.history.list("chat")]
            assert said == [flows.ODD_TEXT, "Reply to 1.", "And again.", "Reply to 3."]


@pytest.mark.backends("sqlite")
def test_the_example_runs_as_a_file_from_any_directory(place, tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / "travel_crewai.py"],
        env=place.env | {"CREWAI_STORAGE_DIR": str(tmp_path / "crewai")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    for answer in "I found TK", "It was TK", "Your usual window seat.":
        assert answer in done.stdout
