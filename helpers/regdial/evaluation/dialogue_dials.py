"""How well the dialogue GRU follows its dials and remembers its speaker, and how it compares with another GRU."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import torch

from regdial.dials.register import Register
from regdial.evaluation.metrics import by_dial, interval, ratio, request_resamples, shuffled_errors
from regdial.gru.alphabet import DIALS, FIRST_SPEAKER, LOST, UNK, Turn, ids_of, spell
from regdial.gru.model import Gru
from regdial.gru.preparation import Record
from regdial.gru.talk import Talker

_HEARD = 2  # turns that come before a reply


def _turns(ids: np.ndarray) -> list[Turn]:
    _, *parts = np.split(ids[:-1], np.flatnonzero(ids >= FIRST_SPEAKER))
    return [Turn(spell(part[:1]), spell(part[1:]).replace(spell([UNK]), LOST)) for part in parts]


def _levels(talker: Talker, texts: Sequence[str]) -> np.ndarray:
    return talker.annotator.annotate(texts).select(*DIALS).to_numpy().astype(int)


def calibration(
    talker: Talker, conversations: Sequence[np.ndarray], requests: int, plain: bool = True
) -> dict[str, dict[str, Any]]:
    """The mean gap in levels between what is asked and what is written: one sample each, or with steering.

    `held_out` asks for the levels of real turns, as many at each slang level, after the turns that came before them.
    `grid` asks for every setting, also those that no text could have. The baseline pairs replies with other requests.
    """
    talks, random = list(map(_turns, conversations)), np.random.RandomState(0)
    places = [(turns, at) for turns in talks for at in range(len(turns))]
    real = _levels(talker, [turns[at].text for turns, at in places])
    strata = [np.flatnonzero(real[:, 0] == level) for level in np.unique(real[:, 0])]
    drawn = np.concatenate([random.choice(rows, -(-requests // len(strata))) for rows in strata])
    grid = random.permutation(list(product(*map(range, DIALS.values()))))[: 2 * requests]
    ways = {
        "held_out": (drawn, real[drawn], drawn, real[drawn, 0]),
        "grid": (random.choice(len(places), len(grid)), grid, np.arange(len(grid)), np.zeros(len(grid))),
    }
    found = {}
    for name, (rows, asked, owners, groups) in ways.items():
        before = [turns[max(at - _HEARD, 0) : at] for turns, at in (places[row] for row in rows)]
        renamed = [[Turn("ab"[(len(turns) - at) % 2], turn.text) for at, turn in enumerate(turns)] for turns in before]
        registers = [Register.of(zip(DIALS, levels, strict=True)) for levels in asked]
        measured = _levels(talker, talker.reply_all(renamed, "a", seed=0, register=registers, plain=plain))
        resamples = request_resamples(owners, groups)
        found[name] = {
            "requests": len(asked),
            "error": by_dial(np.abs(measured - asked), resamples, list(DIALS)),
            "shuffled": interval(shuffled_errors(asked, measured, owners).mean(1), resamples),
        }
    return found


def marker_reach(model: Gru, lengths: Sequence[int]) -> list[float]:
    """How far a logit moves when the marker that opened a turn of each length is swapped for another."""
    text, blank = ids_of("and so it went on " * max(lengths)), torch.zeros(model.shape.layers, 2, model.shape.width)
    ids = torch.tensor([[FIRST_SPEAKER + slot, *text[: max(lengths)]] for slot in range(2)])
    with torch.no_grad():
        logits = model(ids.T, blank)[0][list(lengths)]
    return (logits[:, 0] - logits[:, 1]).abs().amax(1).tolist()


def compared(talker: Talker, other: Talker, records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """By source: `other` on the same held-out symbols, which hold no levels, and by how much `talker` is below it."""
    rows = {}
    for source in sorted({record.source for record in records if record.split == "held_out"}):
        held_out = [record.ids for record in records if (record.source, record.split) == (source, "held_out")]
        ours, (count, bits, _, _, changes, named) = talker.sums(held_out)[:, 1], other.sums(held_out).T
        figures = ratio(bits, count), ratio(bits - ours, count), ratio(named, changes)
        rows[source] = dict(zip(("bits_per_char", "gain", "next_speaker"), figures, strict=True))
    return rows
