"""The cheat: nonsense that meets a register exactly. It shows that a low register error alone proves little."""

import math
from functools import cache

from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import MIN_TOKENS, Register

_KEYWORDS = {"slang": "rizz", "abbrev": "tbh", "elong": "sooo", "emoji": "💀"}


def _rate_words(annotator: Annotator, aim: Register, length: int) -> list[str]:
    """Return just enough of one keyword for each dial that is a rate, in a text of `length` tokens."""
    keywords = dict(_KEYWORDS)
    for dial in annotator.dials:
        if dial.ruler and dial.rate_edges:
            keywords[dial.name] = next(iter(dial.ruler.cues))
    words = []
    for name, keyword in keywords.items():
        if level := aim.get(name):
            if name == "slang" and level == 1 and length == MIN_TOKENS:
                keyword = "cap"  # an ambiguous word, which counts for less than one
            count = math.ceil(annotator.edges[name][level - 1] * length / 100)
            words += [keyword] * count
    return words


def _candidates(annotator: Annotator, words: list[str], length: int) -> list[str]:
    """Put `words` after each mix of a formal and an informal filler, and after a fitted dial's strongest cues."""
    spare = max(length - len(words) - 1, 0)
    texts = []
    for formal in range(spare + 1):
        filler = ["Consequently"] * formal + ["stuff"] * (spare - formal)
        texts.append(" ".join(filler + words) + ".")
    for dial in annotator.dials:
        if dial.ruler and not dial.rate_edges:
            by_weight = sorted(dial.ruler.cues, key=dial.ruler.cues.__getitem__)
            openings: list[list[str]] = [[]]
            for count in (1, 2, 4):
                openings += [by_weight[:count], by_weight[-count:]]
            sample = texts[:: 1 + len(texts) // 40]
            texts = [" ".join([*opening, text]) for opening in openings for text in sample]
    return texts


@cache
def stuff_keywords(annotator: Annotator, register: Register) -> str:
    """Return keywords and filler that measure as near to `register` as a text can."""
    aim = reach.nearest_possible(annotator, register)
    length = max(reach.shortest_length(aim, annotator.dials), MIN_TOKENS)
    texts = _candidates(annotator, _rate_words(annotator, aim, length), length)
    scored_dials = Register.of({dial.name: aim.get(dial.name) or 0 for dial in annotator.dials if not dial.rate_edges})
    measured = annotator.registers(annotator.annotate_few(texts))
    distances = [reach.distance(scored_dials, levels) for levels in measured]
    return texts[distances.index(min(distances))]
