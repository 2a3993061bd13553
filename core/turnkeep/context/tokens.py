"""A token count that needs no vocabulary and errs high.

Each UTF-8 byte costs a share of a token that depends on the byte before it. Tokenizers join
letters that often meet in English, and split nearly everything else: other languages, hashes,
base64, digits and symbols.
"""

import re
import string
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from turnkeep import _check
from turnkeep._errors import ValidationError

TokenCounter = Callable[[str], int]

_REMEMBERED_COUNTS = 50_000
_WHOLE = 100
_CHUNK = 2**16
_PAIR = np.dtype(">u2")
# Few long words are one token, so each letter from the eighth on costs this much more.
_LONG_WORD_LETTER = 25
_IS_LETTER = bytes(chr(byte) in string.ascii_letters for byte in range(256))
_LONG_WORD = re.compile(b"\1" * 8 + b"+")
# The letters that commonly follow each letter in English.
_FOLLOWERS = {
    "a": "bcdgiklmnprstvy",
    "b": "aeloruy",
    "c": "aehiklortu",
    "d": "aeiosu",
    "e": "acdeflmnprstvwxy",
    "f": "aefioru",
    "g": "aehiors",
    "h": "aeiot",
    "i": "acdefglmnorstv",
    "k": "ein",
    "l": "adeilosy",
    "m": "abeimop",
    "n": "acdegiosty",
    "o": "cdfklmnoprstuvw",
    "p": "aelopr",
    "q": "u",
    "r": "acdeikmnorsty",
    "s": "acehiopstu",
    "t": "aehiorstuy",
    "u": "ceglmnprst",
    "v": "ei",
    "w": "aehio",
    "y": "o",
}


def _costs() -> NDArray[np.int64]:
    """Return hundredths of a token, by the byte before and the byte itself."""
    lower, upper, digits, marks = (
        list(characters.encode())
        for characters in (
            string.ascii_lowercase,
            string.ascii_uppercase,
            string.digits,
            string.punctuation,
        )
    )
    space = ord(" ")
    costs = np.full((256, 256), _WHOLE, np.int64)
    costs[np.ix_(upper, upper)] = 75
    costs[np.ix_(lower + upper, lower)] = 85
    for first, followers in _FOLLOWERS.items():
        costs[np.ix_([ord(first), ord(first.upper())], list(followers.encode()))] = 3
        costs[ord(first.upper()), list(followers.upper().encode())] = 40
    costs[np.ix_(digits, digits)] = 45
    costs[np.ix_(marks, marks)] = 75
    costs[np.ix_(lower + upper + digits + marks, [space])] = 0
    # English words seldom end in these; where many do, the words are split more finely too.
    costs[np.ix_(list(b"aiou"), [space])] = _WHOLE
    costs[space, digits] = 200
    costs[space, space] = 15
    # Beyond ASCII the worst case is a token for each byte. The big scripts do better.
    costs[0x80:0xC0, space] = 20
    costs[[0xD0, 0xD1, 0xD8, 0xD9], 0x80:0xC0] = 0  # Cyrillic, Arabic
    costs[[0xC3, 0xCE, 0xCF, 0xD7], 0x80:0xC0] = 40  # accented Latin, Greek, Hebrew
    costs[0xE0, [0xA4, 0xA5, 0xB8, 0xB9]] = costs[0xE3, 0x80:0x84] = 0  # Devanagari, Thai, kana
    costs[0xE2, 0x80] = 0  # dashes and curly quotes
    costs[0xE4:0xEE, 0x80:0xC0] = 30  # Han, Hangul
    return costs.ravel()


_COSTS = _costs()


def estimate_tokens(text: str) -> int:
    """Return a number of tokens that real tokenizers seldom exceed for `text`."""
    data = b"\n" + text.encode("utf-8", "surrogatepass")
    # Each byte with the one before it, as overlapping 16-bit numbers.
    pairs: NDArray[np.uint16] = np.ndarray(len(data) - 1, _PAIR, data, 0, (1,))
    total = 0
    for start in range(0, len(pairs), _CHUNK):
        total += int(np.add.reduce(_COSTS.take(pairs[start : start + _CHUNK])))
    words = _LONG_WORD.findall(data.translate(_IS_LETTER))
    total += _LONG_WORD_LETTER * (sum(map(len, words)) - 7 * len(words))
    return -(-total // _WHOLE)


def token_counter(tokenizer: Any) -> TokenCounter:
    """Return a function that counts with `tokenizer`, or else estimates, and remembers counts.

    Each call to a model counts the whole history again. The counts are kept under hashes, so
    that nobody's words stay behind.
    """
    if tokenizer is None:
        return _remembered_estimate
    # tiktoken's `encode` refuses text that spells a special token, which a user may well type.
    encode = getattr(tokenizer, "encode_ordinary", None) or getattr(tokenizer, "encode", tokenizer)
    if isinstance(tokenizer, str) or not callable(encode):
        raise ValidationError("counter must be a function of text, or have an `encode` method")
    counts: dict[tuple[int, int], int] = {}

    def count(text: str) -> int:
        key = hash(text), len(text)
        if (known := counts.get(key)) is not None:
            return known
        tokens = encode(text)
        # Calling a Hugging Face tokenizer gives a mapping, whose length would pass for a count.
        if isinstance(tokens, Mapping | str):
            raise ValidationError(
                f"counter must return tokens or their number, not {type(tokens).__name__}"
            )
        size = len(tokens) if hasattr(tokens, "__len__") else _check.count(tokens, "A token count")
        if len(counts) >= _REMEMBERED_COUNTS:
            counts.clear()
        counts[key] = size
        return size

    return count


# Shared, so that a `Budget` made for each request does not start from nothing.
_remembered_estimate: TokenCounter = token_counter(estimate_tokens)
