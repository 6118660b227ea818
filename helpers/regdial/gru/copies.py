"""The text that teaches the GRU its dials: copies of conversations, in which a turn's measured levels go before it.

Real talk is seldom slangy or very formal, so many turns are first moved towards a register, by swaps that know no
grammar. Each turn is aimed alone: the levels are then the only way to tell how it will sound.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from random import Random
from typing import Literal, NamedTuple

import numpy as np

from regdial.corpus.packaged_data import word_lists
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.gru.alphabet import DIALS, LOST, encode, transliterate
from regdial.gru.blanks import has_blank
from regdial.reading.records import Conversation, Turn
from regdial.rewriting.sets import TIDY_SETS, read_sets
from regdial.tokens.augmentation import Augmenter, excerpt

_PLAYERS = 0.2  # share of speakers who get no levels, as the player of a game gets none
_RESTYLED = 0.6  # share of the others' turns that are moved towards a register
_REPLACED = 0.06  # and that are replaced by a formal line
_RAISED_DIALS = {  # the dials that restyling raises together, and how often
    ("slang",): 6,
    ("abbrev",): 2,
    ("elong",): 1,
    ("slang", "abbrev"): 2,
    ("slang", "abbrev", "elong"): 3,
}
_PARTLY_ASKED = 0.4  # share of turns whose ordinary levels are mostly left out, so that a dial may be left free
_OPENED = 0.85  # share of restyled turns that begin with a term, as cool sampling skips one that might come anywhere
_LOWER_CASED = 0.4  # share of restyled turns
_SHORT = 16  # tokens; a longer turn would need a crowd of slang terms
_MOST_WRITTEN = 0.25  # of the real text is added from the parallel sets
_ORDINARY_LEVELS = {"formal": 1}  # up to this; for the other dials, only 0


class _DraftTurn(NamedTuple):
    turn: Turn
    kind: Literal["player", "real", "made"]  # a player's is real, and gets no levels


def _to_alphabet(line: str) -> str:
    return " ".join(transliterate(line).replace(LOST, "").split())


def _written_talks(annotator: Annotator, most_chars: float, rng: Random) -> list[Conversation]:
    """The rewriter's model-written sets, as talk: the lines on one topic, each in one of its registers."""
    talks = []
    for _, sets in groupby(read_sets([TIDY_SETS], annotator), lambda one: one.topic):
        versions = [rng.sample(one.versions, len(one.versions)) for one in sets]
        if len(versions) < 2:
            continue
        for lines in zip(*versions, strict=False):
            texts = [_to_alphabet(line) for line in rng.sample(lines, len(lines))]
            usable = [text for text in texts if text and not has_blank(text)]
            talks.append([Turn("ab"[place % 2], text) for place, text in enumerate(usable)])
    rng.shuffle(talks)
    sizes = [sum(len(turn.text) for turn in turns) for turns in talks]
    return talks[: np.cumsum(sizes).searchsorted(most_chars)]


def _restyle(text: str, augmenter: Augmenter, rng: Random) -> str:
    """The start of `text`, moved towards a random informal register."""
    (raised,) = rng.choices(list(_RAISED_DIALS), list(_RAISED_DIALS.values()))
    aim = Register.of({dial: rng.randrange(1, DIALS[dial]) for dial in raised})
    text = excerpt(text, _SHORT, 0)
    hits = {}
    leading_dial = raised[0]
    if leading_dial != "elong" and rng.random() < _OPENED:
        openers = f"faint {leading_dial} openers" if aim.slang == 1 else f"{leading_dial} openers"
        opener = rng.choice(word_lists("rewrites")[openers])
        text = f"{opener} " + re.sub(r"^(?!I\b)[A-Z]", lambda first: first[0].lower(), text)
        hits[leading_dial] = 1.0
    text = augmenter.towards(text, aim, hits)
    if rng.random() < _LOWER_CASED:
        return text.lower().rstrip(".") or text
    return text


def _draft_copy(turns: Conversation, formal_lines: list[str], augmenter: Augmenter, rng: Random) -> list[_DraftTurn]:
    speakers = dict.fromkeys(turn.speaker for turn in turns)
    players = [speaker for speaker in speakers if rng.random() < _PLAYERS]
    draft = []
    for turn in turns:
        if turn.speaker in players:
            draft.append(_DraftTurn(turn, "player"))
            continue
        draw = rng.random()
        if draw < _RESTYLED:
            draft.append(_DraftTurn(Turn(turn.speaker, _restyle(turn.text, augmenter, rng)), "made"))
        elif draw < _RESTYLED + _REPLACED and formal_lines:
            draft.append(_DraftTurn(Turn(turn.speaker, rng.choice(formal_lines)), "made"))
        else:
            draft.append(_DraftTurn(turn, "real"))
    return draft


def _draft_all(real: Sequence[Conversation], annotator: Annotator, seed: int) -> list[list[_DraftTurn]]:
    rng = Random(seed)
    augmenter = Augmenter(annotator, [], seed)
    real_chars = sum(len(turn.text) for turns in real for turn in turns)
    written = _written_talks(annotator, _MOST_WRITTEN * real_chars, rng)
    lines = [turn.text for turns in written for turn in turns]
    formality = annotator.annotate(lines)["formal"]
    formal_lines = [line for line, level in zip(lines, formality, strict=True) if level >= 2]
    drafts = [_draft_copy(turns, formal_lines, augmenter, rng) for turns in real]
    return drafts + [[_DraftTurn(turn, "made") for turn in turns] for turns in written if turns]


def _choose_levels(measured: dict[str, int], kind: str, rng: Random) -> Register:
    """What we made always shows what is unusual in it, so a turn with no levels sounds like the real text."""
    if kind == "player":
        return Register()
    required = []
    if kind == "made":
        unusual = [dial for dial, level in measured.items() if level > _ORDINARY_LEVELS.get(dial, 0)]
        required = unusual or ["formal"]
    chance = 0.3 if rng.random() < _PARTLY_ASKED else 1
    return Register.of({dial: level for dial, level in measured.items() if rng.random() < chance or dial in required})


def make_copies(real: Sequence[Conversation], annotator: Annotator, seed: int) -> list[np.ndarray]:
    """A copy of each of the `real` conversations, and some written ones, encoded with levels that were measured."""
    drafts = _draft_all(real, annotator, seed)
    texts = [one.turn.text for draft in drafts for one in draft]
    measured = annotator.annotate(texts).select(*DIALS).iter_rows(named=True)
    rng = Random(seed)
    copies = []
    for draft in drafts:
        registers = [_choose_levels(next(measured), one.kind, rng) for one in draft]
        copies.append(encode([one.turn for one in draft], registers))
    return copies
