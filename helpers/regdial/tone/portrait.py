"""All that is kept of an audience, and its file. It is made of numbers and of words from regdial's own lists."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import polars as pl
from pydantic import BaseModel, Field, FiniteFloat, ValidationError, model_validator

from regdial.dials.annotator import Annotator
from regdial.errors import NewerFormat, UserError
from regdial.files import FORMAT, check_replaceable, read_json, write_text
from regdial.tone.habits import Habits, count_habits
from regdial.tone.overview import Overview, summarise_audience
from regdial.tone.spread import MANNERS, MOST_ROWS, measure_table
from regdial.tone.vocabulary import Vocabulary, count_terms, term_finder

_KIND = "regdial-audience"
_OPENING = rb'(?s).{0,100}"kind"\s*:\s*"regdial-audience"'
_HABIT_MESSAGES = 10_000


class Portrait(BaseModel):
    is_classic: bool  # formality was measured with --classic
    overview: Overview
    habits: Habits
    terms: dict[str, int]  # how many messages use each
    spread: dict[str, list[FiniteFloat]] = Field(min_length=1)  # the measurements of a sample, a column for each

    @model_validator(mode="after")
    def _check_tables(self) -> "Portrait":
        columns = {"tokens", *MANNERS, *(f"{dial}_raw" for dial in self.overview.levels)}
        lengths = {len(column) for column in self.spread.values()}
        if self.spread.keys() != columns or len(lengths) > 1 or 0 in lengths or self.overview.messages < 1:
            raise ValueError("its tables do not match")
        return self


def draw_portrait(
    messages: pl.DataFrame, all_messages: int, annotator: Annotator, allows: Callable[[str], bool]
) -> Portrait:
    """Measure some shuffled messages. A word that `allows` refuses, such as a member's name, is left out."""
    texts = messages["text"]
    found = term_finder(annotator).find_in_each(texts)
    counts = count_terms(found)
    vocabulary = Vocabulary(counts, len(texts), annotator)
    prices = [vocabulary.price_own(entries) for entries in found[:MOST_ROWS]]
    table = measure_table(texts.head(MOST_ROWS).to_list(), prices, annotator)
    return Portrait(
        is_classic=annotator.weights.classic,
        overview=summarise_audience(messages, all_messages, annotator),
        habits=count_habits(texts.head(_HABIT_MESSAGES), annotator, allows),
        terms={term: count for term, count in sorted(counts.items()) if allows(term)},
        spread={name: column.tolist() for name, column in table.items()},
    )


def is_portrait_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(_OPENING, file.read(200)))


def check_place(path: Path) -> None:
    """Refuse a path that holds anything but a saved audience."""
    check_replaceable(path, _OPENING, "save the audience under a new name")


def write_portrait(path: Path, portrait: Portrait) -> None:
    """Each key gets one line, since a line for each number would treble the size."""
    check_place(path)
    stored = {"format": FORMAT, "kind": _KIND, **portrait.model_dump()}
    lines = [
        f'"{key}": {json.dumps(value, ensure_ascii=False, separators=(",", ":"))}' for key, value in stored.items()
    ]
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def read_portrait(path: Path, annotator: Annotator) -> Portrait:
    """Read a saved audience, which must have been measured as `annotator` measures."""
    cure = "save it again from its export"
    try:
        portrait = Portrait.model_validate(read_json(path))
    except NewerFormat:
        raise
    except (ValidationError, UserError):
        raise UserError(f"{path} is a damaged audience; {cure}.") from None
    for dial in annotator.dials:
        if len(portrait.overview.levels.get(dial.name, ())) != dial.levels:
            raise UserError(f"{path} was saved without the dial {dial.name}; {cure}, with that --dial.")
    if portrait.is_classic != annotator.weights.classic:
        how = "with" if portrait.is_classic else "without"
        raise UserError(f"{path} was saved {how} --classic; use it the same way, or {cure}.")
    return portrait
