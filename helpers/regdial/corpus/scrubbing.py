"""Replace what reaches a person with a placeholder. Speakers' names are hidden earlier, by `reading/names.py`.

Links, emails and handles have a shape of their own. A number is judged by its checksum, the words before it, and the
numbering plans in `phonenumbers`, which is slow and so sees only candidates. Where those leave a number open, as with
`9469 9966`, it is scrubbed. The patterns are in `data/patterns.toml`.
"""

import ipaddress
import re
from contextlib import suppress
from types import SimpleNamespace

import polars as pl

from regdial.corpus.packaged_data import PATTERNS
from regdial.corpus.repair import fix_matching
from regdial.placeholders import PLACEHOLDERS

_PHONE, _IP, _ACCOUNT = PLACEHOLDERS[3:]

_ADDRESSES = [
    (re.sub(r"\{([A-Z]{2,})\}", lambda name: PATTERNS["parts"][name[1]], pattern), placeholder)
    for pattern, placeholder in PATTERNS["addresses"]
]
_NUMBERS = SimpleNamespace(**{name: re.compile(rule) for name, rule in PATTERNS["numbers"].items() if name != "maybe"})
_DASHES = re.compile("[\u2010-\u2015\u2212\u2e3a\ufe58\ufe63\uff0d]")
# Whose numbers are known without a country code: those that are dialled with a 0 first, and those that are not.
_WITH_A_ZERO, _WITHOUT = ("GB", "IN", "AU", "DE", "FR", "NG", "PK", "PH", "ZA"), ("US", "IN")


def _is_dialled(number: str) -> bool:
    """Whether some country has given out such a number."""
    import phonenumbers

    digits = re.sub(r"\D", "", number)
    for region in (None,) if "+" in number else _WITH_A_ZERO if digits[0] == "0" else _WITHOUT:
        with suppress(phonenumbers.NumberParseException):
            parsed = phonenumbers.parse(number, region)
            if region == "IN" and phonenumbers.number_type(parsed) != phonenumbers.PhoneNumberType.MOBILE:
                continue  # its fixed lines cover nearly any ten digits
            if len(digits) >= 9 and phonenumbers.is_valid_number(parsed):
                return True
    return False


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


def _kind(number: str, before: str, doubtful: bool = False) -> str | None:
    """The placeholder, if any, for a number after the text `before`. If `doubtful`, its shape is not enough."""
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
    if number.isdigit() and before.endswith("#"):
        return None
    shaped = (
        re.fullmatch(r"0\d{8,12}|1?[2-9]\d{9}", number)
        if number.isdigit()
        else not _NUMBERS.unlikely_phone.fullmatch(number)
    )
    grouped = re.fullmatch(r"[(0].*|\d{3,}(?:\D+\d{3,})*", number)  # unlike a row of scores or years
    return _PHONE if (shaped and not doubtful) or (len(digits) >= 9 and grouped and _is_dialled(number)) else None


def _replacement(match: re.Match[str], ranged: bool = False) -> str:
    """What stands for a candidate. It is `ranged` if it was typed with a long dash, as ranges are."""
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
    if match["joined"]:
        kind = _kind(match["joined"], f"{before}{match['word']} ", doubtful=True)
        return match["word"] + kind if kind else text
    if not (number := match["digits"] or match["doubtful"]):
        return text
    if kind := _kind(number, before, ranged or bool(match["doubtful"])):
        return kind
    # Too many digits may be two things side by side: a card and its expiry date, or two phones.
    for gap in reversed([gap.start() for gap in re.finditer(" ", number)]):
        head = number[:gap]
        likely = len(number) > 17 and len(head) >= 10 and re.match(r"[+0]|\d{5}|[3-6]\d{3}", head)
        if likely and (kind := _kind(head, before)):
            return kind + _NUMBERS.any.sub(_replacement, text[gap:])
    return text


def _without_numbers(text: str) -> str:
    """Numbers are looked for with every dash as a hyphen, and what is no number keeps its own dashes."""
    pieces, done = [], 0
    for match in _NUMBERS.any.finditer(_DASHES.sub("-", text)):
        ranged = bool(re.fullmatch(r"[\d .]+[–—][\d .]+", text[match.start() : match.end()]))
        if (found := _replacement(match, ranged)) != match[0]:
            pieces += [text[done : match.start()], found]
            done = match.end()
    return "".join(pieces) + text[done:]


def scrub(texts: pl.Series) -> pl.Series:
    """Turn links, emails, handles, phone numbers, IP addresses and account numbers into one placeholder each."""
    for pattern, replacement in _ADDRESSES:
        texts = texts.str.replace_all(pattern, replacement)
    return fix_matching(texts, PATTERNS["numbers"]["maybe"], _without_numbers)
