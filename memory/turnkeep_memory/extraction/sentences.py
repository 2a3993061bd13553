"""Splits text in any script into sentences."""

import re
from collections.abc import Iterator

_ABBREVIATIONS = r"mr mrs ms dr prof st mt vs jr sr sra mme bzw ca approx \w\.\w".split()  # noqa: SIM905
_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
# The stops of Chinese, Japanese, Devanagari, Arabic, Urdu, Ethiopic, Armenian, Burmese and Khmer.
_STOPS = "。｡！？।॥؟۔።։။។"
_CLOSERS = "\"”“'’»)\\]」』）"
_END = re.compile(
    # One character class leads, so that the engine skips quickly to the next candidate.
    rf"[.!?…\n{_STOPS}](?:(?<=[{_STOPS}])[!?{_STOPS}]*[”’)」』）]?"
    rf"|(?<=[{_CJK}][.!?])(?=[{_CJK}])"
    rf"|(?<=[!?…])[{_CLOSERS}]?(?=\s)"
    r"|(?<=\.)"
    + "".join(rf"(?<!\b(?i:{word})\.)" for word in _ABBREVIATIONS)
    # Not after an initial, in "z. B.", or in a German date.
    + r"(?!(?<= [A-HJ-Z]\.) [A-HJ-LN-VX-Z]|(?<=\b[^\W\d]\.) \w{1,2}\.|(?<=\b\w\. \w\.)"
    r"|(?<=\d\.) (?:Januar|Februar|März|April|Mai|Ju[nl]i|August|(?:Sept|Nov|Dez)ember|Oktober)\b)"
    rf"[{_CLOSERS}]?(?=\s)"
    # A long line that ends in a word and goes on in lower case was wrapped, not ended.
    r"|(?<=\n)(?!(?:(?<=[^\n]{49}[\w,]\n)|(?<=[^\n]{49}[\w,]\r\n))(?!i\b|my\b)[a-z]))"
)


def sentence_spans(text: str) -> Iterator[slice]:
    """Yield consecutive spans that together cover `text`, each holding at most one sentence."""
    start = 0
    for end in _END.finditer(text):
        yield slice(start, end.end())
        start = end.end()
    if start < len(text):
        yield slice(start, len(text))
