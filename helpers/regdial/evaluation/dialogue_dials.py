"""How well the dialogue GRU follows its dials and remembers its speaker."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch

from regdial.dials.register import Register
from regdial.evaluation.metrics import by_dial, interval, request_resamples, shuffled_errors
from regdial.gru.alphabet import DIALS, FIRST_SPEAKER, LOST, UNK, ids_of, spell
from regdial.gru.model import Gru
from regdial.gru.talk import Talker
from regdial.reading.records import Conversation, Turn

_HISTORY_TURNS = 2  # that come before a reply


class _Requests(NamedTuple):
    """Each field has a row for each request."""

    places: np.ndarray  # of the real turns that the replies stand in for
    levels: np.ndarray
    owners: np.ndarray  # requests with the same one are resampled together
    strata: np.ndarray


def _decode_turns(ids: np.ndarray) -> Conversation:
    _, *parts = np.split(ids[:-1], np.flatnonzero(ids >= FIRST_SPEAKER))
    turns = []
    for marker, *said in parts:
        turns.append(Turn(spell([marker]), spell(said).replace(spell([UNK]), LOST)))
    return turns


def _history(turns: Conversation, place: int) -> Conversation:
    """The turns before `place`, given to two speakers so that it is the turn of `a`."""
    recent = turns[max(place - _HISTORY_TURNS, 0) : place]
    return [Turn("ab"[(len(recent) - at) % 2], turn.text) for at, turn in enumerate(recent)]


def _measure_levels(talker: Talker, texts: Sequence[str]) -> np.ndarray:
    return talker.annotator.annotate(texts).select(*DIALS).to_numpy().astype(int)


def _held_out_requests(real_levels: np.ndarray, count: int, rng: np.random.RandomState) -> _Requests:
    slang = real_levels[:, 0]
    strata = [np.flatnonzero(slang == level) for level in np.unique(slang)]
    per_stratum = math.ceil(count / len(strata))
    places = np.concatenate([rng.choice(rows, per_stratum) for rows in strata])
    return _Requests(places, real_levels[places], owners=places, strata=slang[places])


def _grid_requests(real_turns: int, count: int, rng: np.random.RandomState) -> _Requests:
    every_setting = list(product(*map(range, DIALS.values())))
    levels = rng.permutation(every_setting)[:count]
    places = rng.choice(real_turns, len(levels))
    return _Requests(places, levels, owners=np.arange(len(levels)), strata=np.zeros(len(levels)))


def calibration(
    talker: Talker, conversations: Sequence[np.ndarray], requests: int, plain: bool = True
) -> dict[str, dict[str, Any]]:
    """The mean gap in levels between what is asked and what is written: one sample each, or with steering.

    `held_out` asks for the levels of real turns, as many at each slang level, after the turns that came before them.
    `grid` asks for every setting, also those that no text could have. The baseline pairs replies with other requests.
    """
    talks = [_decode_turns(ids) for ids in conversations]
    histories = [_history(turns, place) for turns in talks for place in range(len(turns))]
    real_levels = _measure_levels(talker, [turn.text for turns in talks for turn in turns])
    rng = np.random.RandomState(0)
    request_sets = {
        "held_out": _held_out_requests(real_levels, requests, rng),
        "grid": _grid_requests(len(histories), 2 * requests, rng),
    }
    results = {}
    for name, asked in request_sets.items():
        registers = [Register.of(zip(DIALS, levels, strict=True)) for levels in asked.levels]
        heard = [histories[place] for place in asked.places]
        replies = talker.reply_all(heard, "a", seed=0, register=registers, plain=plain)
        measured = _measure_levels(talker, replies)
        resamples = request_resamples(asked.owners, asked.strata)
        results[name] = {
            "requests": len(replies),
            "error": by_dial(np.abs(measured - asked.levels), resamples, list(DIALS)),
            "shuffled": interval(shuffled_errors(asked.levels, measured, asked.owners).mean(1), resamples),
        }
    return results


def marker_reach(model: Gru, lengths: Sequence[int]) -> list[float]:
    """How far a logit moves when the marker that opened a turn of each length is swapped for another."""
    longest = max(lengths)
    text = ids_of("and so it went on " * longest)[:longest]
    ids = torch.tensor([[FIRST_SPEAKER, *text], [FIRST_SPEAKER + 1, *text]])
    with torch.no_grad():
        logits, _ = model(ids.T, torch.zeros(model.shape.layers, 2, model.shape.width))
    return [(logits[length, 0] - logits[length, 1]).abs().max().item() for length in lengths]
