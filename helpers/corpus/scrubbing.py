"""Replace what identifies or reaches a person with a placeholder. Names and street addresses remain.

Links, emails and handles have a shape of their own. A number is judged by its shape, its checksum and the words
before it; where those leave it open, as with `9469 9966`, it is scrubbed. The patterns are in `data/patterns.toml`.
"""

import ipaddress
import re
from types import SimpleNamespace

import polars as pl

from .markers import PATTERNS
from .repair import mend

PLACEHOLDERS = ("<|user|>", "<|url|>", "<|email|>", "<|phone|>", "<|ip|>", "<|account|>")
_PHONE, _IP, _ACCOUNT = PLACEHOLDERS[3:]

_ADDRESSES = [
    (re.sub(r"\{([A-Z]{2,})\}", lambda name: PATTERNS["parts"][name[1]], pattern), placeholder)
    for pattern, placeholder in PATTERNS["addresses"]
]
_NUMBERS = SimpleNamespace(**{name: re.compile(pattern) for name, pattern in PATTERNS["numbers"].items()})


def _luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) << place % 2, 10)) for place, digit in enumerate(reversed(digits))) % 10 == 0


def _without_iban(text: str) -> str:
    """Short words after an IBAN look like more of its groups, so the checksum says where it ends."""
    for end in reversed([group.end() for group in re.finditer(r"\w+", text) if group.end() >= 15]):
        code = re.sub("[ -]", "", text[:end])
        if int("".join(str(int(sign, 36)) for sign in code[4:] + code[:4])) % 97 == 1:
            return _ACCOUNT + text[end:]
    mistyped = re.match(r"[A-Z]{2}\d\d ?(?:[A-Z]{4})?(?:[ -]?\d){10,}\b", text)
    return _ACCOUNT + text[mistyped.end() :] if mistyped else text[:4] + _NUMBERS.any.sub(_replacement, text[4:])


def _kind(number: str, before: str) -> str | None:
    """The placeholder, if any, for a run of digits and separators that follows the text `before`."""
    digits = re.sub(r"\D", "", number)
    called, paid, other = (cue.search(before) for cue in (_NUMBERS.phone_cue, _NUMBERS.card_cue, _NUMBERS.other_cue))
    if _NUMBERS.card.fullmatch(number) and not (called and len(digits) < 14 and not paid):
        checked = len(digits) >= 12 and digits[0] != "1" and _luhn(digits) and not other
        if checked or paid or re.fullmatch(r"[3-6]\d{3}(?:[ -]\d{4}){3}", number):
            return _ACCOUNT
    if re.fullmatch(r"\d{3}-\d\d-\d{4}", number) and not called:
        return _ACCOUNT  # a social security number
    if len(digits) > 15 or other or _NUMBERS.never_a_phone.fullmatch(number):
        return None
    if called or number[0] == "+":
        return _PHONE
    if number.isdigit():
        return _PHONE if re.fullmatch(r"0\d{8,12}|1?[2-9]\d{9}", number) and not before.endswith("#") else None
    return None if _NUMBERS.unlikely_phone.fullmatch(number) else _PHONE


def _replacement(match: re.Match[str]) -> str:
    text, before = match[0], match.string[max(0, match.start() - 45) : match.start()]
    if match["iban"]:
        return _without_iban(text)
    if match["american"]:
        return text if _NUMBERS.other_cue.search(before) else _PHONE
    if match["ip"]:
        try:
            ipaddress.ip_address(re.sub(r"\b0+(?=\d)", "", text))
        except ValueError:
            return (":" not in text and len(text) > 10 and _kind(text, before)) or text
        return _IP if re.search(r"\d", text) and not _NUMBERS.other_cue.search(before) else text
    if not (number := match["digits"]):
        return text
    if kind := _kind(number, before):
        return kind
    # Too many digits may be two things side by side: a card and its expiry date, or two phones.
    for gap in reversed([gap.start() for gap in re.finditer(" ", number)]):
        head = number[:gap]
        likely = len(number) > 17 and len(head) >= 10 and re.match(r"[+0]|\d{5}|[3-6]\d{3}", head)
        if likely and (kind := _kind(head, before)):
            return kind + _NUMBERS.any.sub(_replacement, text[gap:])
    return text


def scrub(texts: pl.Series) -> pl.Series:
    """Turn links, emails, handles, phone numbers, IP addresses and account numbers into one placeholder each."""
    for pattern, replacement in _ADDRESSES:
        texts = texts.str.replace_all(pattern, replacement)
    return mend(texts, _NUMBERS.maybe.pattern, lambda text: _NUMBERS.any.sub(_replacement, text))
