"""What may never become a memory."""

import itertools
import logging
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

import Stemmer

from turnkeep._check import checks_flags
from turnkeep._errors import ValidationError
from turnkeep._models import Embedder
from turnkeep_memory.extraction.pastes import introduces_paste
from turnkeep_memory.extraction.secrets import find_secrets
from turnkeep_memory.extraction.sentences import sentence_spans
from turnkeep_memory.extraction.topics import Topics

logger = logging.getLogger("turnkeep")

_WORD = re.compile(r"[^\W_]+")
# Keywords with symbols ("C++"), or in scripts that do not space their words, match anywhere.
_LITERAL = re.compile(r"[^\w\s'’-]|[\u0e00-\u0eff\u2e80-\ud7ff]")
_ALTERNATIVES = re.compile(r",|\b(?:and|or)\b")
# An aside is lost in a whole sentence's vector, and a model reads only the start of a long one.
_NEW_CLAUSE = re.compile(r"(?:[,;]| and| but| because| so) (?=(?:i|my|we|our)\b)", re.IGNORECASE)
_CHUNK = 400
_BATCH = 256


class Policy:
    """What to keep out of memory. History still holds each turn as it was written.

    `keywords` are words or phrases, matched whole, in any case and inflection. `topics` are matched
    like keywords and also by meaning, which needs an embedder. `threshold` is the cosine from which
    a text is on a topic; by default it is calibrated to the embedder. `secrets` excludes card
    numbers, passwords, PINs and API keys.
    """

    @checks_flags
    def __init__(
        self,
        *,
        keywords: Iterable[str] = (),
        topics: Iterable[str] = (),
        secrets: bool = True,
        threshold: float | None = None,
    ) -> None:
        if threshold is not None and not (
            isinstance(threshold, int | float) and 0 < threshold <= 1
        ):
            raise ValidationError("threshold must be a cosine above 0 and at most 1")
        self._keywords = _phrases(keywords, "keywords")
        self._topics = _phrases(topics, "topics")
        self._secrets = secrets
        self._threshold = threshold
        named = (part for topic in self._topics for part in _ALTERNATIVES.split(topic))
        phrases = [_fold(phrase).strip() for phrase in (*self._keywords, *named)]
        self._literals = [phrase for phrase in phrases if _LITERAL.search(phrase)]
        stemmed = (_stems(phrase) for phrase in phrases if phrase not in self._literals)
        self._stemmed = [stems for stems in stemmed if stems.strip()]
        self._meanings: dict[str, Topics] = {}
        self._warned = False

    def __repr__(self) -> str:
        # The keywords may themselves be confidential.
        counts = f"{len(self._keywords)} keywords, {len(self._topics)} topics"
        return f"Policy({counts}, secrets={self._secrets})"

    def excludes(self, text: str, embedder: Embedder | None = None) -> bool:
        """Whether any of `text` must be kept out of memory.

        What the embedder raises is passed on: a text that could not be checked is not let through.
        """
        return any(self._excluded(text, list(sentence_spans(text)), embedder))

    def redact(self, text: str, embedder: Embedder | None = None) -> str:
        """Return `text` without its excluded sentences, or any pasted text that they introduce."""
        spans = list(sentence_spans(text))
        kept = []
        for span, out in zip(spans, self._excluded(text, spans, embedder), strict=True):
            if out and introduces_paste(text[span]):
                # Without its introduction, pasted text would pass for the user's own words.
                break
            kept.append("\n" * text[span].count("\n") if out else text[span])
        return "".join(kept)

    def _excluded(self, text: str, spans: Sequence[slice], embedder: Embedder | None) -> list[bool]:
        """Return whether each of the sentences at `spans`, which are in order, is excluded."""
        sentences = [text[span] for span in spans]
        excluded = [self._has_keyword(sentence) for sentence in sentences]
        if self._secrets:
            # Over the whole text, because a secret may be on the line after its name.
            starts, stops = [span.start for span in spans], [span.stop for span in spans]
            for start, end in find_secrets(text):
                for index in range(bisect_right(stops, start), bisect_left(starts, end)):
                    excluded[index] = True
        if self._topics:
            rest = (each for each, out in zip(sentences, excluded, strict=True) if not out)
            on_topic = self._on_topic(rest, embedder)
            return [out or each in on_topic for each, out in zip(sentences, excluded, strict=True)]
        return excluded

    def _has_keyword(self, sentence: str) -> bool:
        if not self._literals and not self._stemmed:
            return False
        folded = _fold(sentence)
        stems = _stems(folded)
        return any(each in folded for each in self._literals) or any(
            each in stems for each in self._stemmed
        )

    def _on_topic(self, sentences: Iterable[str], embedder: Embedder | None) -> set[str]:
        if embedder is None:
            if not self._warned:
                self._warned = True
                logger.warning("With no embedder, the policy's topics match by their words alone.")
            return set()
        if embedder.name not in self._meanings:
            self._meanings[embedder.name] = Topics(self._topics, embedder, self._threshold)
        pairs = ((each, part) for each in set(sentences) for part in _parts(each))
        found = set()
        while batch := list(itertools.islice(pairs, _BATCH)):
            covered = self._meanings[embedder.name].cover([part for _, part in batch], embedder)
            found |= {each for (each, _), hit in zip(batch, covered, strict=True) if hit}
        return found


def allowed(
    policy: Policy, text: str, spans: Sequence[slice], embedder: Embedder | None
) -> list[slice]:
    """Return those of the sentences at `spans` that `policy` lets into memory."""
    excluded = policy._excluded(text, spans, embedder)
    return [span for span, out in zip(spans, excluded, strict=True) if not out]


def is_requested_secret(policy: Policy, request: str, answer: str) -> bool:
    """Whether `answer` is a secret after `request`, as "4321" is after "Tell me your PIN."."""
    lead = request.rstrip(".:?!。？")
    return policy._secrets and any(end > len(lead) for _, end in find_secrets(f"{lead}: {answer}"))


def asks_for_secret(policy: Policy, request: str) -> bool:
    """Whether any answer to `request` could be a secret by `is_requested_secret` alone."""
    # By itself this is no secret, and after the name of any kind it is one.
    return is_requested_secret(policy, request, "0" * 16)


def _phrases(given: Iterable[str], name: str) -> tuple[str, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        phrases = tuple(given)
        if all(isinstance(phrase, str) and phrase.strip() for phrase in phrases):
            return phrases
    raise ValidationError(f"{name} must be a list of strings, none of them blank")


def _parts(sentence: str) -> set[str]:
    clauses = _NEW_CLAUSE.split(sentence)
    parts = (each[at : at + _CHUNK] for each in clauses for at in range(0, len(each), _CHUNK))
    return {part.strip() for part in parts if _WORD.search(part)}


def _fold(text: str) -> str:
    """Drop case, accents and invisible characters, which do not make a word another."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text).casefold()
    return "".join(each for each in letters if unicodedata.category(each) not in ("Mn", "Cf"))


def _stems(folded: str) -> str:
    # A stemmer must not be shared between threads.
    stems = Stemmer.Stemmer("english", 0).stemWords(_WORD.findall(folded))
    return f" {' '.join(stems)} "
