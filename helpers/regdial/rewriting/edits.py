"""Move one line towards a register by edits that keep its meaning. What no safe edit can reach stays as it is.

A short word is spelt out only where its neighbours show its usual sense, so "5 u of insulin" and "vancouver bc" stay.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

from regdial.dials.annotator import Annotator, Measurement
from regdial.dials.reach import distance
from regdial.dials.register import LEVELS, MIN_TOKENS, RATE_EDGES, Register
from regdial.dials.words import token_pattern
from regdial.rewriting import additions, spelling
from regdial.rewriting.measuring import Measurements
from regdial.rewriting.mood import mood_of
from regdial.rewriting.swaps import MASK, Edit, apply_edits, apply_tables, best_edits, find_swaps, fold_and_mask
from regdial.rewriting.tables import pattern

_ROUNDS = 4  # of measuring and editing, since an edit for one dial can move another
_MOST_ADDED = 6  # hits of one dial in a round
_MOST_FORMAL = LEVELS["formal"] - 1
_MOST_EMOJI = LEVELS["emoji"] - 1


def edit_towards(text: str, request: Register, annotator: Annotator) -> str:
    """Bring `text` as near to `request` as safe edits can. Links and the like must already be stand-ins: `{a}`."""
    return edit_all_towards([(text, request)], Measurements(annotator))[0]


def edit_all_towards(tasks: Sequence[tuple[str, Register]], measured: Measurements) -> list[str]:
    """Do as `edit_towards` for each text and request. They are edited in step, so that each round is one batch."""
    editors = [_Editor(text, request) for text, request in tasks]
    busy = editors
    while busy:
        measured.add(editor.latest for editor in busy)
        for editor in busy:
            editor.step(measured[editor.latest])
        busy = [editor for editor in busy if editor.result is None]
    return [editor.text.replace(editor.text.strip(), editor.result or "", 1) for editor in editors]


@lru_cache(maxsize=64)
def standardise(text: str) -> str:
    """Put `text` in standard spelling, without the marks of its register, for comparing meanings.

    Nobody is shown the result, so it also takes the likelier reading of an ambiguous abbreviation.
    """
    text = apply_edits(text, spelling.find_stretches(text))
    text = apply_edits(text, spelling.find_decorations(text))
    text = spelling.drop_emoticons(text)
    text = apply_tables(text, "apostrophes", "slang", "interjections", "abbreviations", "guesses")
    text = apply_tables(text, "slang", "respellings")
    return re.sub(r"!+(?=\s|$)", ".", _tidy(text))


class _Editor:
    """Edits one text in rounds until nothing changes. Its `result` is then the version that came nearest."""

    def __init__(self, text: str, request: Register) -> None:
        self.text = text
        self.latest = text.strip()
        self.result: str | None = None
        self._request = request
        self._distances: dict[str, float] = {}

    def step(self, measurement: Measurement) -> None:
        """Make one round of edits, given the measurement of `latest`."""
        request = self._request
        distances = self._distances
        is_first = not distances
        if is_first and not re.search("[a-z]", fold_and_mask(self.latest)):
            self.result = self.latest
            return
        distances[self.latest] = distance(request, measurement.levels)
        if is_first and is_too_casual(request, measurement):
            distances[self.latest] = math.inf  # edits towards formality are worth having even if they move no level
        self.latest = _edit_once(self.latest, request, measurement, is_first)
        if _only_removes(request):
            self.result = self.latest
        elif self.latest in distances or len(distances) == _ROUNDS:
            self.result = min(distances, key=lambda version: distances[version])


def is_too_casual(request: Register, measurement: Measurement) -> bool:
    level = measurement.levels.formal
    return level is not None and level < (request.formal or 0)


def _only_removes(request: Register) -> bool:
    """Whether one round is enough, as no edit can overshoot."""
    return request.formal in (None, _MOST_FORMAL) and not any(map(request.get, RATE_EDGES))


def _edit_once(text: str, request: Register, measurement: Measurement, is_first: bool) -> str:
    """Take away, then set the formality, then add, so that what is added is not mended away."""
    levels = dict(measurement.levels.items())
    too_high = {dial: level for dial, level in request.items() if level < levels[dial]}
    too_low = {dial: level for dial, level in request.items() if level > levels[dial]}

    for dial in ("elong", "emoji", "slang", "abbrev"):
        if dial in too_high:
            text = _lower_rate(text, dial, too_high[dial], measurement)
    if 0 in (too_high.get("abbrev"), too_high.get("elong")):
        text = apply_tables(text, "apostrophes")
        if request.formal != 0:
            text = _tidy(apply_tables(text, "respellings"))

    if "formal" in too_high:
        text = _lower_formality(text, request)
    elif "formal" in too_low and is_first:
        text = _raise_formality(text, too_low["formal"])

    for dial in ("abbrev", "slang", "elong", "emoji"):
        if dial in too_low and mood_of(text) != "grave":
            text = _raise_rate(text, dial, request, _hits_to_add(text, dial, too_low[dial], measurement))
    return text


def _hits_to_add(text: str, dial: str, level: int, measurement: Measurement) -> int:
    """Find the fewest hits to add, or below zero to remove, that come nearest to `level`.

    Of two results that are as near, one with some hits is better than one with none.
    """
    hits = measurement.raw[dial] * max(measurement.tokens, MIN_TOKENS) / 100
    tokens = len(token_pattern().findall(text))

    def cost(change: int) -> tuple[int, bool, int]:
        length = tokens + change if dial == "emoji" else tokens
        rate = 100 * (hits + change) / max(length, MIN_TOKENS)
        reached = bisect_right(RATE_EDGES[dial], round(rate, 6))
        return abs(reached - level), reached == 0, abs(change)

    return min(range(-round(hits), _MOST_ADDED + 1), key=cost)


def _find_removals(text: str, dial: str) -> list[Edit]:
    if dial == "elong":
        return list(spelling.find_stretches(text))
    if dial == "emoji":
        return list(spelling.find_decorations(text))
    return find_swaps(text, "slang" if dial == "slang" else "abbreviations")


def _lower_rate(text: str, dial: str, level: int, measurement: Measurement) -> str:
    count = -_hits_to_add(text, dial, level, measurement) if level else None
    return apply_edits(text, best_edits(_find_removals(text, dial), count))


def _raise_rate(text: str, dial: str, request: Register, count: int) -> str:
    if count <= 0:
        return text
    if dial == "abbrev":
        return additions.add_abbreviations(text, count)
    if dial == "slang":
        return additions.add_slang(text, count)
    if dial == "elong":
        return additions.add_stretches(text, count)
    is_excited = request.emoji == _MOST_EMOJI and text.endswith("!")
    return additions.add_emoji(text, count, insist=request.formal is None or is_excited)


def _replace_unmasked(text: str, marks: str, new: str) -> str:
    """Replace what the pattern `marks` finds outside quotations."""
    return pattern(marks).sub(lambda found: found[0] if fold_and_mask(text)[found.start()] == MASK else new, text)


def _tidy(text: str) -> str:
    """Give the text single marks, the commas that are sure, a closing mark and capitals."""
    text = _replace_unmasked(text, r" (?<=[a-z] ) *(?=[,.!?](?: |$))", "")
    text = apply_tables(text, "commas")
    text = _replace_unmasked(text, r"!+\?[!?]*|\?[!?]+", "?")
    text = _replace_unmasked(text, r"!!+", "!")
    return spelling.add_capitals(spelling.add_closing_mark(text))


def tidy_typing(text: str) -> str:
    """Give a line with stand-ins its apostrophes, capitals and closing mark, and leave its words alone."""
    if not re.search("[a-z]", fold_and_mask(text)):
        return text
    return _tidy(apply_tables(text, "apostrophes"))


def _calm_exclamations(text: str) -> str:
    """Turn exclamation marks into full stops, except in a name such as Yahoo! or a factorial."""
    return _replace_unmasked(text, r"!(?<=[a-z]{2}!)(?<![Yy]ahoo!)(?<!Jeopardy!)(?=\s+[^a-z\s]|\s*$)", ".")


def _raise_formality(text: str, level: int) -> str:
    text = spelling.drop_emoticons(text)
    text = _tidy(apply_tables(text, "apostrophes", "respellings"))
    if level >= 2:
        text = _calm_exclamations(apply_tables(text, "standard words"))
    if level == _MOST_FORMAL:
        text = apply_tables(text, "full forms")
    return text


def _relax_one_step(text: str, level: int) -> str:
    for table in ("everyday words", "contractions"):
        relaxed = apply_tables(text, table)
        if relaxed != text:
            return relaxed
    return spelling.drop_full_stop(text) if level == 1 else text


def _lower_formality(text: str, request: Register) -> str:
    """Take one step for a middle level, to be measured again, and every step for the lowest."""
    if request.formal:
        return _relax_one_step(text, request.formal)
    text = apply_tables(text, "everyday words", "contractions", "spoken forms")
    if not request.elong:
        text = apply_tables(spelling.lower_capitals(text), "small i")
        return spelling.drop_full_stop(text)
    unclosed = spelling.drop_full_stop(text)  # a stretched text is an excited one, so it keeps its capitals
    if unclosed != text and mood_of(text) in ("good", "neutral"):
        return f"{unclosed}!"
    return unclosed
