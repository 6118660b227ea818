"""Replace what identifies or reaches a person with a placeholder. Names and street addresses remain."""

import ipaddress
import re

import polars as pl

from helpers.text.cleaning import mend
from helpers.text.register import PLACEHOLDERS

_USER, _URL, _EMAIL, _PHONE, _IP, _ACCOUNT = PLACEHOLDERS

_EDGE = r"(?-u:\b)"  # Unicode word borders would put Polars on its slow regex engine
_LINK_TAIL = r"""(?:[^\s<>"()\[\]\p{So}]|\([^\s<>()]*\))*(?:[^\s<>"()\[\]\p{So}.,;:!?'*”]|\([^\s<>()]*\))"""
_AT, _DOT = r" ?[\[({]at[\])}] ?", r"(?: ?[\[({]dot[\])}] ?| dot )"
_NAME = r"[\p{L}\p{N}_]"
# In order: a link may hold an email, and an email holds what looks like a handle.
_PATTERNS = (
    (rf"(?i)(?:https?|ftps?)://{_LINK_TAIL}|{_EDGE}www\.[a-z0-9-]+\.{_LINK_TAIL}", _URL),
    (rf"(?-u:\B)@{_NAME}+@[a-z0-9-]+(?:\.[a-z0-9-]+)+|<@[!&]?[0-9]+>", _USER),  # Mastodon, Discord
    (rf"(?:mailto:)?{_NAME}(?:[\p{{L}}\p{{N}}_.%+-]|'{_NAME})*@(?:[\p{{L}}\p{{N}}-]+\.)+\p{{L}}{{2,}}", _EMAIL),
    (rf"(?i)[a-z0-9_.+-]+(?:{_AT}[a-z0-9-]+(?:(?:\.|{_DOT})[a-z]+)+|(?:@| at )[a-z0-9-]+{_DOT}(?:com|org|net|edu){_EDGE})", _EMAIL),
    (rf"{_EDGE}(?:[A-Za-z0-9-]+\.)+(?:com|org|net|edu|gov|io|co|ly|gl|be|gg|tv|me|uk)/{_LINK_TAIL}", _URL),
    (rf"{_EDGE}https?(?:/URL|:/*…?|…)|{_EDGE}http( <\||\.*$)|\[URL\]|<URL>|<url>|HTTPURL", _URL + "$1"),
    (r"\[NAME\]|\[USER\]|<USER>|<user>|<NAME>", _USER),
    (r"\[EMAIL\]|<EMAIL>", _EMAIL),
    (r"@([0-9]+(?:[:.][0-9]+)?(?i:[ap]m|k|x|ish)?)([^A-Za-z0-9_]|$)", "\0$1$2"),  # set "@5pm" aside: it is no handle
    (rf"(?-u:\B)[@＠]{_NAME}+(?:[@-]{_NAME}+|[._][a-z0-9_]+)*|@[A-Za-z0-9_]{{4,}}", _USER),
    (r"(^|[^A-Za-z0-9/])/?u/[A-Za-z0-9_-]{3,}", "$1" + _USER),  # Reddit
    (r"[A-Za-z][A-Za-z0-9_.]{2,}#[0-9]{4}" + _EDGE, _USER),
    ("\0", "@"),
)  # fmt: skip

_MAYBE_NUMBER = r"(?:[0-9][ ()./-]{0,3}){7}|[0-9]\.[0-9]+\.[0-9]+\.[0-9]|::|(?:[0-9A-Fa-f]+:){7}|[A-Za-z]{2}[0-9]{2} ?[A-Za-z0-9]{4} ?[0-9]"
_NUMBER = re.compile(
    r"""(?<![\w$€£¥#])(?:
      (?P<uuid>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})
    | (?P<iban>[a-z]{2}\d\d(?:[a-z0-9]{11,30}|(?:[ -][a-z0-9]{4}){2,7}(?:[ -][a-z0-9]{1,3})?))
    | (?P<ip>(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?!\.\d) | (?:[0-9a-f]{0,4}:){2,7}(?:\d{1,3}(?:\.\d{1,3}){3}|[0-9a-f]{1,4}|:))
    | (?P<date>(?:(?:19|20)\d\d([-./])[01]?\d[-./][0-3]?\d | [0-3]?\d[-./][0-3]?\d[-./](?:19|20)\d\d)(?![-.]?\d))
    | (?<!\d[.,:])(?P<digits>(?:\+\ ?|\(\+?(?=\d{1,5}\)))?\d(?:(?:[ .-]|\ ?\(|\)[ .-]?|(?<=\d{3})/(?=\d{3}))?\d){6,40})
      (?:\ ?(?:x|ext\.?\ ?)\d{1,5})?(?![%]|[,:]\d\d\d?\b(?![ .-]\d{3}))
    )(?!\w)""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_PHONE_CUE = re.compile(
    r"\b(?:(?:tele|cell)?phone[sd]?|tel|ph|mob(?:ile)?|cell|fax|desk|office|call(?:s|ed|ing)?|dial|ring|text|txt|sms"
    r"|whatsapp|contact|reach|messages?|hotline|(?:my|his|her|our|your|ur|new|this) (?:number|num|no))\b[^\d]{0,25}$",
    re.IGNORECASE,
)
_CARD_CUE = re.compile(
    r"\b(?:card|cc|visa|amex|mastercard|account|acct|iban|ssn|security)\b[^\d]{0,25}$", re.IGNORECASE
)
_OTHER_CUE = re.compile(
    r"(?:\b(?:isbn(?:-1[03])?|issn|doi|arxiv|version|ver|v|build|release|kernel|section|order|invoice|ticket|bug|id|score[sd]?"
    r"|usd|eur|rs|pages?|pp)\b(?: is| was| of| no| number)?[ :.#]*|[$€£¥] |10\.\d{4}/)$",
    re.IGNORECASE,
)
_NOT_A_PHONE = re.compile(
    r"""\d+\.\d+(?:\ [\d.]+)* | (?:[\d.]+\ )+\d+\.\d+           # decimals, alone or in a row
    | (?:1[5-9]|20)\d\d(?:[ (/-]+(?:(?:1[5-9]|20)\d\d|\d\d?))+ | \d\d?[ -](?:1[5-9]|20)\d\d(?:[ -]\d{1,4})?  # years
    | [1-9]\d?(?:[ .]\d{3}){2} | [1-9]\d{0,2}(?:[ .]\d{3})*[ .]000 | \d+0-\d+00  # thousands, round ranges
    | \d\d?-\d\d?(?:\ \d\d?-\d\d?|\ ?\(\d\d?(?:-\d\d?)?\)?)+ | (?:\d\d?[ .-])*\d(?:[ .-]\d\d?){2,}  # scores, counting
    """,
    re.VERBOSE,
)


def _luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) << place % 2, 10)) for place, digit in enumerate(reversed(digits))) % 10 == 0


def _iban(text: str) -> str:
    """`text` with the IBAN at its start replaced. Short words after one look like more groups, so try without."""
    for end in range(len(text), 14, -1):
        code = re.sub("[ -]", "", text[:end])
        whole = text[end : end + 1] in " -" and text[end - 1] not in " -"
        if whole and int("".join(str(int(sign, 36)) for sign in code[4:] + code[:4])) % 97 == 1:
            return _ACCOUNT + text[end:]
    mistyped = text[:2].isupper() and re.match(r"..\d\d ?(?:[A-Z]{4})?(?:[ -]?\d){10,}\b", text)
    return _ACCOUNT + text[mistyped.end() :] if mistyped else text[:4] + _NUMBER.sub(_replacement, text[4:])


def _kind(number: str, before: str) -> str | None:
    """The placeholder for a run of digits and separators, judged by its shape and the words `before` it."""
    digits = re.sub(r"\D", "", number)
    if re.fullmatch(r"\d{3}-\d\d-\d{4}", number) and not _PHONE_CUE.search(before):
        return _ACCOUNT  # a social security number
    if re.fullmatch(r"\d{8,19}|\d{4}(?:[ .-]\d{3,6}){2,4}", number) and not _PHONE_CUE.search(before):
        if _CARD_CUE.search(before) or (len(digits) >= 12 and _luhn(digits) and not _OTHER_CUE.search(before)):
            return _ACCOUNT
    if len(digits) == 16 and re.fullmatch(r"[2-6]\d{3}(?:[ -]\d{4}){3}", number) and not _NOT_A_PHONE.fullmatch(number):
        return _ACCOUNT
    if len(digits) > 15 or _OTHER_CUE.search(before):
        return None
    if re.fullmatch(r"\+(?!\d+\.\d+$).*|(?:1[ .-]?)?\(?\d{3}(?:\) ?|[./-])\d{3}[ .-]\d{4}|0\d(?:[ .-]\d\d){4}", number):
        return _PHONE
    if _PHONE_CUE.search(before) and not re.fullmatch(
        r"\d+\.\d+|(?:19|20)\d\d-(?:19|20)\d\d|.*[ .]?000[ .]?000", number
    ):
        return _PHONE
    if number.isdigit():
        return _PHONE if re.fullmatch(r"0\d{8,12}|1?[2-9]\d{9}", number) and number[-5:] != "00000" else None
    return None if _NOT_A_PHONE.fullmatch(number) else _PHONE


def _replacement(match: re.Match[str]) -> str:
    before = match.string[max(0, match.start() - 45) : match.start()]
    if match["iban"]:
        return _iban(match[0])
    if match["ip"]:
        try:
            ipaddress.ip_address(match[0])
        except ValueError:
            return (":" not in match[0] and _kind(match[0], before)) or match[0]
        return _IP if re.search(r"\d", match[0]) and not _OTHER_CUE.search(before) else match[0]
    if not (number := match["digits"]):
        return match[0]
    if kind := _kind(number, before):
        return kind
    # A number may stand beside another: a card and its expiry, two phones, a phone and "24 hours".
    for gap in reversed(list(re.finditer(" ", number))):
        head = number[: gap.start()]
        if len(re.sub(r"\D", "", head)) >= 10 and (kind := _kind(head, before)) and not _NOT_A_PHONE.fullmatch(number):
            return kind + _NUMBER.sub(_replacement, match[0][gap.start() :])
    return match[0]


def scrub(texts: pl.Series) -> pl.Series:
    """Turn links, emails, handles, phone numbers, IP addresses and account numbers into one placeholder each."""
    for pattern, replacement in _PATTERNS:
        texts = texts.str.replace_all(pattern, replacement)
    return mend(texts, _MAYBE_NUMBER, lambda text: _NUMBER.sub(_replacement, text))
