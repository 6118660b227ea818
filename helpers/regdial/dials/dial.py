"""A dial, what its levels mean, and the small JSON file that holds one of your own."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from regdial.dials.register import LEVELS, RATE_EDGES, reachable_levels
from regdial.dials.rulers import RULERS, Ruler
from regdial.errors import UserError, printable
from regdial.files import FORMAT, check_replaceable, write_json

# A dial's name is also that of a column, of control tokens and of a key in the results.
_TAKEN = "text source stage language date tokens copy before real asked earlier document all len reserved others index"
_SCORE_WORDS = {  # by the number of levels
    2: ("low", "high"),
    3: ("low", "middling", "high"),
    4: ("low", "fairly low", "fairly high", "high"),
    5: ("very low", "low", "middling", "high", "very high"),
}


class Level(NamedTuple):
    """What a level means: a word or two, and a text that has it. The example may be empty."""

    word: str
    example: str


_SHIPPED_GUIDES = {  # model-written
    "slang": (
        ("none", "That show was really good."),
        ("a hint", "That show was kind of mid."),
        ("some", "That show was bussin."),
        ("plenty", "That show was bussin, bestie."),
        ("heavy", "Deadass, that show was bussin, bestie."),
    ),
    "emoji": (
        ("none", "See you tonight."),
        (
            "rare",
            "We got to the coast just before dark, put up the tent in the wind, and found that nobody had packed the "
            "stove, so dinner was bread and cheese on the beach. Tomorrow we walk to the lighthouse if the rain holds "
            "off, and we should be home on Sunday 🙂",
        ),
        ("some", "See you tonight 🙂"),
        ("many", "See you tonight 🎉🎉🙌"),
    ),
    "abbrev": (
        ("none", "I don't know, see you tomorrow."),
        ("a few", "idk, see you tomorrow"),
        ("many", "idk tbh, see you tmrw"),
        ("heavy", "omg idk tbh, lmk asap pls"),
    ),
    "elong": (("none", "That is so good."), ("some", "That is sooo good."), ("many", "Yesss, that is sooo good.")),
    "formal": (
        ("casual", "hey can't make it, sorry"),
        ("everyday", "I can't be at the meeting on Friday."),
        ("standard", "I will not be able to come to the meeting."),
        ("formal", "Unfortunately, a prior commitment prevents my attendance at the meeting."),
    ),
}


def check_name(name: str) -> None:
    """Refuse what cannot name a dial of your own."""
    if not re.fullmatch("[a-z][a-z0-9]{0,19}", name):
        raise UserError(f"{name!r} cannot name a dial; use up to 20 lower-case letters and digits.")
    if name in (*LEVELS, *_TAKEN.split()):
        raise UserError(f"the name {name} is taken; give your dial another.")


@dataclass(frozen=True)
class Dial:
    """A shipped dial has no `ruler` of its own: the annotator's lexicon and weights measure it."""

    name: str
    levels: int
    ruler: Ruler | None = None
    described: Sequence[Level] = field(default=(), compare=False, repr=False)  # read it as `guide`

    def __post_init__(self) -> None:
        if self.ruler:
            check_name(self.name)
            count = len(self.ruler.edges) + 1
        elif self.name in LEVELS:
            count = LEVELS[self.name]
        else:
            raise UserError(f"{self.name!r} is no dial; choose among {', '.join(LEVELS)}, or give a dial's JSON file.")
        if self.levels != count:
            raise UserError(f"the ruler of {self.name} makes {count} levels, not {self.levels!r}; say {count}.")
        entries = (entry for level in self.described for entry in level)
        if len(self.described) not in (0, count) or not all(type(entry) is str for entry in entries):
            raise UserError(f"the guide of {self.name} needs a word and an example for each of its {count} levels.")

    @property
    def guide(self) -> tuple[Level, ...]:
        """A word and an example for each level. Those of a dial file are its user's text, so escape them in a page."""
        if self.described or not self.ruler:
            pairs = self.described or _SHIPPED_GUIDES[self.name]
            return tuple(Level(printable(word), printable(example)) for word, example in pairs)
        if self.ruler.is_rate:
            words = ["none", *(f"{edge:g}+ per 100" for edge in self.ruler.edges)]
        elif self.levels in _SCORE_WORDS:
            words = list(_SCORE_WORDS[self.levels])
        else:
            words = ["lowest", *(f"step {level}" for level in range(1, self.levels - 1)), "highest"]
        return tuple(Level(word, "") for word in words)

    @property
    def rate_edges(self) -> Sequence[float]:
        """The edges in hits per 100 tokens. A dial that is a score, as `formal` is, has none."""
        if self.ruler and self.ruler.is_rate:
            return self.ruler.edges
        return RATE_EDGES.get(self.name, ())

    def reachable_levels(self, tokens: int) -> set[int]:
        if self.rate_edges:
            return reachable_levels(self.name, tokens, self.rate_edges)
        return set(range(self.levels))

    def stored(self) -> dict[str, Any]:
        """Describe the dial as its JSON file does."""
        stored: dict[str, Any] = {"name": self.name, "levels": self.levels}
        if self.described:
            stored["guide"] = [level._asdict() for level in self.guide]
        stored["ruler"] = {"kind": self.ruler.kind, **asdict(self.ruler)} if self.ruler else None
        return stored

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        guide = tuple(Level(**level) for level in stored.get("guide", ()))
        ruler = None
        if ruler_fields := dict(stored["ruler"] or {}):
            ruler_class = RULERS[ruler_fields.pop("kind")]
            ruler = ruler_class(**ruler_fields)
        return cls(stored["name"], stored["levels"], ruler, guide)

    @staticmethod
    def check_place(path: str | Path) -> None:
        """Refuse a path that holds anything but a dial."""
        check_replaceable(Path(path), rb'{\s*"format": \d+,\s*"name": "\w+",\s*"levels"', "give the dial a new file")

    def save(self, path: str | Path) -> None:
        self.check_place(path)
        write_json(Path(path), self.stored())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:  # not by `read_json`, whose advice is to delete a damaged file: a person may have typed this one
            stored = json.loads(Path(path).expanduser().read_bytes())
            if stored["format"] > FORMAT:
                raise UserError("it comes from a later release; upgrade regdial.")
            return cls.from_stored(stored)
        except UserError as error:
            raise UserError(f"cannot use the dial in {path}: {error}") from None
        except OSError as error:
            raise UserError(f"{path}: {error.strerror}; give a file that `regdial dial fit` wrote.") from None
        except (KeyError, TypeError, ValueError, RecursionError):
            needs = f"format, name, levels and a ruler of the kind {' or '.join(RULERS)}"
            raise UserError(f"{path} is no dial; use `regdial dial fit`, or write JSON with {needs}.") from None


SHIPPED_DIALS = tuple(Dial(name, levels) for name, levels in LEVELS.items())


def named_dials(names: Iterable[str | Path]) -> tuple[Dial, ...]:
    """Turn shipped names and the paths of dial files into dials, in order. No name at all means the shipped five."""
    dials = []
    for name in map(str, names):
        is_file = name not in LEVELS and Path(name).expanduser().is_file()
        dials.append(Dial.load(name) if is_file else Dial(name, LEVELS.get(name, 0)))
    return tuple(dials) or SHIPPED_DIALS


def own_dials(dials: Iterable[Dial | str | Path] | Dial | str | Path) -> tuple[Dial, ...]:
    """Load those of `dials` that are paths. One dial or path may stand in place of a list."""
    several = [dials] if isinstance(dials, Dial | str | Path) else dials
    return tuple(dial if isinstance(dial, Dial) else Dial.load(dial) for dial in several)
