"""The five dials, their levels, and the tokens that name them."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from operator import index

from ..errors import UserError

LEVELS = {"slang": 5, "emoji": 4, "abbrev": 4, "elong": 3, "formal": 4}  # how many levels each dial has
DIALS = tuple(LEVELS)

# Hits per 100 tokens; a value at an edge takes the higher level. Formality's edges belong to the annotator.
RATE_EDGES = {"slang": (0.5, 2.0, 5.0, 10.0), "emoji": (0.5, 2.0, 6.0), "abbrev": (2.0, 6.0, 14.0), "elong": (1.0, 4.0)}
MIN_TOKENS = 30  # rates divide by at least this, or a lone "bussin" would reach the top level
AMBIGUOUS_WEIGHT = 0.3  # of a term such as "cap", in a text with no unambiguous slang


@dataclass(frozen=True)
class Register:
    """A level for each dial. In a request, `None` leaves the dial free."""

    slang: int | None = None
    emoji: int | None = None
    abbrev: int | None = None
    elong: int | None = None
    formal: int | None = None

    def __post_init__(self) -> None:
        for dial, level in list(self.items()):
            whole = hasattr(level, "__index__") and not isinstance(level, bool)
            if not whole or not 0 <= level < LEVELS[dial]:
                raise UserError(f"{dial}={level!r} is not a level; choose 0 to {LEVELS[dial] - 1}.")
            object.__setattr__(self, dial, index(level))  # a NumPy integer becomes a plain one

    def items(self) -> Iterator[tuple[str, int]]:
        """The dials that are set, with their levels, in prefix order."""
        return ((dial, getattr(self, dial)) for dial in DIALS if getattr(self, dial) is not None)


def reachable_levels(dial: str, tokens: int) -> set[int]:
    """The levels that a text of `tokens` tokens can have. One emoji among 50 is already level 2, so 1 needs more."""
    if dial not in RATE_EDGES:
        return set(range(LEVELS[dial]))
    weights = (1.0, AMBIGUOUS_WEIGHT) if dial == "slang" else (1.0,)
    rates = {100 * weight * hits / max(tokens, MIN_TOKENS) for weight in weights for hits in range(tokens + 1)}
    return {bisect_right(RATE_EDGES[dial], round(rate, 9)) for rate in rates}


PRESETS = {
    "formal": Register(0, 0, 0, 0, 3),
    "neutral": Register(0, 0, 0, 0, 2),
    "casual": Register(0, 0, 1, 0, 0),
    "excited": Register(0, 3, 0, 1, 0),
    "online": Register(3, 2, 2, 0, 0),
}
