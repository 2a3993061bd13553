import enum
import uuid

import pytest

import turnkeep
from turnkeep.kit import check_user, recall_function, resolve_user, resolve_user_id

pytestmark = pytest.mark.backends("sqlite")


def test_a_user_or_a_function_of_the_runs_context(keep, ann):
    assert resolve_user(ann, "ignored") == resolve_user(keep.user, "ann") == ann
    with pytest.raises(turnkeep.ValidationError, match=r"must be a User.*not Keep"):
        check_user(keep)
    with pytest.raises(turnkeep.ValidationError, match="returned str"):
        resolve_user(lambda: "ann")


def test_an_id_stands_for_a_user_of_the_keep(keep, ann):
    team = enum.Enum("Team", {"SALES": "sales"}, type=str).SALES
    options = [ann, "ann", 7, uuid.UUID(int=0), team, None, lambda config: config["id"]]
    ids = ["ann", "ann", "7", str(uuid.UUID(int=0)), "sales", None, "bob"]
    assert [resolve_user_id(keep, option, {"id": "bob"}) for option in options] == ids
    with pytest.raises(turnkeep.ValidationError, match="another Keep or tenant"):
        resolve_user_id(keep, keep.user("ann", tenant="other"))
    with pytest.raises(turnkeep.ValidationError, match="not bool"):
        resolve_user_id(keep, True)


def test_recall_answers_for_whoever_is_current(keep, ann):
    ann.memory.add("I prefer window seats.")
    recall = recall_function(iter([ann, keep.user("bob"), None]).__next__)
    assert "window" in recall("Which seat?")
    assert recall("Which seat?") == "Nothing is known about that."
    assert "names no user" in recall("Which seat?")
    with pytest.raises(turnkeep.ValidationError, match="tokens"):
        recall_function(lambda: ann, tokens=0)
