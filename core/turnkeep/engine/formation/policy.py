"""What may never become a memory."""

import re
from collections.abc import Iterable

from turnkeep._models import Embedder


class Policy:
    def __init__(
        self, *, keywords: Iterable[str] = (), topics: Iterable[str] = (), secrets: bool = True
    ) -> None:
        self._words = [word.casefold() for word in (*keywords, *topics)]
        if secrets:
            self._words += ["password", "api key", "card number"]

    def excludes(self, text: str, embedder: Embedder | None = None) -> bool:
        return any(word in text.casefold() for word in self._words)

    def redact(self, text: str, embedder: Embedder | None = None) -> str:
        sentences = re.split(r"(?<=[.!?])\s+", text)
        return " ".join(s for s in sentences if not self.excludes(s, embedder))
