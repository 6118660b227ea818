"""From conversations as they were read to what the GRU trains on. Every change is counted under its reason.

Notices, bots, and unsafe or overlong turns are dropped. The rest is normalised and scrubbed, and one speaker's messages
in a row become one turn. A conversation goes if it has one speaker, over 30% UNK, very few distinct words, or mostly
repeated turns. A log that is over half in another script is refused.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from regdial.corpus.repair import repair
from regdial.corpus.scrubbing import scrub
from regdial.corpus.turns import merge_turns, wanted_turns
from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.gru.alphabet import LOST, SLOTS, encode, transliterate
from regdial.gru.blanks import without_blanks
from regdial.gru.copies import make_copies
from regdial.placeholders import PLACEHOLDERS
from regdial.reading.names import Names
from regdial.reading.records import Conversation, Turn
from regdial.settings import Settings

MIN_CHARS = 5000  # the least to train on
LONGEST_TURN = 20_000  # characters that `score` and `chat` take in one turn
_MOST_LOST = 0.3  # of a conversation's characters; beyond it, it is in another script
_LEAST_PIECES = 30  # a long log is cut into at least this many, so that some can be held out
_PLACEHOLDER_WORDS = dict(
    zip(PLACEHOLDERS, ("someone", "website", "email", "number", "address", "number"), strict=True)
)
_MARKUP = r"</?(?:a|b|i|u|p|em|strong|span|div|font|code|img)(?: [^<>]*)?/?>|\[/?(?:b|i|u|url|quote|img)(?:=[^\]]*)?\]"
_LOOP = re.compile(r"(\D{1,20}?)\1{4,}", re.DOTALL)  # not digits: 1000000 is a number


class Record(NamedTuple):
    """A conversation that is ready: its ids, and which of `train`, `validation` and `held_out` it serves.

    A `copy` is for training too. It alone holds levels of the dials.
    """

    source: str
    split: str
    ids: np.ndarray


class _Assigned(NamedTuple):
    """A conversation with its split, before it is encoded."""

    source: str
    split: str
    turns: Conversation


def tidy(conversations: Sequence[Conversation], tally: Counter[str], words: bool = True) -> list[Conversation]:
    """Normalise and scrub each turn; one with nothing left is dropped. With `words`, a link becomes `website`."""

    def remove_markup(texts: pl.Series) -> pl.Series:
        return texts.str.replace_all(_MARKUP, "").str.strip_chars()

    def scrub_texts(texts: pl.Series) -> pl.Series:
        scrubbed = scrub(texts)
        return scrubbed.str.replace_many(_PLACEHOLDER_WORDS) if words else scrubbed

    def transliterate_texts(texts: pl.Series) -> pl.Series:
        return pl.Series(map(transliterate, texts), dtype=pl.String)

    def shorten_loops(texts: pl.Series) -> pl.Series:
        return pl.Series((_LOOP.sub(r"\1\1\1", text) for text in texts), dtype=pl.String)

    steps = {
        "entities, spacing or control characters mended": repair,
        "markup removed": remove_markup,
        "link, handle or number scrubbed": scrub_texts,
        "transliterated": transliterate_texts,
        "repetition cut short": shorten_loops,
    }
    valid = [turn.text.encode(errors="replace").decode() for turns in conversations for turn in turns]
    texts = pl.Series(valid, dtype=pl.String)
    for reason, step in steps.items():
        changed = step(texts)
        tally[f"turn: {reason}"] += int((changed != texts).sum())
        texts = changed
    tally["turn dropped: empty"] += int((texts == "").sum())
    return _with_texts(conversations, texts.to_list())


def _with_texts(conversations: Sequence[Conversation], texts: list[str]) -> list[Conversation]:
    """Give each turn the next of `texts`, and leave out those that get an empty one."""
    remaining = iter(texts)
    result = []
    for turns in conversations:
        replaced = [Turn(turn.speaker, next(remaining)) for turn in turns]
        result.append([turn for turn in replaced if turn.text])
    return result


def _count_chars(turns: Iterable[Turn]) -> int:
    return sum(len(turn.text) for turn in turns)


def _cut_in_pieces(turns: Conversation, most_chars: int) -> list[Conversation]:
    """Even pieces of about `most_chars` at most, cut between turns."""
    ends = np.cumsum([len(turn.text) for turn in turns])
    count = min(math.ceil(ends[-1] / most_chars), max(len(turns) // 2, 1))
    piece_of_turn = (ends - 1) * count // ends[-1]
    return [[turns[row] for row in np.flatnonzero(piece_of_turn == piece)] for piece in np.unique(piece_of_turn)]


def _reason_to_drop(turns: Conversation, seen: set[int]) -> str | None:
    """Why not to train on a conversation. If there is no reason, `seen` gains its hash and its longer turns'."""
    text = "\n".join(turn.text for turn in turns).lower()
    if text.count(LOST) > _MOST_LOST * len(text):
        return "another script"
    if len(turns) < 2:
        return "one speaker"
    words = text.split()
    if len(words) >= 20 and len(set(words)) ** 2 < 2 * len(words):
        return "degenerate"
    turn_hashes = [hash(turn.text.lower()) for turn in turns if len(turn.text) >= 30]
    repeats = [one for one in turn_hashes if one in seen]
    is_mostly_repeats = len(turn_hashes) > 1 and len(repeats) > len(turn_hashes) / 2
    if hash(text) in seen or is_mostly_repeats:
        return "duplicate"
    seen.update([hash(text), *turn_hashes])
    return None


def _usable_pieces(
    conversations: list[Conversation], most_chars: int, seen: set[int], tally: Counter[str]
) -> list[Conversation]:
    """Merge each speaker's runs of turns, cut what is long, and keep the pieces that are fit to train on."""
    tally["conversation dropped: empty"] += conversations.count([])
    usable = []
    for turns in filter(None, conversations):
        pieces = _cut_in_pieces(merge_turns(turns, tally), most_chars)
        if len(pieces) > 1:
            tally["conversation: cut in pieces"] += 1
        for piece in pieces:
            if reason := _reason_to_drop(piece, seen):
                tally[f"conversation dropped: {reason}"] += 1
                continue
            if len({turn.speaker for turn in piece}) > SLOTS:
                tally["conversation: speakers share slots"] += 1
            usable.append(piece)
    return usable


def _word_variety(turns: Conversation) -> float:
    """The share of distinct words among the first hundred."""
    words = " ".join(turn.text for turn in turns).lower().split()[:100]
    return len(set(words)) / max(len(words), 1)


def _difficulty(conversations: Sequence[Conversation]) -> np.ndarray:
    """From 0 to 1: the mean rank by length, by turns, and by variety of words."""
    signs = pl.DataFrame(
        {
            "characters": [_count_chars(turns) for turns in conversations],
            "turns": [len(turns) for turns in conversations],
            "variety": [_word_variety(turns) for turns in conversations],
        }
    )
    ranks = signs.select(pl.all().rank())
    return ranks.mean_horizontal().to_numpy() / len(conversations)


def _draw_splits(count: int, held_out_share: float, rng: np.random.RandomState) -> list[str]:
    """A split for each conversation. Validation, which picks the best checkpoint, is half of what is held out."""
    if not count:
        return []
    held_out = round(held_out_share * count)
    if count >= 3:
        held_out = max(held_out, 1)
    validation = min(math.ceil(held_out / 2), count - held_out - 1)
    train = count - held_out - validation
    return rng.permutation(["held_out"] * held_out + ["validation"] * validation + ["train"] * train).tolist()


def _check_script(turns: Sequence[Turn]) -> None:
    chars = _count_chars(turns)
    lost = sum(turn.text.count(LOST) for turn in turns)
    if lost > chars / 2:
        cure = "give conversations in a Latin script, or transliterate them first"
        raise UserError(f"{lost / chars:.0%} of the characters are outside the GRU's alphabet, which is ASCII; {cure}.")


def _check_enough_is_left(kept: Sequence[_Assigned], tally: Counter[str]) -> None:
    chars = sum(_count_chars(one.turns) for one in kept)
    has_every_split = len({one.split for one in kept}) == 3
    if chars < MIN_CHARS or not has_every_split:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in tally.items() if count and "dropped" in reason)
        raise UserError(
            f"too little is left to train on: {len(kept):,} conversations with {chars:,} characters "
            f"({reasons or 'none dropped'}); give at least {MIN_CHARS:,} characters in which two or more people speak."
        )


def _encode_in_order(kept: Sequence[_Assigned], settings: Settings, rng: np.random.RandomState) -> list[Record]:
    """Easy to hard, or at random. Copies for the dials are spread among the rest, so they are learned throughout."""
    records = [Record(one.source, one.split, encode(one.turns)) for one in kept]
    ranks = _difficulty([one.turns for one in kept]) if settings.easy_first else rng.permutation(len(kept))
    if settings.turn_dials:
        training = [one.turns for one in kept if one.split == "train"]
        copies = make_copies(training, Annotator.shipped(), settings.seed)
        records += [Record("copies", "copy", ids) for ids in copies]
        ranks = np.append(ranks, rng.choice(ranks, len(copies)))
    return [records[row] for row in np.argsort(ranks, kind="stable")]


def prepare(
    read: Mapping[str, Sequence[Conversation]], settings: Settings, tally: Counter[str], people: Names | None = None
) -> list[Record]:
    """Clean, merge, cut, filter, split by source, take out placeholders, add copies for the dials, and order."""
    clean = {}
    for source, conversations in read.items():
        wanted = wanted_turns(conversations, settings, tally, "[name]", people)
        clean[source] = tidy(wanted, tally, words=False)
    all_turns = [turn for conversations in clean.values() for turns in conversations for turn in turns]
    _check_script(all_turns)

    most_chars = min(settings.max_chars, max(_count_chars(all_turns) // _LEAST_PIECES, 400))
    rng = np.random.RandomState(settings.seed)
    seen: set[int] = set()
    kept = []
    for source, conversations in clean.items():
        pieces = _usable_pieces(conversations, most_chars, seen, tally)
        splits = _draw_splits(len(pieces), settings.held_out, rng)
        for split, piece in zip(splits, pieces, strict=True):
            if turns := merge_turns(without_blanks(piece, tally), tally):
                kept.append(_Assigned(source, split, turns))
    _check_enough_is_left(kept, tally)
    return _encode_in_order(kept, settings, rng)
