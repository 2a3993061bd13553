import gc
import multiprocessing
import sys

import pytest

from turnkeep_langgraph._collector import gc_paused


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_as_it_was_after_an_error(enabled, request):
    request.addfinalizer(gc.enable)
    if not enabled:
        gc.disable()
    with pytest.raises(KeyError), gc_paused(1000):
        raise KeyError
    assert gc.isenabled() == enabled


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_pause_collects_garbage():
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not gc.isenabled()))
    with gc_paused(1000):
        child.start()
        assert not gc.isenabled()
    child.join()
    assert child.exitcode == 0
