"""The text that teaches the GRU its dials: copies of conversations, in which a turn's measured levels go before it.

Real talk is seldom slangy or very formal, so many turns are first moved towards a register, by swaps that know no
grammar. Each turn is aimed alone: the levels are then the only way to tell how it will sound.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from random import Random

import numpy as np

from regdial.corpus.packaged_data import word_lists
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.gru.alphabet import DIALS, LOST, encode, transliterate
from regdial.gru.blanks import has_blank
from regdial.reading.records import Conversation, Turn
from regdial.rewriting.sets import TIDY_SETS, read_sets
from regdial.tokens.augmentation import Augmenter, excerpt

_RATES = ("slang", "abbrev", "elong")
_PLAYERS = 0.2  # share of speakers who get no levels, as the player of a game gets none
_MOVED, _REPLACED = 0.6, 0.06  # shares of the others' turns: moved towards a register, or replaced by a formal line
_PARTLY_ASKED = 0.4  # share of turns whose ordinary levels are mostly left out, so that a dial may be left free
_OPENED = 0.85  # share of moved turns that begin with a term, as cool sampling skips one that might come anywhere
_SHORT = 16  # tokens; a longer turn would need a crowd of slang terms
_MOST_WRITTEN = 0.25  # of the real text is added from the parallel sets

_Draft = list[tuple[Turn, str]]  # each turn, and whether it is "free" of levels, "real" or "made" by us


def _written(annotator: Annotator, most_chars: float, random: Random) -> list[Conversation]:
    """The rewriter's model-written sets, as talk: the lines on one topic, each in one of its registers."""
    talks = []
    for _, sets in groupby(read_sets([TIDY_SETS], annotator), lambda one: one.topic):
        versions = [random.sample(one.versions, len(one.versions)) for one in sets]
        for lines in zip(*versions, strict=False) if len(versions) > 1 else ():
            texts = [" ".join(transliterate(line).replace(LOST, "").split()) for line in lines]
            usable = [text for text in random.sample(texts, len(texts)) if text and not has_blank(text)]
            talks.append([Turn("ab"[place % 2], text) for place, text in enumerate(usable)])
    random.shuffle(talks)
    return talks[: np.cumsum([sum(len(turn.text) for turn in turns) for turns in talks]).searchsorted(most_chars)]


def _moved(text: str, rewriter: Augmenter, random: Random) -> str:
    raised = random.choices([("slang",), ("abbrev",), ("elong",), ("slang", "abbrev"), _RATES], [6, 2, 1, 2, 3])[0]
    aim = Register.of({dial: random.randrange(1, DIALS[dial]) for dial in raised})
    text, hits = excerpt(text, _SHORT, 0), {}
    if raised[0] != "elong" and random.random() < _OPENED:
        faint = "faint " if aim.slang == 1 else ""
        opener, hits = random.choice(word_lists("rewrites")[f"{faint}{raised[0]} openers"]), {raised[0]: 1.0}
        text = f"{opener} " + re.sub(r"^(?!I\b)[A-Z]", lambda first: first[0].lower(), text)
    text = rewriter.towards(text, aim, hits)
    return text.lower().rstrip(".") or text if random.random() < 0.4 else text


def _drafts(real: Sequence[Conversation], annotator: Annotator, seed: int) -> Iterator[_Draft]:
    random, rewriter = Random(seed), Augmenter(annotator, [], seed)
    written = _written(annotator, _MOST_WRITTEN * sum(len(turn.text) for turns in real for turn in turns), random)
    lines = [turn.text for turns in written for turn in turns]
    formal = [line for line, level in zip(lines, annotator.annotate(lines)["formal"], strict=True) if level >= 2]
    for turns in real:
        players = [speaker for speaker in dict.fromkeys(turn.speaker for turn in turns) if random.random() < _PLAYERS]
        draft: _Draft = []
        for turn in turns:
            if turn.speaker in players:
                draft.append((turn, "free"))
            elif (draw := random.random()) < _MOVED:
                draft.append((Turn(turn.speaker, _moved(turn.text, rewriter, random)), "made"))
            elif draw < _MOVED + _REPLACED and formal:
                draft.append((Turn(turn.speaker, random.choice(formal)), "made"))
            else:
                draft.append((turn, "real"))
        yield draft
    yield from ([(turn, "made") for turn in turns] for turns in written if turns)


def _asked(levels: dict[str, int], kind: str, random: Random) -> Register:
    """What we made always shows what is unusual in it, so a turn with no levels sounds like the real text."""
    if kind == "free":
        return Register()
    unusual = [dial for dial, level in levels.items() if level > (dial == "formal")] or ["formal"]
    chance = 0.3 if random.random() < _PARTLY_ASKED else 1
    shown = [dial for dial in levels if random.random() < chance or (kind == "made" and dial in unusual)]
    return Register.of({dial: levels[dial] for dial in shown})


def voiced(real: Sequence[Conversation], annotator: Annotator, seed: int) -> list[np.ndarray]:
    """A copy of each of the `real` conversations, and some written ones, encoded with levels that were measured."""
    drafts, random = list(_drafts(real, annotator, seed)), Random(seed)
    rows = annotator.annotate([turn.text for draft in drafts for turn, _ in draft]).select(*DIALS).iter_rows(named=True)
    return [
        encode(
            [turn for turn, _ in draft],
            [_asked(row, kind, random) for (_, kind), row in zip(draft, islice(rows, len(draft)), strict=True)],
        )
        for draft in drafts
    ]
