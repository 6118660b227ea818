"""From conversations as they were read to what the GRU trains on. Every change is counted under its reason."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from regdial.corpus.repair import repair
from regdial.corpus.scrubbing import PLACEHOLDERS, scrub
from regdial.corpus.turns import merge_turns, wanted_turns
from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.gru.alphabet import LOST, SLOTS, encode, transliterate
from regdial.gru.blanks import without_blanks
from regdial.gru.voices import voiced
from regdial.reading.names import Names
from regdial.reading.records import Conversation, Turn
from regdial.settings import Settings

MIN_CHARS = 5000  # the least to train on
LONGEST_TURN = 20_000  # characters that `score` and `chat` take in one turn
_MOST_LOST = 0.3  # of a conversation's characters; beyond it, it is in another script
_LEAST_PIECES = 30  # a long log is cut into at least this many, so that some can be held out
_WORDS = dict(zip(PLACEHOLDERS, ("someone", "website", "email", "number", "address", "number"), strict=True))
_MARKUP = r"</?(?:a|b|i|u|p|em|strong|span|div|font|code|img)(?: [^<>]*)?/?>|\[/?(?:b|i|u|url|quote|img)(?:=[^\]]*)?\]"
_LOOP = re.compile(r"(\D{1,20}?)\1{4,}", re.DOTALL)  # not digits: 1000000 is a number


class Record(NamedTuple):
    """A conversation that is ready: its ids, and which of `train`, `validation` and `held_out` it serves.

    A `copy` is for training too. It alone holds levels of the dials.
    """

    source: str
    split: str
    ids: np.ndarray


def tidy(conversations: Sequence[Conversation], tally: Counter[str], words: bool = True) -> list[Conversation]:
    """Normalise and scrub each turn; one with nothing left is dropped. With `words`, a link becomes `website`."""
    valid = [turn.text.encode(errors="replace").decode() for turns in conversations for turn in turns]
    texts = pl.Series(valid, dtype=pl.String)
    steps = {
        "entities, spacing or control characters mended": repair,
        "markup removed": lambda texts: texts.str.replace_all(_MARKUP, "").str.strip_chars(),
        "link, handle or number scrubbed": lambda texts: (
            scrub(texts).str.replace_many(_WORDS) if words else scrub(texts)
        ),
        "transliterated": lambda texts: pl.Series(map(transliterate, texts), dtype=pl.String),
        "repetition cut short": lambda texts: pl.Series((_LOOP.sub(r"\1\1\1", t) for t in texts), dtype=pl.String),
    }
    for reason, step in steps.items():
        before, texts = texts, step(texts)
        tally[f"turn: {reason}"] += int((before != texts).sum())
    tally["turn dropped: empty"] += int((texts == "").sum())
    said = iter(texts.to_list())
    return [
        [Turn(turn.speaker, text) for turn, text in zip(turns, islice(said, len(turns)), strict=True) if text]
        for turns in conversations
    ]


def _size(turns: Iterable[Turn]) -> int:
    return sum(len(turn.text) for turn in turns)


def _pieces(turns: Conversation, most_chars: int) -> Iterator[Conversation]:
    """Even pieces of about `most_chars` at most, cut between turns."""
    count = min(-(-_size(turns) // most_chars), max(len(turns) // 2, 1))
    ends = np.cumsum([len(turn.text) for turn in turns])
    numbers = (ends - 1) * count // ends[-1]
    return ([turns[row] for row in np.flatnonzero(numbers == number)] for number in np.unique(numbers))


def _fault(turns: Conversation, seen: set[int]) -> str | None:
    """Why not to train on a conversation. If there is no reason, `seen` gains it and its longer turns."""
    text = "\n".join(turn.text for turn in turns).lower()
    words, marks = text.split(), [hash(turn.text.lower()) for turn in turns if len(turn.text) >= 30]
    if text.count(LOST) > _MOST_LOST * len(text):
        return "another script"
    if len(turns) < 2:
        return "one speaker"
    if len(words) >= 20 and len(set(words)) ** 2 < 2 * len(words):
        return "degenerate"
    if hash(text) in seen or (len(marks) > 1 and 2 * sum(mark in seen for mark in marks) > len(marks)):
        return "duplicate"
    seen.update([hash(text), *marks])
    return None


def difficulty(conversations: Sequence[Conversation]) -> np.ndarray:
    """0 to 1: the mean rank by length, by turns, and by the share of distinct words among the first hundred."""
    starts = [" ".join(turn.text for turn in turns).lower().split()[:100] for turns in conversations]
    variety = [len(set(words)) / max(len(words), 1) for words in starts]
    signs = pl.DataFrame([list(map(_size, conversations)), list(map(len, conversations)), variety])
    return signs.select(pl.all().rank()).mean_horizontal().to_numpy() / len(conversations)


def _splits(count: int, share: float, random: np.random.RandomState) -> np.ndarray:
    """A random mask. Validation, which picks the best checkpoint, is half as large as what is held out."""
    held = max(round(share * count), count >= 3)
    watched = min(-(-held // 2), count - held - 1)
    return random.permutation(["held_out"] * held + ["validation"] * watched + ["train"] * (count - held - watched))


def prepare(
    read: Mapping[str, Sequence[Conversation]], settings: Settings, tally: Counter[str], people: Names | None = None
) -> list[Record]:
    """Clean, merge, cut, sift, split by source, take out placeholders, add copies for the dials, and order."""
    clean = {
        name: tidy(wanted_turns(found, settings, tally, "[name]", people), tally, words=False)
        for name, found in read.items()
    }
    everything = [turn for found in clean.values() for turns in found for turn in turns]
    chars, lost = _size(everything), sum(turn.text.count(LOST) for turn in everything)
    if lost > chars / 2:
        cure = "give conversations in a Latin script, or transliterate them first"
        raise UserError(f"{lost / chars:.0%} of the characters are outside the GRU's alphabet, which is ASCII; {cure}.")
    longest, seen = min(settings.max_chars, max(chars // _LEAST_PIECES, 400)), set[int]()
    random, kept = np.random.RandomState(settings.seed), list[tuple[str, str, Conversation]]()
    for name, found in clean.items():
        own = []
        tally["conversation dropped: empty"] += found.count([])
        for turns in filter(None, found):
            pieces = list(_pieces(merge_turns(turns, tally), longest))
            tally["conversation: cut in pieces"] += len(pieces) > 1
            for piece in pieces:
                if fault := _fault(piece, seen):
                    tally[f"conversation dropped: {fault}"] += 1
                    continue
                tally["conversation: speakers share slots"] += len({turn.speaker for turn in piece}) > SLOTS
                own.append(piece)
        splits = _splits(len(own), settings.held_out, random) if own else np.empty(0)
        own = [merge_turns(without_blanks(turns, tally), tally) for turns in own]
        kept += [(name, str(split), turns) for split, turns in zip(splits, own, strict=True) if turns]
    left = sum(_size(turns) for *_, turns in kept)
    if left < MIN_CHARS or len({split for _, split, _ in kept}) < 3:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in tally.items() if count and "dropped" in reason)
        raise UserError(
            f"too little is left to train on: {len(kept):,} conversations with {left:,} characters "
            f"({reasons or 'none dropped'}); give at least {MIN_CHARS:,} characters in which two or more people speak."
        )
    ranks = difficulty([turns for *_, turns in kept]) if settings.easy_first else random.permutation(len(kept))
    records = [Record(name, split, encode(turns)) for name, split, turns in kept]
    if settings.turn_dials:
        copies = voiced([turns for _, split, turns in kept if split == "train"], Annotator.shipped(), settings.seed)
        records += [Record("copies", "copy", ids) for ids in copies]
        ranks = np.append(ranks, random.choice(ranks, len(copies)))  # so that the dials are learned throughout
    return [records[row] for row in np.argsort(ranks, kind="stable")]
