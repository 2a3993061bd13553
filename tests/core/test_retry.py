import time
from unittest.mock import Mock

import pytest

from turnkeep._retry import TransientError, retry


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(time, "sleep", (taken := []).append)
    return taken


def test_pauses_grow_to_their_limit_and_the_last_error_is_raised(pauses):
    call = Mock(side_effect=[TransientError(str(n)) for n in range(9)])
    with pytest.raises(TransientError, match="5"):
        retry(call, attempts=6, first_pause=1, max_pause=4)
    assert all(0 < pause <= limit for pause, limit in zip(pauses, [1, 2, 4, 4, 4], strict=True))


def test_a_requested_delay_is_kept_unless_it_passes_the_deadline(pauses):
    failures = [TransientError("busy", retry_after=7), "done"]
    assert retry(Mock(side_effect=failures), seconds=10) == "done"
    with pytest.raises(TransientError):
        retry(Mock(side_effect=failures), seconds=5)
    assert len(pauses) == 1
    assert pauses[0] >= 7


def test_only_accepted_errors_are_retried(pauses):
    with pytest.raises(KeyError):
        retry(Mock(side_effect=[KeyError, "done"]))
    assert retry(Mock(side_effect=[KeyError, "done"]), when=lambda error: True) == "done"
