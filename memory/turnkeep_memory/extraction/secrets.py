"""Finds card numbers, passwords, PINs and keys in text."""

import re
from collections.abc import Iterator

_GROUPS = re.compile(r"(?<![\d+])\d++(?:[\s._/,\u200b\u2010-\u2015\u2212-]{1,3}\d++)*+")
_DIGITS = re.compile(r"\d+")
# Issuers' prefixes and lengths. The Luhn check alone passes one long phone number in ten.
_CARD = re.compile(r"4\d{12}|3[068]\d{12}|3[47]\d{13}|[2-6]\d{15}|(?:35|[456]\d)\d{15,17}")
_LONGEST_CARD = 19

_PASSWORD = (
    r"(?:pass[ -]?(?:word|code|phrase)|passwd|pwd?|(?:seed|recovery|secret) (?:phrase|words))s?"
)
_CODE = (
    r"(?:pin|cvv2?|cvc|otp|ssn|social security|(?:security|verification|access|door|gate|alarm"
    r"|unlock|2fa|one-time|backup|recovery|safe|lock) (?:codes?|combination))"
)
_KEY = r"(?:(?:api|access|secret|private|licen[sc]e)[ _-]?key|key|token|secret|credential|login)s?"
_IS = r"(?:\s(?:is|was|are|to|as|be|remains)\b:?|['’]s|[\"']?\s{0,3}[:=]|\s[-–—])\s{0,3}"
_REMARK = (
    r"(?:not|too|very|so|an?|the|wrong|incorrect|invalid|expired|weak|strong|long|stored|saved"
    r"|kept|in|managed|being|no|required|reset)\s|(?:wrong|incorrect|invalid|expired|weak)\W?$"
)
_ODD_WORD = r"(?=\S{0,40}?(?:\d|[!@#$%^&*_]\w|(?-i:[a-z][A-Z])))\S{4,200}"
_NAMED = re.compile(
    "|".join(
        (
            rf"(?<![a-z]){_PASSWORD}(?:\s(?:for|to|on|of|at|i|we)\s[^\n]{{1,60}}?|\s(?:now|here))?"
            rf"{_IS}(?!\s|{_REMARK})\S",
            rf"(?<![a-z]){_PASSWORD}\b(?: [^\n.?!]{{0,40}}?)?(?:[.?!,]\s{{1,3}}it(?:['’]?s| is))?"
            rf"[\s,]{{1,3}}(?:[\"'“`]\S|(?!1password|2fa){_ODD_WORD})",
            rf"\b(?:is|as|for) (?:my|our|the) (?:[\w-]{{1,20}} ){{0,2}}(?:{_PASSWORD}|{_CODE}"
            r"|api key|token)(?![\w-]| (?:manager|reset|policy|hint|board))",
            rf"\b(?:with|us(?:e|ing)) the {_PASSWORD} "
            r"(?!(?:manager|reset|field|again|below|above)\b)\S+$",
            rf"\b{_CODE}\b[^\n\d]{{0,40}}?\d(?:[ -]?\d){{2}}",
            rf"(?<![a-z]){_KEY}(?:\s(?:for|to|on|of)\s[^\n]{{1,40}}?)?(?:{_IS}|\s)"
            rf"(?=[^\s@]{{8}})(?![\w.+-]{{1,64}}@){_ODD_WORD}",
            rf"\b(?:api|access|secret|auth)[ _-]?(?:key|token){_IS}(?!\s|{_REMARK})\S{{6}}",
            r"\b(?:card(?: number| no\.?)?|visa|mastercard|amex)\b[^\n\d+]{0,20}(?:\d[ -]?){13}",
            r"\bbearer [\w.~+/-]{16}",
        )
    ),
    re.IGNORECASE | re.MULTILINE,
)
_SHAPED = re.compile(
    r"(?<![\w-])(?:(?:[spr]k|gh[pousr]|github_pat|glpat|xox[a-z]|hf|npm|pypi|whsec|gsk|xai)[-_]"
    r"(?=[\w-]{0,40}[\dA-Z])[\w-]{12,}|(?:AKIA|ASIA)[A-Z\d]{16}|AIza[\w-]{30}|eyJ[\w-]{8,}+\.[\w-]{8}"
    r"|\d{3}-\d\d-\d{4}(?![\w-]))"
    r"|://[^\s/:@]{0,100}:[^\s/@]{1,200}@"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?s:.*?)(?:-----END|\Z)"
)
# Not a part of an address or of a URL's path.
_LONG_WORD = re.compile(r"(?<![\w+/@.-])[\w+-][\w+/-]{23,}+(?!@|\.\w)", re.ASCII)
_CHANGE_OF_KIND = re.compile(r"(?=[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z])")
_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)


def find_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each secret, in no order."""
    for pattern in (_NAMED, _SHAPED):
        yield from (match.span() for match in pattern.finditer(text))
    yield from (word.span() for word in _LONG_WORD.finditer(text) if _is_random(word[0]))
    for run in _GROUPS.finditer(text):
        if _holds_card(_DIGITS.findall(run[0])):
            yield run.span()


def _is_random(word: str) -> bool:
    return len(_CHANGE_OF_KIND.findall(word)) > len(word) / 4 and not _UUID.fullmatch(word)


def _holds_card(groups: list[str]) -> bool:
    """Whether some adjacent groups are a card number: an expiry date often follows one."""
    for start, first in enumerate(groups):
        if start and len(first) < 4:
            continue
        digits = ""
        for group in groups[start : start + _LONGEST_CARD]:
            if len(digits) + len(group) > _LONGEST_CARD:
                break
            # int() reads the digits of every script.
            digits += f"{int(group):0{len(group)}}"
            if _CARD.fullmatch(digits) and _passes_luhn(digits):
                return True
    return False


def _passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0
