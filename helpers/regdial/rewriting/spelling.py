"""Swap, drop and respell words by the tables in edits.txt. Names, numbers, quotations and stand-ins are passed over."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple

from wordfreq import word_frequency

from regdial.dials.words import classify_token, emoji_pattern

_FOLD = str.maketrans(ascii_uppercase + "’", ascii_lowercase + "'")  # unlike `lower`, it keeps every position
_VERBATIM = re.compile(r'"[^"]*"|“[^”]*”|(?<=\{)[a-z](?=\})')
_MENTIONED = re.compile(r"\b((?:type|reply with|word|code|coupon|password)(?: is)?:? )(?!the |is |u\b|ur )(\w+)")
_WORD_START = re.compile(r"(?<![\w'&/+=*$#@-])(?<!\w\.)'?[a-z0-9]+")
_JOINED = re.compile(r"[\w&/+=*-]|['.]\w| [&+=*/<>] ")  # after a source: R&D, u-turn, i.e., n + 1
_OPENING = re.compile(r"(?:^\W*|(?<!\.\.)(?<!\b[a-zA-Z]\.)(?<=[.!?])\W*\s)$")
_TITLE = re.compile(r"\b(?:mrs?|ms|dr|st|vs|etc|approx|incl|min|max|no|dept|ft|oz|lbs?|hrs?)\. $", re.IGNORECASE)
_SENTENCE_START = re.compile(r"(?:^\W*|[.!?]\s+)([A-Za-z][A-Za-z'’]*)(?![\w&/-]|\.\w)")
_RUN = re.compile(r"([a-z])\1\1+", re.IGNORECASE)
_LOOK_BACK = 40  # characters of context that a swap's condition sees


class Edit(NamedTuple):
    """Put `new` in place of a span; an empty one drops it. Of several edits, those of the lowest `rank` go first."""

    start: int
    end: int
    new: str
    rank: int = 0


class Swap(NamedTuple):
    source: str
    new: str
    before: str
    after: str
    rank: int


@cache
def _tables() -> tuple[dict[str, str], dict[str, dict[str, list[Swap]]]]:
    """The named patterns, and each table's swaps by the first word of their source."""
    names: dict[str, str] = {}
    tables: dict[str, dict[str, list[Swap]]] = {}
    for rank, line in enumerate(Path(__file__).with_name("edits.txt").read_text(encoding="utf-8").splitlines()):
        if named := re.fullmatch(r"\$(\w+)(:| =) (.*)", line):
            name, kind, body = named.groups()
            names[name] = rf"(?<![\w'])(?:{'|'.join(body.split())})(?![\w'])" if kind == ":" else body
        elif line.startswith("["):
            table = tables[line.strip("[]")] = {}
        elif line and not line.startswith("#"):
            conditional = re.fullmatch(r"(.*) if (?=.*(?<!\S)_(?!\S))(.*?) ?(?<!\S)_ ?(.*)", line)
            listed, before, after = conditional.groups() if conditional else (line, "", "")
            for sources, new in (swap.split(" > ") for swap in listed.split("; ")):
                for source in sources.split("|"):
                    swap = Swap(source, new, before and f"(?:{before}) *$", after and f" *(?:{after})", rank)
                    table.setdefault(_WORD_START.findall(source)[0], []).append(swap)
    for table in tables.values():
        for swaps in table.values():
            swaps.sort(key=lambda swap: -len(swap.source))
    return names, tables


@cache
def pattern(source: str) -> re.Pattern[str]:
    """A regular expression in which `$NAME` is a pattern from edits.txt. It is meant for `folded` text."""
    return re.compile(re.sub(r"\$([A-Z_]+)", lambda at: f"(?:{pattern(_tables()[0][at[1]]).pattern})", source))


def entry(table: str, word: str) -> str | None:
    """What a table gives for one word, whatever its context."""
    return next((swap.new for swap in _tables()[1][table].get(word, ())), None)


@lru_cache(maxsize=8)
def folded(text: str) -> str:
    """The text in lower case, position for position, with quotations, stand-ins and words to be typed blanked."""
    low = _VERBATIM.sub(lambda at: '"' * len(at[0]), text.translate(_FOLD))
    return _MENTIONED.sub(lambda at: at[1] + '"' * len(at[2]), low)


@lru_cache(maxsize=8)
def words(text: str) -> list[tuple[int, str]]:
    """Where each word that may be edited starts, and its folded letters up to any apostrophe."""
    return [(at.start(), at[0]) for at in _WORD_START.finditer(folded(text))]


def opens_sentence(text: str, start: int) -> bool:
    window = max(0, start - _LOOK_BACK)
    return bool(_OPENING.search(text, window, start)) and not _TITLE.search(text, window, start)


def is_name(text: str, start: int, end: int) -> bool:
    """Whether the capitals of a span may be those of a name or of initials."""
    span, key = re.sub(r"^I\b", "i", text[start:end]), folded(text)[start:end]
    if span == span.lower() or pattern("$NEVER_NAME").fullmatch(key):
        return False
    if span[1:] != span[1:].lower() or not opens_sentence(text, start) or pattern("$MAYBE_NAME").fullmatch(key):
        return True
    return bool(re.match(r" (?!I\b|\w+day\b)[A-Z]", text[end:]))


def swaps(text: str, name: str) -> list[Edit]:
    """Every swap of the table `name` that fits the text, from left to right."""
    table, low, found, reached = _tables()[1][name], folded(text), [], 0
    for start, word in words(text):
        for swap in table.get(word, ()) if start >= reached else ():
            end = start + len(swap.source)
            if not low.startswith(swap.source, start) or _JOINED.match(low, end):
                continue
            if swap.after and not pattern(swap.after).match(low, end):
                continue
            if swap.before and not pattern(swap.before).search(low, max(0, start - _LOOK_BACK), start):
                continue
            if swap.new != "=" and not is_name(text, start, end):
                found.append(Edit(start, end, "" if swap.new == "-" else swap.new, swap.rank))
            reached = end
            break
    return found


def applied(text: str, edits: Sequence[Edit]) -> str:
    """The text with these edits made, unless no word would be left."""
    result = text
    for start, end, new, _ in sorted(edits, reverse=True):
        left, old, right = result[:start], result[start:end], result[end:]
        result = _replaced(left, old, new, right) if new else _dropped(left, old, right)
    return result if re.search(r"\w", result) else text


def swapped(text: str, *tables: str) -> str:
    for table in tables:
        text = applied(text, swaps(text, table))
    return text


def _replaced(left: str, old: str, new: str, right: str) -> str:
    if old[0].isupper() and old.lower().replace("’", "'") != new and opens_sentence(left, len(left)):
        new = new[0].upper() + new[1:]
    if "’" in left + old + right:
        new = new.replace("'", "’")
    if new.endswith(","):
        new = new if re.match(r" [\w{]", right) else new[:-1]
        if re.search(r"[\w}] $", left[-2:]) and not pattern("(?:$LINK|just|$FILLER) $").search(left[-12:].lower()):
            left = left[:-1] + ", "
    if (old[0].lower() in "aeiou") != (new[0].lower() in "aeiou") and not new.startswith("u"):
        left = re.sub(r"(?<!\S)(a|^A)n? $", r"\1n " if new[0].lower() in "aeiou" else r"\1 ", left)
    return left + new + right


def _dropped(left: str, old: str, right: str) -> str:
    """Close the gap, with the comma, full stop or capital that the dropped span stood in for."""
    if left.endswith("(") and right.startswith(")"):
        left, right = left[:-1], right[1:]
    if not re.search(r"[\w}]", left) or re.search(r"[.!?:] +$", left[-4:]):
        right = re.sub(r"^[,.!?:]*(?: +|$)", "", right)
        if old[0].isupper() and re.match(r"[a-z']+\b", right):
            right = right[0].upper() + right[1:]
        return left + right if right else left.rstrip()
    stem = left.rstrip(" ,")
    if not re.match(r" *[\w{]", right):
        return (left if right and emoji_pattern().match(right) else stem) + right
    right, mark = right.lstrip(), "," if "," in left[len(stem) :] else ""
    if not mark and re.match(r"[\w}]", stem[-1]) and not pattern("(?:$LINK|$FILLER|$WH)$").search(stem[-12:].lower()):
        if not old.isascii() and re.match(r"(?!I\b)[A-Z]", right):
            mark = "."
        elif pattern("$CLAUSE" if old.isascii() else "$NEW").match(folded(right)):
            mark = ","
    return f"{stem}{mark} {right}"


@lru_cache(maxsize=4096)
def unstretched(word: str) -> str | None:
    """The commonest word that a stretched one may stand for, if there is any."""
    parts = _RUN.split(word)  # the odd parts are the letters that ran
    if len(parts) > 9 or (word.isupper() and len(set(word)) == 1):  # OOO is "out of office"
        return None
    choices = [(part, part * 2) if at % 2 else (part,) for at, part in enumerate(parts)]
    spellings = ["".join(choice) for choice in product(*choices)]
    best = max(spellings, key=lambda spelling: word_frequency(spelling, "en"))
    wanted = entry("stretched words", best.lower())
    best = next((spelling for spelling in spellings if spelling.lower() == wanted), best)
    return best if len(best) > 1 and word_frequency(best, "en") else None


def stretches(text: str) -> Iterator[Edit]:
    """An edit that undoes each stretched word."""
    for start, word in words(text) if _RUN.search(text) else ():
        written = text[start : start + len(word)]
        name = written.istitle() and not opens_sentence(text, start)
        if classify_token(word).runs and not name and (short := unstretched(written)):
            yield Edit(start, start + len(word), short)


def pictures(text: str) -> Iterator[Edit]:
    """An edit that drops each emoji or emote that only decorates, the last one first."""
    low = folded(text)
    for run in [] if text.isascii() else pattern(f"(?:(?:{emoji_pattern().pattern}) ?)+").finditer(low):
        left, right = low[: run.start()], low[run.end() :]
        inside = re.search(r"[\w\"}] *$", left) and re.match(r"[a-z0-9{]", text[run.end() :])
        if pattern("$NEEDS_WORD").search(left[-_LOOK_BACK:]) or (inside and not pattern("$NEW|$LINK").match(right)):
            continue
        if pattern("$VERDICT").search(run[0]) and pattern(r"$VERDICT.*\w.*$VERDICT|\? *$VERDICT|⭐⭐").search(low):
            continue
        for at in emoji_pattern().finditer(low, *run.span()):
            if "\u20e3" not in at[0]:  # a keycap is a digit
                yield Edit(*at.span(), "", -at.start())
    yield from swaps(text, "emotes")


def is_sentence(text: str) -> bool:
    """Whether the line is more than a label or an item of a list."""
    return len(re.findall(r"[\w'’]+", text)) >= 3 and bool(re.match(r"(?!\d+[.)] )[\w{]", text))


def cased(text: str) -> str:
    text = swapped(text, "proper names")
    for at in _SENTENCE_START.finditer(text):
        start = at.start(1)
        if at[1].islower() and folded(text)[start] != '"' and opens_sentence(text, start):
            text = text[:start] + text[start].upper() + text[start + 1 :]
    return text


def uncased(text: str, sentences: int | None = None) -> str:
    """Lower the capital that opens a sentence, where the word is known not to be a name."""
    for at in list(_SENTENCE_START.finditer(text))[:sentences]:
        start, end = at.span(1)
        if (sentences and start) or not text[start].isupper() or re.match(r"I\b", at[1]):
            continue
        if pattern("$NOT_A_NAME|$NEVER_NAME").match(folded(text), start) and not is_name(text, start, end):
            text = text[:start] + at[1].lower() + text[end:]
    return text


def closed(text: str) -> str:
    """Add the closing mark, unless the line could as well be a question as a statement, or ends in a link."""
    if not is_sentence(text) or not re.search(r"[\w%]$", text) or re.search(r"[:;<x][DPp3]$", text):
        return text
    last = re.split(r"[.!?] ", folded(text))[-1]
    if pattern("(?:^(?:$FILLER,? |so |but |and )*|, (?!wh))$QUESTION").search(last):
        return text + "?"
    unsure = pattern(
        r"(?:$WH|(?:you|u) (?:\w+ing|good|ok|okay|there|still|sure|ready|free|up|in|want|got)\b|any\b|want)"
    )
    return text if unsure.match(last) or pattern(", (?!who)$QUESTION").search(last) else text + "."


def unclosed(text: str) -> str:
    return re.sub(r"(?<!\.\w)(?<!\.)(?<!\betc)\.$", "", text)
