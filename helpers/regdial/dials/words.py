"""What counts as a token, and what one token looks like by itself.

One pattern serves Python's `re` and Polars. Its character classes are spelt out, because the two engines know different
versions of Unicode; the price is that a few non-Latin punctuation marks pass as letters.
"""

import re
import unicodedata
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import emoji

from regdial.placeholders import PLACEHOLDERS

_LETTER = (
    "0-9A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u02bb\u0300-\u0963\u0966-\u1fff\u3041-\u3296\u3400-\ud7ff\uf900-\ufdff"
    "\uff10-\uff19\uff21-\uff3a\uff41-\uff5a\U0001d400-\U0001d7ff\U00020000-\U0003ffff"
)
_INVISIBLE = (
    "\x00-\x20\x7f-\xa0\xad\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\ufe00-\ufe0f\ufeff\U000e0000-\U000e01ef"
)
_APOSTROPHES = "'\u2019\u2018\u02bc"
_TYPOGRAPHY = "©®™↔↕↖↗↘↙↩↪▪▫▶◀◻◼♀♂♠♣♦ℹⓂ‼⁉〰〽"  # emoji only when a variation selector says so
_KEYCAP_BASES = "#*0123456789"
_EMOTICON = r"[:;]['’-]?(?:[()]|[DPpOo]\b)|=\)|</?3\b|\^_\^|-_-"
_ADDRESS = (
    rf"(?:[Hh][Tt][Tt][Pp][Ss]?://|[Ww][Ww][Ww]\.)[!-~]+|(?:@|[ur]/[A-Za-z0-9_]{{2}})[A-Za-z0-9_]+"
    rf"|{'|'.join(map(re.escape, PLACEHOLDERS))}"
    r"|[A-Za-z0-9][A-Za-z0-9._+-]{0,40}(?:@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"
    r"|\.(?:com|org|net|edu|gov|io|ly|tv|co)\b(?:/[!-~]*)?)"
)
NEEDS_NORMALISING = "[\u0300-\u036f\uff01-\uff5e]"  # `normalise` leaves a text without these as it is
_FULL_WIDTH = re.compile("[\uff01-\uff5e]")
_HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_RUN = re.compile(r"([^\W\d_])\1\1+")
_PLAIN_WORDS = re.compile(r"(?!.*(.)\1{3})[a-z ]+")  # each is its own key
_NOT_STRETCHED = re.compile(
    r"([^mozh])\1\1s?|[clx]*v?i{0,3}[ab]?|[lc]?xxx(?:i[vx])|ieee|(?=.*c)(?=.*g)[acgtu]{5,}|.*\d.*"
)
_MARKS = {
    "full stop": ".。।", "exclamation": "!！", "question": "?？", "comma": ",", "colon": ":;", "dash": "-–—",
    "quote": f'"“”«»`{_APOSTROPHES}', "bracket": "()[]", "ellipsis": "…",
}  # fmt: skip
WORD_SHAPES = ("lower case", "capitalised", "all capitals", "number")
SHAPES = (*WORD_SHAPES, *_MARKS, "symbol", "placeholder", "emoji", "emoticon")
_SHAPE_OF_MARK = {mark: shape for shape, marks in _MARKS.items() for mark in marks}
_STRAIGHT_QUOTES = str.maketrans(_APOSTROPHES + "“”", "''''\"\"")
_WORD = re.compile(f"[{_APOSTROPHES}]?[{_LETTER}][{_LETTER}{_APOSTROPHES}]*")


class TokenForm(NamedTuple):
    """A token's shape, the key it is looked up by, and how many stretched letter runs it has."""

    shape: str
    key: str
    runs: int = 0


@cache
def emoji_pattern() -> re.Pattern[str]:
    """Match one whole emoji: a flag, a keycap, or pictures with their skin tones and tags, joined by ZWJ."""
    known = {sequence[0] for sequence in emoji.EMOJI_DATA} - set(_TYPOGRAPHY + _KEYCAP_BASES)
    older = "".join(sorted(first for first in known if first < "\U0001f300"))
    blocks = "\U0001f300-\U0001f64f\U0001f680-\U0001f6ff\U0001f7e0-\U0001f7ff\U0001f90c-\U0001f9ff\U0001fa70-\U0001faff"
    picture = f"[{older}{blocks}]"  # whole blocks, so that next year's emoji count too
    symbol = f"[{_TYPOGRAPHY}]"
    modifiers = "[\ufe0f\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]*"
    joined = f"(?:{picture}|{symbol}\ufe0f){modifiers}(?:\u200d(?:{picture}|{symbol}){modifiers})*"
    flag = "[\U0001f1e6-\U0001f1ff]{2}"
    keycap = "(?:[#*0-9]\ufe0f?)?\u20e3"
    return re.compile(f"{flag}|{keycap}|{joined}")


@cache
def token_pattern() -> re.Pattern[str]:
    """Match an address or placeholder, an emoji, an emoticon, a word, or one other visible symbol."""
    return re.compile(f"{_ADDRESS}|{emoji_pattern().pattern}|{_EMOTICON}|{_WORD.pattern}|[^{_INVISIBLE}]", re.ASCII)


def polars_token_pattern() -> str:
    """Spell `token_pattern` for Polars, whose word boundary follows Unicode unless told otherwise."""
    return token_pattern().pattern.replace(r"\b", r"(?-u:\b)")


def to_half_width(text: str) -> str:
    """Turn full-width letters, digits and marks into plain ones. Every character keeps its place."""
    if text.isascii() or not _FULL_WIDTH.search(text):  # searching is several times as fast as translating
        return text
    return text.translate(_HALF_WIDTH)


def normalise(text: str) -> str:
    """Turn full-width characters into plain ones, and compose decomposed accents."""
    return text if text.isascii() else unicodedata.normalize("NFC", to_half_width(text))


def classify_token(token: str) -> TokenForm:
    """Describe one token. Case, the kind of apostrophe and the length of a letter run leave its key unchanged."""
    if token.isascii() and token.isalnum():
        word = token
    elif _WORD.fullmatch(token):
        word = token.translate(_STRAIGHT_QUOTES).strip("'")
    else:
        return _classify_non_word(token)

    key = word.lower()
    runs = 0
    if _RUN.search(key) and not _NOT_STRETCHED.fullmatch(key):
        key, runs = _RUN.subn(lambda run: run[0][:3], key)

    if not word[0].isupper():
        shape = "number" if word[0].isdigit() else "lower case"
    elif word.isupper() and len(word) > 1 and word[1] != "'":  # "I" and "I'M" are only capitalised
        shape = "all capitals"
    else:
        shape = "capitalised"
    return TokenForm(shape, key, runs)


def _classify_non_word(token: str) -> TokenForm:
    if not token.isascii() and emoji_pattern().fullmatch(token):
        return TokenForm("emoji", token)
    if len(token) == 1:
        return TokenForm(_SHAPE_OF_MARK.get(token, "symbol"), token.translate(_STRAIGHT_QUOTES))
    if len(token) < 4 and re.fullmatch(_EMOTICON, token):
        return TokenForm("emoticon", token)
    return TokenForm("placeholder", "")


def unstretched(key: str) -> tuple[str, ...]:
    """List the words that a stretched one may stand for: "coool" is itself, "cool" or "col"."""
    doubled = _RUN.sub(lambda run: run[0][:2], key)
    single = _RUN.sub(lambda run: run[1], key)
    return key, doubled, single


def token_keys(text: str) -> tuple[str, ...]:
    """Split a text into tokens, and return the key of each."""
    if _PLAIN_WORDS.fullmatch(text):  # as most of a lexicon's terms are
        return tuple(text.split())
    return tuple(classify_token(token).key for token in token_pattern().findall(text))


def word_pairs(text: str) -> list[tuple[str, str]]:
    """Pair each word with the next, in lower case. Emoji and marks are passed over."""
    return list(pairwise(_WORD.findall(text.lower())))


def repeated_pairs(text: str) -> int:
    """Count the pairs of words that have come before in `text`, or that are one word twice."""
    pairs = word_pairs(text)
    return len(pairs) - len({pair for pair in pairs if pair[0] != pair[1]})
