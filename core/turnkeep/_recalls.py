"""What was recalled for recent user turns, so that an agent's later steps do not ask again."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable

from turnkeep._process import ProcessAware

_CAPACITY = 1024
# Bounds how long a fact that another process forgot can still reach a prompt.
_LIFETIME = 600.0


class Recalls(ProcessAware):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._texts: OrderedDict[Hashable, tuple[float, str]] = OrderedDict()
        self.watch_process()

    def get(self, key: Hashable, recall: Callable[[], str]) -> str:
        # If `clear` runs during the recall, the result lands in the dict that it discarded.
        texts = self._texts
        expiry, text = texts.get(key, (0.0, ""))
        if expiry <= time.monotonic():
            text = recall()
            with self._lock:
                texts[key] = time.monotonic() + _LIFETIME, text
                if len(texts) > _CAPACITY:
                    texts.popitem(last=False)
        return text

    def clear(self) -> None:
        self._texts = OrderedDict()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
