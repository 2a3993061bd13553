"""Turns words into concepts, and knows which concepts are of one kind."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files

from turnkeep_memory.search.words import terms

_TOKEN = re.compile(
    r"[\w.+-]{1,64}@[\w.-]+\w"  # an email address
    r"|(?:https?://|www\.)\S*[\w/]"
    r"|\d+(?:[.:/-]\d+)*(?:[^\W\d]\w*)?"
    r"|\w+(?:&\w+|\+\+|#)?[+]?"
)
# A stemmer would take an officer for an office, and a university for a universe.
_DERIVED = re.compile(
    r"[a-z]{3}(?:er|or|ity|al|ist|ic|ism|ant|ent|ion)s?$|ful$|^(?:hour|week|month|year)ly$"
)


class Lexicon:
    def __init__(self) -> None:
        data = tomllib.loads(files(__package__).joinpath("lexicon.toml").read_text("utf-8"))
        self._irregular = dict(pair.split() for pair in _entries(data["irregular"]))
        self._phrases: dict[tuple[str, ...], str] = {}
        self._parents: dict[str, set[str]] = defaultdict(set)
        self._light = frozenset(data["light"].split())
        self._light_stems = frozenset(self._stem(word) for word in self._light)
        for entry in _entries(data["synonyms"]):
            self._learn(entry)
        members = [
            (kind, self._learn(entry))
            for section in ("exclusive", "usually_one", "kinds")
            for kind, entries in data[section].items()
            for entry in _entries(entries)
        ]
        for kind, member in members:
            self._parents[member].add(self._learn(kind))
        self.exclusive = frozenset(map(self._learn, data["exclusive"]))
        self.usually_one = frozenset(map(self._learn, data["usually_one"]))
        self.lists = {name: self._learn_all(words) for name, words in data["lists"].items()}
        self.rules_out, self._obvious = (
            {self._learn(name): self._learn_all(words) for name, words in data[section].items()}
            for section in ("rules_out", "obvious")
        )
        self._topics: dict[str, set[str]] = defaultdict(set)
        for topic, entries in data["topics"].items():
            for entry in _entries(entries):
                self._topics[self._learn(entry)].add(topic)
        self._longest = {key[0]: len(key) for key in sorted(self._phrases, key=len)}
        self._above = {concept: self._ancestors(concept) for concept in self._parents}

    def _stem(self, word: str) -> str:
        word = self._irregular.get(word, word)
        if not (word.isalpha() and word.isascii()):  # Accents tell words apart.
            return word
        return word.removesuffix("s") if _DERIVED.search(word) else " ".join(terms(word))

    def _learn(self, entry: str) -> str:
        names = entry.replace("_", " ").split("/")
        keys = [tuple(map(self._stem, _TOKEN.findall(name))) for name in names]
        concept = self._phrases.get(keys[0], names[0])
        for key in keys:
            self._phrases.setdefault(key, concept)
        return concept

    def _learn_all(self, entries: str) -> frozenset[str]:
        return frozenset(map(self._learn, _entries(entries)))

    def concepts(self, text: str) -> Iterator[str]:
        """Yield what lower-case `text` names, in order, without its light words."""
        words = _TOKEN.findall(text)
        stems = [self._stem(word) for word in words]
        at = 0
        while at < len(words):
            for size in range(min(self._longest.get(stems[at], 1), len(words) - at), 0, -1):
                concept = self._phrases.get(tuple(stems[at : at + size]))
                if concept and (size > 1 or words[at] not in self._light):
                    yield concept
                    break
            else:
                if stems[at] not in self._light_stems and words[at] != "s":
                    yield stems[at]
            at += size

    def above(self, concepts: Iterable[str]) -> set[str]:
        """Return every kind that one of `concepts` belongs to, however indirectly."""
        return {kind for concept in concepts for kind in self._above.get(concept, ())}

    def _ancestors(self, concept: str) -> set[str]:
        found: set[str] = set()
        waiting = [concept]
        while waiting:
            fresh = self._parents.get(waiting.pop(), set()) - found
            found |= fresh
            waiting += fresh
        return found - {concept}

    def obvious(self, concepts: Iterable[str]) -> set[str]:
        """Return what goes without saying beside `concepts`: "seat" beside "aisle"."""
        kinds = self.above(concepts)
        return kinds.union(*(self._obvious.get(kind, ()) for kind in kinds))

    def topics(self, concepts: Iterable[str]) -> set[str]:
        """Return the areas of life that `concepts` belong to."""
        return {topic for concept in concepts for topic in self._topics.get(concept, ())}

    def is_a(self, concept: str, kind: str) -> bool:
        return concept == kind or kind in self._above.get(concept, ())


@cache
def lexicon() -> Lexicon:
    return Lexicon()


def _entries(text: str) -> list[str]:
    return [" ".join(entry.split()) for entry in text.split(",")]
