"""Find the swaps of a table that fit a text, and make them. Names, quotations and stand-ins are passed over."""

import re
from collections.abc import Iterable
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple

from regdial.dials.words import emoji_pattern
from regdial.rewriting.hiding import QUOTATION
from regdial.rewriting.tables import WORD_START, Swap, pattern, read_table

MASK = '"'
LOOK_BACK = 40  # characters of context that a condition sees
_FOLD = str.maketrans(ascii_uppercase + "’", ascii_lowercase + "'")  # unlike `lower`, it keeps every position
_VERBATIM = re.compile(rf"(?=\W)(?:{QUOTATION})|(?<=\{{)[a-z](?=\}})")
_JOINED = re.compile(r"[\w&/+=*^|(-]|['.]\w| [&+=*/<>] ")  # after a source: R&D, u-turn, i.e., n + 1
_TEXT_START = re.compile(r"\W*")
_SENTENCE_BREAK = re.compile(r"(?<!\.)[.!?]\s[^\w.,;:}]*$|[!?]\s+$")


class Edit(NamedTuple):
    """Put `new` in place of a span; an empty one drops it. Of several edits, those of the lowest `rank` go first."""

    start: int
    end: int
    new: str
    rank: int = 0


@lru_cache(maxsize=32)
def fold_and_mask(text: str) -> str:
    """Lower the text's case, and mask quotations, stand-ins and words that are only mentioned. Positions are kept."""
    masked = _VERBATIM.sub(lambda span: MASK * len(span[0]), text).translate(_FOLD)
    masked = pattern(r"\b($MENTION_BEFORE)(\w+)").sub(lambda found: found[1] + MASK * len(found[2]), masked)
    if not pattern("$MENTION_AFTER").search(masked):  # a much quicker search than the next
        return masked
    return pattern(r"\b\w++(?=$MENTION_AFTER)").sub(lambda word: MASK * len(word[0]), masked)


@lru_cache(maxsize=32)
def find_words(text: str) -> list[tuple[int, str]]:
    """List where each word that may be edited starts, with its lower-case letters up to any apostrophe."""
    return [(word.start(), word[0]) for word in WORD_START.finditer(fold_and_mask(text))]


def ends_in_abbreviation(text: str) -> bool:
    """Tell whether the last full stop of `text` may belong to a word such as "approx.", and so end no sentence."""
    return bool(pattern(r"$DOTTED\.\W*$").search(text[-LOOK_BACK:].lower()))


def opens_sentence(text: str, start: int) -> bool:
    if _TEXT_START.fullmatch(text, 0, start):
        return True
    before = text[max(0, start - LOOK_BACK) : start]
    return bool(_SENTENCE_BREAK.search(before)) and not ends_in_abbreviation(before)


def is_name(text: str, start: int, end: int) -> bool:
    """Tell whether the capitals of a span may be those of a name or of initials."""
    span = text[start:end]
    if span.islower():
        return False
    span = re.sub(r"^I\b", "i", span)
    key = fold_and_mask(text)[start:end]
    if span == span.lower() or pattern("$NEVER_NAME").fullmatch(key):
        return False
    has_inner_capital = span[1:] != span[1:].lower()
    if has_inner_capital or not opens_sentence(text, start) or pattern("$MAYBE_NAME").fullmatch(key):
        return True
    return bool(re.match(r" (?!I\b|\w+day\b)[A-Z]", text[end:]))


def _fits(swap: Swap, masked: str, start: int) -> bool:
    end = start + len(swap.source)
    if not masked.startswith(swap.source, start) or _JOINED.match(masked, end):
        return False
    if swap.after and not pattern(swap.after).match(masked, end):
        return False
    return not swap.before or bool(pattern(swap.before).search(masked, max(0, start - LOOK_BACK), start))


def find_swaps(text: str, table_name: str) -> list[Edit]:
    """List every swap of a table that fits the text, from left to right."""
    table = read_table(table_name)
    masked = fold_and_mask(text)
    edits = []
    end = 0
    for start, word in find_words(text):
        if word not in table or start < end:
            continue
        swap = next((swap for swap in table[word] if _fits(swap, masked, start)), None)
        if swap is None:
            continue
        end = start + len(swap.source)
        if swap.new != "=" and not is_name(text, start, end):
            edits.append(Edit(start, end, "" if swap.new == "-" else swap.new, swap.rank))
    return edits


def best_edits(edits: Iterable[Edit], count: int | None) -> list[Edit]:
    """Take the `count` edits of the lowest rank, or all if it is None."""
    return sorted(edits, key=lambda edit: edit.rank)[:count]


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Make the edits, unless no word would be left."""
    result = text
    for edit in sorted(edits, reverse=True):
        left = result[: edit.start]
        old = result[edit.start : edit.end]
        right = result[edit.end :]
        result = _replace_span(left, old, edit.new, right) if edit.new else _drop_span(left, old, right)
    return result if re.search(r"\w", result) else text


def apply_tables(text: str, *table_names: str) -> str:
    """Make every swap that fits, one table after another."""
    for name in table_names:
        if edits := find_swaps(text, name):
            text = apply_edits(text, edits)
    return text


def _replace_span(left: str, old: str, new: str, right: str) -> str:
    """Put `new` between `left` and `right`, with the capital, apostrophe, commas and article that it needs there."""
    only_lowers_case = old.lower().replace("’", "'") == new
    if old[0].isupper() and not only_lowers_case and opens_sentence(left, len(left)):
        new = new[0].upper() + new[1:]
    if "’" in left + old + right:
        new = new.replace("'", "’")
    if new.endswith(","):
        left = _add_comma(left)
        if not re.match(r" [\w{]", right):
            new = new.removesuffix(",")
    return _match_article(left, old, new) + new + right


def _add_comma(left: str) -> str:
    ends_in_word = re.search(r"[\w}] $", left[-2:])
    if ends_in_word and not pattern("(?:$LINK|just|$FILLER) $").search(left[-12:].lower()):
        return left[:-1] + ", "
    return left


def _match_article(left: str, old: str, new: str) -> str:
    """Turn a last "a" of `left` into "an", or back, if the word after it now needs that."""
    had_vowel = old[0].lower() in "aeiou"
    has_vowel = new[0].lower() in "aeiou"
    if had_vowel == has_vowel or new.startswith("u"):
        return left
    return re.sub(r"(?<!\S)(a|^A)n? $", r"\1n " if has_vowel else r"\1 ", left)


def _drop_span(left: str, old: str, right: str) -> str:
    """Close the gap, with the comma, full stop or capital that the dropped span stood in for."""
    if left.endswith("(") and right.startswith(")"):
        left = left[:-1]
        right = right[1:]
    if not re.search(r"[\w}]", left) or re.search(r"[.!?:] +$", left[-4:]):
        return _drop_opening(left, old, right)
    stem = left.rstrip(" ,")
    if not re.match(r" *[\w{]", right):
        return left + right if emoji_pattern().match(right) else stem + right
    right = right.lstrip()
    had_comma = "," in left[len(stem) :]
    mark = "," if had_comma else _mark_between(stem, old, right)
    return f"{stem}{mark} {right}"


def _drop_opening(left: str, old: str, right: str) -> str:
    right = re.sub(r"^[,.!?:]*(?: +|$)", "", right)
    if old[0].isupper() and re.match(r"[a-z']+\b", right):
        right = right[0].upper() + right[1:]
    return left + right if right else left.rstrip()


def _mark_between(left: str, old: str, right: str) -> str:
    """Choose the mark that keeps two clauses apart once the word or emoji between them has gone."""
    if not re.match(r"[\w}]", left[-1]) or pattern("(?:$LINK|$FILLER|$WH)$").search(left[-12:].lower()):
        return ""
    was_emoji = not old.isascii()
    if was_emoji and re.match(r"(?!I\b)[A-Z]", right):
        return "."
    ended_clause = was_emoji or pattern("$LAUGH|smh").match(old.lower())
    opens_clause = pattern("$NEW" if ended_clause else "$CLAUSE").match(fold_and_mask(right))
    return "," if opens_clause else ""
