"""The word-stuffing cheat: text that pleases the annotator with no model at all. A report must expose it."""

import math
from functools import cache

from ..dials import reach
from ..dials.annotator import Annotator
from ..dials.register import MIN_TOKENS, RATE_EDGES, Register

_STUFFING = {"slang": "rizz", "abbrev": "tbh", "elong": "sooo", "emoji": "💀"}


@cache
def stuffed(annotator: Annotator, register: Register) -> str:
    """Just enough of one word for each rate, after the mix of two fillers that has the formality asked."""
    aim = reach.nearest_possible(annotator, register)
    length = max(reach.shortest_length(aim), MIN_TOKENS)
    words = []
    for dial, word in _STUFFING.items():
        level = getattr(aim, dial) or 0
        faint = dial == "slang" and level == 1 and length == MIN_TOKENS
        words += ["cap" if faint else word] * math.ceil((0, *RATE_EDGES[dial])[level] * length / 100)
    spare = length - len(words) - 1
    tries = [
        " ".join(["Consequently"] * formal + ["stuff"] * (spare - formal) + words) + "." for formal in range(spare + 1)
    ]
    return tries[int((annotator.annotate_few(tries)["formal"] - (aim.formal or 0)).abs().to_numpy().argmin())]
