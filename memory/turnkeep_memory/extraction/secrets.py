"""Finds card numbers, passwords, PINs and keys in text of any language."""

import re
from collections.abc import Iterator

_GROUPS = re.compile(r"(?<![\d+])\d++(?:[\s._/,\u200b\u2010-\u2015\u2212-]{1,3}\d++)*+")
_DIGITS = re.compile(r"\d+")
# Issuers' prefixes and lengths. The Luhn check alone passes one long phone number in ten.
_CARD = re.compile(r"4\d{12}|3[068]\d{12}|3[47]\d{13}|[2-6]\d{15}|(?:35|[456]\d)\d{15,17}")
_LONGEST_CARD = 19
_WINDOW, _OVERLAP = 8000, 4000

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
# "Password" and "PIN" in other languages, as stems, and the words for "is" that may follow.
_FOREIGN_PASSWORD = (
    "passwort|kennwort|geheimzahl|wachtwoord|contraseña|contrasenya|\\bclave|mot de passe|\\bsenha"
    "|palavra-passe|lösenord|passord|adgangskode|salasana|hasło|\\bheslo|jelsz[oó]|\\bparolă"
    "|şifre|kata sandi|kata laluan|mật khẩu|парол|κωδικ|סיסמ|كلمة (?:ال)?(?:مرور|سر)|رمز|पासवर्ड"
    "|รหัสผ่าน|密码|密碼|口令|パスワード|暗証番号|비밀 ?번호|비번"
)
_FOREIGN_IS = (
    r"\s(?:ist|lautet|is|es|est|c['’]est|è|é|är|er|on|to|je|este|adalah|là|это|είναι|هي|[-–—])\s"
    r"|[:：=是为為は는은]|คือ"
)
_IN_ENGLISH = (
    rf"{_PASSWORD}(?:\s(?:for|to|on|of|at|i|we)\s[^\n]{{1,60}}?|\s(?:now|here))?"
    rf"{_IS}(?!\s|{_REMARK})\S",
    rf"{_PASSWORD}\b(?: [^\n.?!]{{0,40}}?)?(?:[.?!,]\s{{1,3}}it(?:['’]?s| is))?"
    rf"[\s,]{{1,3}}(?:[\"'“`]\S|(?!1password|2fa){_ODD_WORD})",
    rf"\b(?:is|as|for) (?:my|our|the) (?:[\w-]{{1,20}} ){{0,2}}(?:{_PASSWORD}|{_CODE}"
    r"|api key|token)(?![\w-]| (?:manager|reset|policy|hint|board))",
    rf"\b(?:with|us(?:e|ing)) the {_PASSWORD} "
    r"(?!(?:manager|reset|field|again|below|above)\b)\S+$",
    rf"{_CODE}(?![a-z])[^\n\d]{{0,40}}?\d(?:[ -]?\d){{2}}",
    rf"{_KEY}(?:\s(?:for|to|on|of)\s[^\n]{{1,40}}?)?(?:{_IS}|\s)"
    rf"(?=[^\s@]{{8}})(?![\w.+-]{{1,64}}@){_ODD_WORD}",
    rf"\b(?:api|access|secret|auth)[ _-]?(?:key|token){_IS}(?!\s|{_REMARK})\S{{6}}",
    r"\b(?:card(?: number| no\.?)?|visa|mastercard|amex)\b[^\n\d+]{0,20}(?:\d[ -]?){13}",
    r"\bbearer [\w.~+/-]{16}",
)
_IN_OTHER_LANGUAGES = (
    rf"(?:{_FOREIGN_PASSWORD})(?!-?manager)[^\n.?!。？！]{{0,40}}?"
    rf"(?:(?:{_FOREIGN_IS})\s{{0,3}}[\"'“„«「]?(?:[!-~]{{4}}|\w{{4,40}}+\W?$)"
    rf"|\s{_ODD_WORD})",
    rf"password\s?(?:{_FOREIGN_IS})\s?(?<!is )(?<!to )(?<!on )(?!{_REMARK})[!-~]{{4}}",
)
# Testing once for the start of a word spares most positions from trying each English form.
_NAMED = re.compile(
    "|".join([f"(?<![a-z])(?:{'|'.join(_IN_ENGLISH)})", *_IN_OTHER_LANGUAGES]),
    re.IGNORECASE | re.MULTILINE,
)
_SHAPED = re.compile(
    r"(?<![\w-])(?:(?:[spr]k|gh[pousr]|github_pat|glpat|xox[a-z]|hf|npm|pypi|whsec|gsk|xai)[-_]"
    r"(?=[\w-]{0,40}[\dA-Z])[\w-]{12,}|(?:AKIA|ASIA)[A-Z\d]{16}|AIza[\w-]{30}|eyJ[\w-]{8,}+\.[\w-]{8}"
    r"|\d{3}-\d\d-\d{4}(?![\w-]))"
    r"|://[^\s/:@]{0,100}:[^\s/@]{1,200}@"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?s:.*?)(?:-----END|\Z)"
    # Letters, a digit and a symbol in one word: a password, whatever the sentence calls it.
    r"|(?<![!-~])(?=[!-~]{0,30}\d)(?=[!-~]{0,30}[A-Z])[A-Za-z\d]{4,20}[#$%&*!^][A-Za-z\d]{1,20}\b",
    re.ASCII,
)
# Not a part of an address or of a URL's path.
_LONG_WORD = re.compile(r"(?<![\w+/@.-])[\w+-][\w+/-]{23,}+(?!@|\.\w)", re.ASCII)
_CHANGE_OF_KIND = re.compile(r"(?=[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z])")
_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)


def find_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each secret, in no order and perhaps more than once."""
    # A search holds the interpreter's lock, so a long text is searched in overlapping windows.
    for start in range(0, len(text), _WINDOW):
        window = text, start, start + _WINDOW + _OVERLAP
        for pattern in (_NAMED, _SHAPED):
            yield from (match.span() for match in pattern.finditer(*window))
        yield from (word.span() for word in _LONG_WORD.finditer(*window) if _is_random(word[0]))
        for run in _GROUPS.finditer(*window):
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
