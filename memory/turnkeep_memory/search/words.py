"""Cuts text in any script into the terms that search compares."""

from __future__ import annotations

import re
import threading
import unicodedata
from collections.abc import Iterator

import Stemmer

from turnkeep._chunks import word_chunks

_ASCII_WORD = re.compile(r"[a-z0-9]+")
_CONTRACTION = re.compile(r"(?<=\w)['’](?:s|t|m|d|re|ve|ll)\b")
_NEGATED = re.compile(r"\b(?:won|don|haven|can|shan|ain)['’]t\b|n['’]t\b")
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: no space need stand between two words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
_UNSPACED += "\U00020000-\U0003ffff"
_WORD = re.compile(f"([{_UNSPACED}]+)|([^ {_UNSPACED}]+)")
_LATIN = "a-zA-Z\u00c0-\u024f\u1e00-\u1e9f"
# In a script without spaces, two characters count as a word.
_ANY_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_{_UNSPACED}]+")
# Vietnamese letters are left out: without their marks, its words cannot be told apart.
_LATIN_WORD = re.compile(f"(?:(?![ơưƠƯđĐ])[{_LATIN}])+")
_MARKED_WORD = re.compile(f"[{_LATIN}\u1ea0-\u1eff]+")
_LANGUAGES = (
    ("\u0370", "\u03ff", "greek"),
    ("\u0400", "\u04ff", "russian"),
    ("\u0600", "\u06ff", "arabic"),
    ("\u0900", "\u097f", "hindi"),
)
_JSON_ESCAPE = re.compile(r"\\(?:u[0-9a-f]{4}|.)")
_MAX_WORD = 64
MAX_CHARACTERS = 2**21
"""How much of a text is searched."""
# Scripts without spaces give two terms for each character, and most of them differ.
_MAX_TERMS = 2**20


class _Folding(dict[int, str]):
    """For `str.translate`: drops Latin accents, sets symbols apart and blanks punctuation."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        base = unicodedata.normalize("NFD", character)[0]
        if base.isascii() and base.isalpha():
            folded = base
        elif 0x300 <= code <= 0x36F or 0xFE00 <= code <= 0xFE0F or code in (0xAD, 0x200C, 0x200D):
            folded = ""
        elif category[0] in "LMN":
            folded = character
        else:
            folded = f" {character} " if category == "So" else " "
        if len(self) < 2**15:
            self[code] = folded
        return folded


class _Stemmers(threading.local):
    """A stemmer is not thread-safe. Its cache is off, so that it keeps nobody's words."""

    def __init__(self) -> None:
        self.english = Stemmer.Stemmer("english", 0)
        self.others = [(low, high, Stemmer.Stemmer(name, 0)) for low, high, name in _LANGUAGES]

    def stem(self, word: str) -> str:
        stemmer = self.english
        if word[0] > "z":
            stemmer = next((s for low, high, s in self.others if low <= word[0] <= high), stemmer)
        return stemmer.stemWord(word) or word


_folding = _Folding()
_stemmers = _Stemmers()


def terms(text: str) -> list[str]:
    """Return the text's terms in order, stop words included. No term holds a space."""
    found: list[str] = []
    for chunk in _searched(text):
        if len(found) < _MAX_TERMS:
            found += _terms(chunk)
    return found


def _searched(text: str) -> Iterator[str]:
    return word_chunks(text[:MAX_CHARACTERS], longest_word=1024)


def _terms(text: str) -> list[str]:
    plain = text.isascii()
    text = text.lower() if plain else unicodedata.normalize("NFKC", text).casefold()
    if "'" in text or "’" in text:
        text = _CONTRACTION.sub("", _NEGATED.sub(" not", text))
    if plain:
        words = [word[:_MAX_WORD] for word in _ASCII_WORD.findall(text)]
        stems: list[str] = _stemmers.english.stemWords(words)
        return stems
    found: list[str] = []
    for run, word in _WORD.findall(text.translate(_folding)):
        if word:
            found.append(_stemmers.stem(word[:_MAX_WORD]))
        # Each character and each pair stands in for the words, which only a dictionary could find.
        for position, character in enumerate(run):
            if position:
                found.append(run[position - 1 : position + 1])
            found.append(character)
    return found


STOP_WORDS = frozenset(
    terms(
        """
        a about again all also am an and any are as at be because been being both but by can could
        did do does doing during each for from had has have having he her here hers herself him
        himself his how i if in into is it its itself just me might more most must my myself no nor
        not of on or other our ours ourselves shall she should so some such than that the their
        theirs them themselves then there these they this those through to too until us very was we
        were what when where which while who whom whose why will with would you your yours yourself
        """
    )
)


def keywords(text: str) -> list[str]:
    """Return the text's terms in order, without stop words."""
    return [term for term in terms(text) if term not in STOP_WORDS]


def accented(text: str) -> list[str]:
    """Return the Latin words that have accents, as terms of their own. `terms` drops accents."""
    if text.isascii():
        return []
    folded = (unicodedata.normalize("NFC", chunk).casefold() for chunk in _searched(text))
    words = (word for chunk in folded for word in _MARKED_WORD.findall(chunk))
    return [f"^{word[:_MAX_WORD]}" for word in words if not word.isascii()]


def is_latin(text: str) -> bool:
    """Whether most of the words are in the script that a model made for English can read."""
    if text.isascii():
        return True
    words = _ANY_WORD.findall(unicodedata.normalize("NFC", text))
    return 2 * sum(_LATIN_WORD.fullmatch(word) is not None for word in words) > len(words)


def json_words(text: str) -> str:
    """Blank the escapes in JSON, whose letters would stick to the next word."""
    return _JSON_ESCAPE.sub(" ", text)
