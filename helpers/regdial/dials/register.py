"""A register, and the five dials that are shipped. A model's own dials are its annotator's."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from operator import index
from typing import TYPE_CHECKING, Any, Self

from regdial.errors import UserError

LEVELS = {"slang": 5, "emoji": 4, "abbrev": 4, "elong": 3, "formal": 4}  # how many levels each dial has
DIALS = tuple(LEVELS)
MOST_LEVELS = 10  # of any dial

# Hits per 100 tokens; a value at an edge takes the higher level. Formality's edges belong to the annotator.
RATE_EDGES = {"slang": (0.5, 2.0, 5.0, 10.0), "emoji": (0.5, 2.0, 6.0), "abbrev": (2.0, 6.0, 14.0), "elong": (1.0, 4.0)}
MIN_TOKENS = 30  # rates divide by at least this, or a lone "bussin" would reach the top level
AMBIGUOUS_WEIGHT = 0.3  # of a term such as "cap", in a text with no unambiguous slang


@dataclass(frozen=True)
class Register:
    """A level for each dial. In a request, `None` leaves the dial free.

    The shipped dials are its fields. `of`, `get` and `items` serve any dial, and `asdict` only the fields.
    """

    slang: int | None = None
    emoji: int | None = None
    abbrev: int | None = None
    elong: int | None = None
    formal: int | None = None
    others: InitVar[Iterable[tuple[str, int]]] = ()  # no field, yet `dataclasses.replace` carries it over
    if TYPE_CHECKING:
        _levels: dict[str, int] = field(init=False)  # of the dials that are set; no field either

    def __post_init__(self, others: Iterable[tuple[str, int]]) -> None:
        levels = {}
        for dial in DIALS:
            level = getattr(self, dial)
            if level is not None:
                levels[dial] = checked_level(dial, level, LEVELS[dial])
                object.__setattr__(self, dial, levels[dial])
        checked = tuple((dial, checked_level(dial, level)) for dial, level in sorted(dict(others).items()))
        object.__setattr__(self, "others", checked)
        object.__setattr__(self, "_levels", levels | dict(checked))

    @classmethod
    def of(cls, levels: Mapping[str, int | None] | Iterable[tuple[str, int | None]]) -> Self:
        """Make a register from levels by the names of any dials. Its annotator checks whether a model has those."""
        given = {dial: level for dial, level in dict(levels).items() if level is not None}
        shipped = {dial: given.pop(dial, None) for dial in DIALS}
        return cls(**shipped, others=given.items())

    def items(self) -> Iterator[tuple[str, int]]:
        """Yield the dials that are set, with their levels: the shipped ones, then the others by name."""
        return iter(self._levels.items())

    def get(self, dial: str) -> int | None:
        return self._levels.get(dial)

    def __eq__(self, other: object) -> bool:
        return self._levels == other._levels if isinstance(other, Register) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(self.items()))

    def __repr__(self) -> str:
        levels = dict.fromkeys(DIALS) | dict(self.items())
        return f"Register({', '.join(f'{dial}={level}' for dial, level in levels.items())})"


def checked_level(dial: str, level: Any, levels: int = MOST_LEVELS) -> int:
    """Refuse what is no level, and return a plain integer even for one of NumPy's."""
    if not hasattr(level, "__index__") or isinstance(level, bool) or not 0 <= level < levels:
        raise UserError(f"{dial}={level!r} is not a level; choose 0 to {levels - 1}.")
    return index(level)


def reachable_levels(dial: str, tokens: int, edges: Sequence[float] = ()) -> set[int]:
    """Find the levels that a text of `tokens` tokens can have. One emoji among 50 is already level 2, so 1 needs more.

    A rate that is not shipped needs its `edges`.
    """
    edges = edges or RATE_EDGES.get(dial, ())
    if not edges:
        return set(range(LEVELS[dial]))
    weights = (1.0, AMBIGUOUS_WEIGHT) if dial == "slang" else (1.0,)
    rates = {100 * weight * hits / max(tokens, MIN_TOKENS) for weight in weights for hits in range(tokens + 1)}
    return {bisect_right(edges, round(rate, 9)) for rate in rates}


PRESETS = {
    "formal": Register(0, 0, 0, 0, 3),
    "neutral": Register(0, 0, 0, 0, 2),
    "casual": Register(0, 0, 1, 0, 0),
    "excited": Register(0, 3, 0, 1, 0),
    "online": Register(3, 2, 2, 0, 0),
}
