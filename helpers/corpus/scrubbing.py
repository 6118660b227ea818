"""Replace what identifies or reaches a person with a placeholder. Names and street addresses remain.

Links, emails and handles have a shape of their own. A number is judged by its shape, its checksum and the words
before it; where those leave it open, as with `9469 9966`, it is scrubbed.
"""

import ipaddress
import re

import polars as pl

from .markers import PATTERNS
from .repair import mend

PLACEHOLDERS = ("<|user|>", "<|url|>", "<|email|>", "<|phone|>", "<|ip|>", "<|account|>")
_PHONE, _IP, _ACCOUNT = PLACEHOLDERS[3:]

_ADDRESSES = [
    (re.sub(r"\{([A-Z]{2,})\}", lambda name: PATTERNS["parts"][name[1]], pattern), placeholder)
    for pattern, placeholder in PATTERNS["addresses"]
]
_MAYBE_NUMBER = (
    r"(?:[0-9][ ()./–-]{0,3}){7}|[0-9](?:\.[0-9]+){3}|::|(?:[0-9A-Fa-f]+:){7}|[0-9]{2} ?[A-Za-z]{4} ?[0-9A-Z]{4}"
)
_NUMBER = re.compile(
    r"""(?<![\w$€£¥])(?:
      [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}                                    # a UUID and a date match only
    | (?:(?:19|20)\d\d[-./][01]?\d[-./][0-3]?\d                                      # to shield their digits
        | [0-3]?\d[-./][0-3]?\d[-./](?:19|20)?\d\d)(?![-.]\d)
    | (?P<iban>[a-z]{2}\d\d(?:[a-z0-9]{11,30}|(?:[ -][a-z0-9]{4}){2,7}(?:[ -][a-z0-9]{1,3})?))
    | (?P<ip>(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?!\.\d)
        | (?:[0-9a-f]{0,4}:){2,7}(?:\d{1,3}(?:\.\d{1,3}){3}|[0-9a-f]{1,4}|:))
    | (?:(?P<american>(?:\+?1[ .-]?)?(?:\(\d{3}\)[ -]?|\d{3}[./–-])\d{3}[ .–-]\d{4}(?![-.]\d))
        | (?<!\d[.,:])(?P<digits>(?:\+\ ?|\(\+?(?=\d{1,5}\)))?\d(?:(?:[ .-]|\ ?\(|\)[ .-]?)?\d){6,40})
          (?!%|\.\d|[,:]\d\d\d?\b))
      (?:\ ?(?:x|ext\.?\ ?)\d{1,5})?
    )(?!\w)""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_PHONE_CUE = re.compile(
    r"(?:[☎📞📱📲]|\b(?:(?:tele|cell)?phone[sd]?|tel|ph|mob(?:ile)?|cell|fax|desk|office|call(?:s|ing)?|dial|ring|text"
    r"|txt|sms|whatsapp|contact|reach|messages?|hotline|(?:my|his|her|our|your|ur|new|this) (?:number|num|no))\b)"
    r"\D{0,25}$",
    re.IGNORECASE,
)
_CARD_CUE = re.compile(r"\b(?:card|cc|visa|amex|mastercard|account|acct|iban|ssn|security)\b\D{0,25}$", re.IGNORECASE)
_OTHER_CUE = re.compile(
    r"(?:\b(?:isbn(?:-1[03])?|issn|doi|arxiv|version|ver|v|build|release|kernel|section|order|invoice|ticket|bug|id|zip"
    r"|score[sd]?|timestamp|usd|eur|rs|pages?|pp)\b(?: is| was| of| no| number)?[ :.#]*|[$€£¥] |10\.\d{4}/)$",
    re.IGNORECASE,
)
_NEVER_A_PHONE = re.compile(r"\+?\d+\.\d+|1\d{3}-[12]\d{3}|20\d\d-20\d\d|[1-9][\d .]*000[ .]?000")
_UNLIKELY_PHONE = re.compile(
    r"""(?=.*[ (-]).*\..* | [^(]*\(.{0,5}[^)]{5,} | .*[ .-]\d | \d{5}-\d{4}        # rows of figures, ZIP codes
    | (?:1[5-9]|20)\d\d(?:[ ()-]+(?:(?:1[5-9]|20)\d\d|\d\d?))+                     # years
    | \d\d?[ -](?:1[5-9]|20)\d\d(?:[ -]\d{1,4})? | (?:19|20)\d{6}\D\d+
    | [1-9]\d?(?:[ .]\d{3}){2} | [1-9]\d{0,2}(?:[ .]\d{3})*[ .]000 | \d+0-\d+00    # thousands, round ranges
    | \d+-\d+(?:\ \(?\d+-\d+\)?|\ ?\(\d\d?\)?)+ | (?:\d\d?[ .-])*\d(?:[ .-]\d\d?){2,}  # scores, counting
    | [1-9]\d(?:[ -]\d\d){5,}
    """,
    re.VERBOSE,
)
_CARD = re.compile(r"\d{8,19}|\d{4}(?:[ .-]\d{3,6}){2,4}")


def _luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) << place % 2, 10)) for place, digit in enumerate(reversed(digits))) % 10 == 0


def _without_iban(text: str) -> str:
    """Short words after an IBAN look like more of its groups, so the checksum says where it ends."""
    for end in reversed([group.end() for group in re.finditer(r"\w+", text) if group.end() >= 15]):
        code = re.sub("[ -]", "", text[:end])
        if int("".join(str(int(sign, 36)) for sign in code[4:] + code[:4])) % 97 == 1:
            return _ACCOUNT + text[end:]
    mistyped = re.match(r"[A-Z]{2}\d\d ?(?:[A-Z]{4})?(?:[ -]?\d){10,}\b", text)
    return _ACCOUNT + text[mistyped.end() :] if mistyped else text[:4] + _NUMBER.sub(_replacement, text[4:])


def _kind(number: str, before: str) -> str | None:
    """The placeholder, if any, for a run of digits and separators that follows the text `before`."""
    digits, called, other = re.sub(r"\D", "", number), _PHONE_CUE.search(before), _OTHER_CUE.search(before)
    if _CARD.fullmatch(number) and not (called and len(digits) < 14 and not _CARD_CUE.search(before)):
        checked = len(digits) >= 12 and digits[0] != "1" and _luhn(digits) and not other
        if checked or _CARD_CUE.search(before) or re.fullmatch(r"[3-6]\d{3}(?:[ -]\d{4}){3}", number):
            return _ACCOUNT
    if re.fullmatch(r"\d{3}-\d\d-\d{4}", number) and not called:
        return _ACCOUNT  # a social security number
    if len(digits) > 15 or other or _NEVER_A_PHONE.fullmatch(number):
        return None
    if called or number[0] == "+":
        return _PHONE
    if number.isdigit():
        return _PHONE if re.fullmatch(r"0\d{8,12}|1?[2-9]\d{9}", number) and not before.endswith("#") else None
    return None if _UNLIKELY_PHONE.fullmatch(number) else _PHONE


def _replacement(match: re.Match[str]) -> str:
    text, before = match[0], match.string[max(0, match.start() - 45) : match.start()]
    if match["iban"]:
        return _without_iban(text)
    if match["american"]:
        return text if _OTHER_CUE.search(before) else _PHONE
    if match["ip"]:
        try:
            ipaddress.ip_address(re.sub(r"\b0+(?=\d)", "", text))
        except ValueError:
            return (":" not in text and len(text) > 10 and _kind(text, before)) or text
        return _IP if re.search(r"\d", text) and not _OTHER_CUE.search(before) else text
    if not (number := match["digits"]):
        return text
    if kind := _kind(number, before):
        return kind
    # Too many digits may be two things side by side: a card and its expiry date, or two phones.
    for gap in reversed([gap.start() for gap in re.finditer(" ", number)]):
        head = number[:gap]
        likely = len(number) > 17 and len(head) >= 10 and re.match(r"[+0]|\d{5}|[3-6]\d{3}", head)
        if likely and (kind := _kind(head, before)):
            return kind + _NUMBER.sub(_replacement, text[gap:])
    return text


def scrub(texts: pl.Series) -> pl.Series:
    """Turn links, emails, handles, phone numbers, IP addresses and account numbers into one placeholder each."""
    for pattern, replacement in _ADDRESSES:
        texts = texts.str.replace_all(pattern, replacement)
    return mend(texts, _MAYBE_NUMBER, lambda text: _NUMBER.sub(_replacement, text))
