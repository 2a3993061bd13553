"""A token count that needs no vocabulary and errs high.

Each UTF-8 byte costs a share of a token that depends on the byte before it. Tokenizers join
letters that often meet in English, and split nearly everything else: other languages, hashes,
base64, digits and symbols.
"""

import string

import numpy as np
from numpy.typing import NDArray

_WHOLE = 100
_CHUNK = 2**20
# The letters that commonly follow each letter in English.
_FOLLOWERS = {
    "a": "bcdgilmnprstvy",
    "b": "aeloruy",
    "c": "aehiklortu",
    "d": "eios",
    "e": "acdeflmnprstvwxy",
    "f": "aefioru",
    "g": "ehors",
    "h": "aeiot",
    "i": "cdefglmnorstv",
    "k": "ein",
    "l": "adeilosy",
    "m": "aeiop",
    "n": "cdegost",
    "o": "cdflmnoprstuvw",
    "p": "aelopr",
    "q": "u",
    "r": "adeiosty",
    "s": "ehiopstu",
    "t": "aehiorstuy",
    "u": "cglnprst",
    "v": "ei",
    "w": "aehio",
    "y": "o",
}


def _costs() -> NDArray[np.uint16]:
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
    costs = np.full((256, 256), _WHOLE, np.uint16)
    costs[np.ix_(upper, upper)] = 75
    for first, followers in _FOLLOWERS.items():
        costs[np.ix_([ord(first), ord(first.upper())], list(followers.encode()))] = 6
        costs[ord(first.upper()), list(followers.upper().encode())] = 40
    costs[np.ix_(digits, digits)] = 45
    costs[np.ix_(marks, marks)] = 75
    costs[np.ix_(lower + upper + digits + marks, [space])] = 0
    costs[space, digits] = 200
    costs[space, space] = 25
    # Beyond ASCII the worst case is a token for each byte. The big scripts do better.
    costs[0x80:0xC0, space] = 50
    costs[[0xD0, 0xD1, 0xD8, 0xD9], 0x80:0xC0] = 0  # Cyrillic, Arabic
    costs[[0xC3, 0xCE, 0xCF, 0xD7], 0x80:0xC0] = 40  # accented Latin, Greek, Hebrew
    costs[0xE0, [0xA4, 0xA5, 0xB8, 0xB9]] = costs[0xE3, 0x80:0x84] = 0  # Devanagari, Thai, kana
    costs[0xE2, 0x80] = 0  # dashes and curly quotes
    costs[0xE4:0xEE, 0x80:0xC0] = 30  # Han, Hangul
    return costs.ravel()


_COSTS = _costs()


def estimate_tokens(text: str) -> int:
    """Return a number of tokens that real tokenizers seldom exceed for `text`."""
    data = np.frombuffer(b"\n" + text.encode("utf-8", "surrogatepass"), np.uint8)
    total = 0
    for start in range(0, len(data), _CHUNK):
        chunk = data[start : start + _CHUNK + 1].astype(np.uint16)
        total += int(_COSTS.take(chunk[:-1] << 8 | chunk[1:]).sum())
    return -(-total // _WHOLE)
