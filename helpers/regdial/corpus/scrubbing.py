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
from regdial.corpus.repair import fix_matching, replace_each
from regdial.placeholders import PLACEHOLDERS

_PHONE, _IP, _ACCOUNT = PLACEHOLDERS[3:]

_ADDRESSES = [
    (re.sub(r"\{([A-Z]{2,})\}", lambda name: PATTERNS["parts"][name[1]], pattern), placeholder)
    for pattern, placeholder in PATTERNS["addresses"]
]
_NUMBERS = SimpleNamespace(**{name: re.compile(rule) for name, rule in PATTERNS["numbers"].items() if name != "maybe"})
_DASHES = re.compile("[\u2010-\u2015\u2212\u2e3a\ufe58\ufe63\uff0d]")
_CUE_CHARS = 45  # how far before a number a word such as "call" or "order" counts
# Whose numbers are known without a country code: those that are dialled with a 0 first, and those that are not.
_WITH_A_ZERO = ("GB", "IN", "AU", "DE", "FR", "NG", "PK", "PH", "ZA")
_WITHOUT_A_ZERO = ("US", "IN")


def _is_dialled(number: str) -> bool:
    """Whether some country has given out such a number."""
    import phonenumbers

    digits = re.sub(r"\D", "", number)
    regions: tuple[str | None, ...] = _WITHOUT_A_ZERO
    if "+" in number:
        regions = (None,)
    elif digits[0] == "0":
        regions = _WITH_A_ZERO
    for region in regions:
        with suppress(phonenumbers.NumberParseException):
            parsed = phonenumbers.parse(number, region)
            if region == "IN" and phonenumbers.number_type(parsed) != phonenumbers.PhoneNumberType.MOBILE:
                continue  # its fixed lines cover nearly any ten digits
            if len(digits) >= 9 and phonenumbers.is_valid_number(parsed):
                return True
    return False


def _passes_luhn(digits: str) -> bool:
    """Check a card's number: with every second digit from the right doubled, all the digits add up to tens."""
    total = 0
    for place, digit in enumerate(reversed(digits)):
        value = 2 * int(digit) if place % 2 else int(digit)
        total += value // 10 + value % 10
    return total % 10 == 0


def _passes_iban_check(iban: str) -> bool:
    code = re.sub("[ -]", "", iban)
    rotated = code[4:] + code[:4]
    digits = "".join(str(int(sign, 36)) for sign in rotated)  # A is 10, and Z is 35
    return int(digits) % 97 == 1


def _scrub_iban(text: str) -> str:
    """Short words after an IBAN look like more of its groups, so the checksum says where it ends."""
    ends = [group.end() for group in re.finditer(r"\w+", text) if group.end() >= 15]
    for end in reversed(ends):
        if _passes_iban_check(text[:end]):
            return _ACCOUNT + text[end:]
    if mistyped := re.match(r"[A-Z]{2}\d\d ?(?:[A-Z]{4})?(?:[ -]?\d){10,}\b", text):
        return _ACCOUNT + text[mistyped.end() :]
    return text[:4] + _NUMBERS.any.sub(_scrub_candidate, text[4:])


def _is_card(number: str, digits: str, before: str) -> bool:
    if not _NUMBERS.card.fullmatch(number):
        return False
    if _NUMBERS.card_cue.search(before):
        return True
    if len(digits) < 14 and _NUMBERS.phone_cue.search(before):
        return False
    if re.fullmatch(r"[3-6]\d{3}(?:[ -]\d{4}){3}", number):
        return True
    return len(digits) >= 12 and digits[0] != "1" and _passes_luhn(digits) and not _NUMBERS.other_cue.search(before)


def _has_phone_shape(number: str) -> bool:
    if number.isdigit():
        return bool(re.fullmatch(r"0\d{8,12}|1?[2-9]\d{9}", number))
    return not _NUMBERS.unlikely_phone.fullmatch(number)


def _is_phone(number: str, digits: str, before: str, doubtful: bool) -> bool:
    if len(digits) > 15 or _NUMBERS.other_cue.search(before) or _NUMBERS.never_a_phone.fullmatch(number):
        return False
    if number[0] == "+" or _NUMBERS.phone_cue.search(before):
        return True
    if number.isdigit() and before.endswith("#"):
        return False
    if not doubtful and _has_phone_shape(number):
        return True
    grouped = re.fullmatch(r"[(0].*|\d{3,}(?:\D+\d{3,})*", number)  # unlike a row of scores or years
    return len(digits) >= 9 and bool(grouped) and _is_dialled(number)


def _placeholder_for(number: str, before: str, doubtful: bool = False) -> str | None:
    """The placeholder, if any, for a number after the text `before`. If `doubtful`, its shape is not enough."""
    digits = re.sub(r"\D", "", number)
    if _is_card(number, digits, before):
        return _ACCOUNT
    if re.fullmatch(r"\d{3}-\d\d-\d{4}", number) and not _NUMBERS.phone_cue.search(before):
        return _ACCOUNT  # a social security number
    return _PHONE if _is_phone(number, digits, before, doubtful) else None


def _scrub_ip(text: str, before: str) -> str:
    """What is no address after all may be a phone number with dots."""
    try:
        ipaddress.ip_address(re.sub(r"\b0+(?=\d)", "", text))
    except ValueError:
        if ":" in text or len(text) <= 10:
            return text
        return _placeholder_for(text, before) or text
    return _IP if re.search(r"\d", text) and not _NUMBERS.other_cue.search(before) else text


def _scrub_neighbours(text: str, number: str, before: str) -> str:
    """Too many digits may be two things side by side: a card and its expiry date, or two phones."""
    if len(number) <= 17:
        return text
    gaps = [gap.start() for gap in re.finditer(" ", number)]
    for gap in reversed(gaps):
        head = number[:gap]
        if len(head) < 10 or not re.match(r"[+0]|\d{5}|[3-6]\d{3}", head):
            continue
        if placeholder := _placeholder_for(head, before):
            return placeholder + _NUMBERS.any.sub(_scrub_candidate, text[gap:])
    return text


def _scrub_candidate(match: re.Match[str], ranged: bool = False) -> str:
    """What stands for a candidate. It is `ranged` if it was typed with a long dash, as ranges are."""
    text = match[0]
    before = match.string[max(0, match.start() - _CUE_CHARS) : match.start()]
    if match["iban"]:
        return _scrub_iban(text)
    if match["american"]:
        return text if _NUMBERS.other_cue.search(before) else _PHONE
    if match["ip"]:
        return _scrub_ip(text, before)
    if match["joined"]:
        placeholder = _placeholder_for(match["joined"], f"{before}{match['word']} ", doubtful=True)
        return match["word"] + placeholder if placeholder else text
    number = match["digits"] or match["doubtful"]
    if not number:
        return text
    doubtful = ranged or bool(match["doubtful"])
    return _placeholder_for(number, before, doubtful) or _scrub_neighbours(text, number, before)


def _scrub_numbers(text: str) -> str:
    """Numbers are looked for with every dash as a hyphen, and what is no number keeps its own dashes."""
    pieces = []
    done = 0
    for match in _NUMBERS.any.finditer(_DASHES.sub("-", text)):
        ranged = bool(re.fullmatch(r"[\d .]+[–—][\d .]+", text[match.start() : match.end()]))
        scrubbed = _scrub_candidate(match, ranged)
        if scrubbed != match[0]:
            pieces += [text[done : match.start()], scrubbed]
            done = match.end()
    return "".join(pieces) + text[done:]


def scrub(texts: pl.Series) -> pl.Series:
    """Turn links, emails, handles, phone numbers, IP addresses and account numbers into one placeholder each."""
    texts = replace_each(texts, _ADDRESSES)
    return fix_matching(texts, PATTERNS["numbers"]["maybe"], _scrub_numbers)
