"""Move one line towards a register by edits that keep its meaning. What no safe edit can reach stays as it is."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache

from wordfreq import word_frequency

from regdial.dials.annotator import Annotator, Measurement
from regdial.dials.reach import distance
from regdial.dials.register import MIN_TOKENS, RATE_EDGES, Register
from regdial.dials.words import classify_token, emoji_pattern, token_pattern
from regdial.rewriting import spelling
from regdial.rewriting.spelling import (
    Edit,
    applied,
    cased,
    closed,
    folded,
    is_sentence,
    pattern,
    swapped,
    swaps,
    uncased,
    unclosed,
)

_ROUNDS = 4  # of measuring and editing, since an edit for one dial can move another
_MOST_ADDED = 6  # hits of one dial in a round
_EMOTICON = re.compile(r"(?<!\S)(?:[:;]'?-?[()DPp]+|<3|xD|XD|\^_\^|-_-)(?!\S)")
_TAIL = re.compile(r"[\s.!?\u200d\u2600-\U0001faff]*$")  # closing marks and emoji
_DRAWLED = 2e-5  # the least frequency of a word that people would draw out


@lru_cache(maxsize=64)
def measured(annotator: Annotator, text: str) -> Measurement:
    """One rewrite comes back to the same few texts several times."""
    return annotator.measure(text, evidence=False)


def edited(text: str, request: Register, annotator: Annotator) -> str:
    """`text`, as near to `request` as safe edits bring it. Links and the like must already be stand-ins: `{a}`."""
    if not re.search("[a-z]", folded(text)):
        return text
    line, misses = text.strip(), dict[str, int]()
    if request.formal in (None, 3) and not any(getattr(request, dial) for dial in RATE_EDGES):  # only takes away
        return text.replace(line, _round(line, request, measured(annotator, line), first=True), 1)
    while line not in misses and len(misses) < _ROUNDS:
        misses[line] = distance(request, (now := measured(annotator, line)).levels)
        line = _round(line, request, now, first=len(misses) == 1)
    return text.replace(text.strip(), min(misses, key=misses.__getitem__), 1)


@lru_cache(maxsize=64)  # the meaning check and the vetter both ask
def plain(text: str) -> str:
    """`text` in standard spelling and without the marks of its register, for comparing meanings."""
    text = applied(text, list(spelling.stretches(text)))
    text = _without_emoticons(applied(text, list(spelling.pictures(text))))
    text = swapped(text, "apostrophes", "slang", "interjections", "abbreviations", "slang", "respellings")
    return re.sub(r"!+(?=\s|$)", ".", _tidied(text))


def _round(text: str, request: Register, now: Measurement, first: bool) -> str:
    """Take away, then set the formality, then add, so that what is added is not mended away."""
    levels = dict(now.levels.items())
    off = {dial: level for dial, level in request.items() if level != levels[dial]}
    hits = {dial: now.raw[dial] * max(now.tokens, MIN_TOKENS) / 100 for dial in RATE_EDGES}
    for dial in ("elong", "emoji", "slang", "abbrev"):
        if dial in off and off[dial] < levels[dial]:
            count = -_change(text, dial, hits[dial], off[dial]) if off[dial] else None
            text = applied(text, sorted(_removals(text, dial), key=lambda edit: edit.rank)[:count])
    if 0 in (off.get("abbrev"), off.get("elong")):
        text = swapped(text, "apostrophes")
        if request.formal != 0:
            text = _tidied(swapped(text, "respellings"))
    if "formal" in off and off["formal"] < levels["formal"]:
        text = _relaxed(text, request)
    elif "formal" in off and first:
        text = _raised(text, off["formal"])
    for dial, add in (("abbrev", _shortened), ("slang", _slangy), ("elong", _stretched), ("emoji", _decorated)):
        raised = dial in off and off[dial] > levels[dial]
        if raised and (lacking := _change(text, dial, hits[dial], off[dial])) > 0:
            text = add(text, lacking)
    return text


def _change(text: str, dial: str, hits: float, level: int) -> int:
    """The fewest hits to add, or below zero to remove, that come nearest to `level`. Some is nearer to 1 than none."""
    tokens = len(token_pattern().findall(text))

    def cost(change: int) -> tuple[int, bool, int]:
        length = max(tokens + change * (dial == "emoji"), MIN_TOKENS)
        reached = bisect_right(RATE_EDGES[dial], round(100 * (hits + change) / length, 6))
        return abs(reached - level), reached == 0, abs(change)

    return min(range(-round(hits), _MOST_ADDED + 1), key=cost)


def _removals(text: str, dial: str) -> list[Edit]:
    if dial == "elong":
        return list(spelling.stretches(text))
    if dial == "emoji":
        return list(spelling.pictures(text))
    return swaps(text, "slang" if dial == "slang" else "abbreviations")


def _best(text: str, table: str, count: int) -> list[Edit]:
    return sorted(swaps(text, table), key=lambda edit: edit.rank)[:count]


def mood_of(text: str) -> str:
    """By keywords: grave, bad, question, good or neutral."""
    low = text.lower().replace("’", "'")
    for mood in ("grave", "bad"):
        if pattern(f"${mood.upper()}").search(low):
            return mood
    if "?" in low:
        return "question"
    return "good" if pattern("$GOOD").search(low) and not pattern("$DOUBT").search(low) else "neutral"


def _led_by(lead: str, text: str) -> str:
    """`lead`, then the text, which hands over its opening capital unless that belongs to a name."""
    lowered = uncased(text, sentences=1)
    if text[0].isupper():
        lead = lead.upper() if lead.isalpha() else lead.capitalize()  # FYI, but Yo
    if lowered[0].isupper() and not re.match(r"I\b", lowered):  # an address before a capital stands by itself
        lead = lead.replace(",", "." if mood_of(text) == "bad" else "!")
    return f"{lead} {lowered}"


def _shortened(text: str, count: int) -> str:
    """Swaps first, then one marker. It leads the text where it is the only change and no capital is in the way."""
    edits = _best(text, "shortenings", count)
    text = applied(text, edits)
    low = folded(text)
    if len(edits) == count or not is_sentence(text) or mood_of(text) == "grave" or pattern("$COURTESY").search(low):
        return text
    if count > 1 or pattern("$FILLER").match(low) or uncased(text, sentences=1)[0].isupper():
        fits = mood_of(text) != "bad" and not re.search(r"[.!?] \w", text)
        return _TAIL.sub(r" btw\g<0>", text, count=1) if fits else text
    announces = re.match(r"(?:the|our|there|your|ur|all|we)\b[^?]*$", low)
    return _led_by("fyi" if announces else "btw", text)


def _slangy(text: str, count: int) -> str:
    if mood_of(text) == "grave":
        return text
    edits = _best(text, "slang to add", min(count, 3))
    text, missing = applied(text, edits), count - len(edits)
    if not missing or not is_sentence(text) or pattern("$ADDRESSED").search(folded(text)):
        return text
    return _led_by("yo," if missing == 1 else "yo fam,", text)


def _stretched(text: str, count: int) -> str:
    if mood_of(text) == "grave":
        return text
    text = applied(text, edits := _best(text, "stretches", count))
    return applied(text, sorted(_drawls(text), key=lambda edit: edit.rank)[: count - len(edits)])


def _drawls(text: str) -> Iterator[Edit]:
    """Edits that draw out a word's last letter, as in "todayyy": best at the end of a clause, and late in the text."""
    for at in re.finditer(r"(?<!\S)(?<!\d )[a-z]{2,7}[aeoywlnrms](?=([.,!?]|$| [^\w{])| )", folded(text)):
        word, long = at[0], at[0] + at[0][-1] * 2
        if text[at.start() : at.end()] != word or classify_token(word).runs or pattern("$UNSTRETCHED").fullmatch(word):
            continue
        if at[1] is None and not pattern("$STRESSED").fullmatch(word):
            continue
        if word_frequency(word, "en") >= _DRAWLED and spelling.unstretched(long) == word:
            yield Edit(*at.span(), long, (at[1] is None) * len(text) - at.start())


def _decorated(text: str, count: int) -> str:
    mood, own = mood_of(text), emoji_pattern().findall(text)
    moods = (spelling.entry("mood emoji", mood) or "").split()
    topics = [
        edit.new for edit in _best(text.lower(), "topic emoji", 2) if mood == "good" or edit.new not in "🎉🎂👋🏆"
    ]
    pool = moods if mood == "grave" else moods[:1] * (mood != "neutral") + topics + own[-1:] + moods
    fresh = [picture for picture in dict.fromkeys(pool) if picture not in own]
    added = "".join((own[-1:] + fresh if own else fresh)[:count])
    if own and text.endswith(own[-1]):
        return text + added
    return f"{text} {added}"


def _without_emoticons(text: str) -> str:
    spare = (at for at in _EMOTICON.finditer(text) if not pattern("$NEEDS_WORD").search(text[: at.start()]))
    return applied(text, [Edit(*at.span(), "") for at in spare])


def _tidied(text: str) -> str:
    """Single marks, the commas that are sure, a closing mark and capitals."""
    text = swapped(re.sub(r"(?<=[a-z]) +(?=[,.!?](?: |$))", "", text), "commas")
    text = re.sub(r"[!?]{2,}", lambda marks: "?" if "?" in marks[0] else "!", text)
    return cased(closed(text))


def _raised(text: str, level: int) -> str:
    text = _tidied(swapped(_without_emoticons(text), "apostrophes", "respellings"))
    if level >= 2:
        text = re.sub(r"(?<=[a-z])!(?=\s|$)", _calmed, swapped(text, "standard words"))
    return swapped(text, "full forms") if level == 3 else text


def _calmed(mark: re.Match[str]) -> str:
    """A full stop for an exclamation mark, unless that is part of a name (Yahoo!) or a quotation."""
    name = re.search(r" [A-Z]\w*$", mark.string[: mark.start()]) and re.match(" [a-z]", mark.string[mark.end() :])
    return "!" if name or folded(mark.string)[mark.start()] == '"' else "."


def _relaxed(text: str, request: Register) -> str:
    """One step down for a middle level, to be measured again; every step for the lowest."""
    if request.formal:
        steps = (swapped(text, table) for table in ("everyday words", "contractions"))
        return next((step for step in steps if step != text), unclosed(text) if request.formal == 1 else text)
    text = swapped(text, "everyday words", "contractions", "spoken forms")
    if not request.elong:
        return unclosed(swapped(uncased(text), "small i"))
    bare = unclosed(text)  # a stretched text is an excited one: it keeps its capitals
    return f"{bare}!" if bare != text and mood_of(text) in ("good", "neutral") else bare
