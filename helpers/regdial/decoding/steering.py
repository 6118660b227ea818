"""Steering: several continuations grow side by side, and the annotator decides which go on and which one is kept.

The model writes every token and nothing is edited. The price is some twenty times the arithmetic of a plain sample.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from regdial.decoding import guard
from regdial.decoding.decoder import Decoder, log_softmax
from regdial.decoding.nudging import nudge_for
from regdial.decoding.sampling import PLAIN_TOKENS, Draws, Sampling, best_ids, draw
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.register import MIN_TOKENS, Register
from regdial.dials.words import repeated_pairs
from regdial.tokens.tokenizer import Prompt, Tokenizer

_FREE = Register()
_SYMBOLS = re.compile(r"[\W_]{5,}")


@dataclass(frozen=True)
class Steering:
    """The defaults were tuned on requests from training documents."""

    candidates: int = 12
    guidance: float = 2.75  # 1 is the model's own prediction; more pushes it further from the prefix-free one
    prefix: bool = True  # False leaves the search alone, as a baseline
    round_tokens: int = 4  # between two looks by the annotator
    level_nats: float = 20.0  # the likelihood that a candidate may give up to come one level closer
    end_chance: float = 0.1  # a text may end where the model gives the end at least this
    enough: int = 2  # endings on target, among which likelihood then chooses
    length: int = 23  # tokens before a text may end, give or take seven
    rarity: float = 0.85  # nats for each e-fold of a token's rank, as likelihood alone ends in small talk
    logit_noise: float = 0.65  # standard deviation of a bias for each token, drawn once per text so that samples differ
    wear: float = 0.1  # nats that a token loses with each use, besides those two, or a favoured one would loop
    nudge: float = 4.0  # nats for a phrase that brings a dial which the model has not learned one level closer


@dataclass(frozen=True)
class Goal:
    """What a search aims at. Lengths are in the annotator's tokens, and `room` in the model's."""

    aim: Register
    shortest: int
    room: int
    obstacle: str


def plan(annotator: Annotator, register: Register, max_tokens: int | None, context_left: int) -> Goal:
    """Pick a length at which `register` can be met, or else the nearest register that can."""
    most = max(1, min(max_tokens or context_left, context_left))
    aim = reach.nearest_possible(annotator, register, most)
    shortest = reach.shortest_length(aim, annotator.dials)
    room = max_tokens or max(PLAIN_TOKENS, round(1.75 * shortest))
    return Goal(aim, shortest, min(room, most), reach.obstacle(annotator, register, most))


def typical_register(annotator: Annotator, texts: Sequence[str]) -> Register:
    """The register of the most typical text: the one nearest to the mean levels of them all."""
    measured = annotator.annotate(texts)
    levels = measured.select(annotator.names).to_numpy()
    return annotator.registers(measured[int(((levels - levels.mean(axis=0)) ** 2).sum(axis=1).argmin())])[0]


def _without_strays(register: Register, annotator: Annotator) -> Register:
    """A formal request means its free dials at 0. The model would mix them in, as its rewritten copies do."""
    informal = annotator.restrict(Register(slang=0, emoji=0, abbrev=0, elong=0))
    return Register.of([*informal.items(), *register.items()]) if (register.formal or 0) >= 2 else register


def _outlook(measured: pl.DataFrame, aim: Register, length: int, annotator: Annotator) -> np.ndarray:
    """How many levels each unfinished text looks set to miss by, if it is to end at about `length` tokens."""
    tokens, missed = measured["tokens"].to_numpy(), np.zeros(len(measured))
    rates = {dial.name for dial in annotator.dials if dial.rate_edges}
    for dial, level in aim.items():
        raw = measured[f"{dial}_raw"].to_numpy()
        low, high = (0, *annotator.edges[dial], math.inf)[level : level + 2]
        if dial not in rates:  # a score: a few words say little, and a level is about 0.15 wide
            missed += np.maximum(np.maximum(low - raw, raw - high), 0) / 0.15 * np.minimum(tokens / 12, 1)
            continue
        rate = raw * np.maximum(tokens, MIN_TOKENS) / np.maximum(tokens, max(length, MIN_TOKENS))
        missed += np.where(rate >= high, np.minimum(rate / high, 3), 0)  # a word once written stays
        if level:  # one that is still missing may yet come
            missed += level * np.maximum(np.minimum(tokens / length, 1) ** 2 - rate / low, 0)
    return missed


def _urge(measured: pl.DataFrame, dial: Dial, level: int) -> np.ndarray:
    """How hard to push each unfinished text up a dial of the user's, or below zero down it."""
    assert dial.ruler
    if dial.rate_edges:  # a listed word may be very rare, so the push grows until one comes
        lacking = level - measured[dial.name].to_numpy()
        return np.where(lacking > 0, 1 + lacking * measured["tokens"].to_numpy() / 12, -2)
    middles = np.convolve((0, *dial.ruler.edges, 1), (0.5, 0.5), "valid")
    return np.clip((middles[level] - measured[f"{dial.name}_raw"].to_numpy()) / 0.25, -1.5, 1.5)


def _padding(text: str) -> float:
    """Repeats, rows of symbols and hashtags: they are likely, and they lengthen a text while saying nothing."""
    symbols = sum(len(row) - 3 for row in _SYMBOLS.findall(text.replace(" ", "")))
    return (repeated_pairs(text) + symbols + text.count("#")) / 2


def _guided(chances: np.ndarray, steering: Steering) -> np.ndarray:
    """From log-probabilities with the prefix and, in any further rows, without it."""
    own, free = chances[: steering.candidates], chances[steering.candidates :]
    return free + steering.guidance * (own - free) if len(free) else own


def _bonus(tokenizer: Tokenizer, size: int, steering: Steering, draws: Draws) -> np.ndarray:
    """Nats added to each id. BPE numbers its merges from the commonest, so an id is a rank; the bytes get nothing."""
    bonus = steering.rarity * np.log(np.maximum(np.arange(size, dtype=np.float32) / 300, 1))
    bonus += steering.logit_noise * draws.standard_normal(size)
    bonus[[*tokenizer.ids.values(), *tokenizer.never_written]] = -math.inf  # placeholders too; the end is weighed apart
    return bonus


def _beams(scores: np.ndarray, written: np.ndarray) -> np.ndarray:
    """The ids at temperature 0. Rows that are the same so far take the best id, the next best and so on."""
    earlier_twins = np.tril((written[:, None] == written).all(-1), -1).sum(1)
    return best_ids(scores, len(scores))[np.arange(len(scores)), earlier_twins]


def steer(
    decoder: Decoder,
    tokenizer: Tokenizer,
    annotator: Annotator,
    prompt: Prompt,
    register: Register,
    sampling: Sampling,
    steering: Steering,
    draws: Draws,
) -> Iterator[str]:
    """Yield the leading candidate after each round, and last the text that is kept."""
    count, greedy, replying = steering.candidates, sampling.temperature == 0, not isinstance(prompt, str)
    register = _without_strays(annotator.check(register), annotator)
    left = decoder.context - len(tokenizer.opening(prompt, register))
    planned = plan(annotator, register, sampling.max_tokens, left)
    learned = Register.of(pair for pair in planned.aim.items() if tokenizer.has_dials and pair[0] in tokenizer.levels)
    nudged = {
        nudge_for(tokenizer, dial): level
        for dial in annotator.dials
        if dial.ruler and (level := planned.aim.get(dial.name)) is not None and learned.get(dial.name) is None
    }
    prefixes = [learned if steering.prefix else _FREE]
    prefixes += [_FREE] * (prefixes[0] != _FREE and steering.guidance != 1)
    rows = decoder.start([tokenizer.opening(prompt, one) for one in prefixes], planned.room)
    # Left alone, the search would settle for the first few common words that meet the request. A reply may.
    steering = replace(steering, rarity=0, logit_noise=0, wear=0) if replying else steering
    steering = replace(steering, logit_noise=0) if greedy else steering
    bonus = np.tile(_bonus(tokenizer, decoder.vocab_size, steering, draws), (count, 1))
    wanted = 1 if replying else steering.length
    if not (replying or greedy):
        wanted = draws.integers(wanted - 7, wanted + 7)
    least = max(planned.shortest, min(wanted, planned.room // 2))
    begun = prompt.rstrip(" ") if isinstance(prompt, str) else ""
    lead_in = guard.lead_in(begun)

    rows.keep(np.arange(len(prefixes)).repeat(count))
    written, nats = np.zeros((count, 0), int), np.zeros(count)
    ended: list[tuple[np.ndarray, float]] = []  # since the last round: ids, and log-probability for each token
    best, on_target = (-math.inf, ""), 0
    so_far = annotator.annotate_few([""] * count) if nudged else pl.DataFrame()
    for step in range(1, rows.room + 1):
        chances = log_softmax(rows.logits())
        end = np.logaddexp.reduce(chances[:count, tokenizer.ends], axis=1)
        if step > least:
            may_end = np.flatnonzero(np.exp(end) >= steering.end_chance)
            ended += [(written[i], (nats[i] + end[i]) / step) for i in may_end]
        scores = _guided(chances, steering) + bonus
        for nudge, level in nudged.items():
            nudge.add(scores, written, steering.nudge * _urge(so_far, nudge.dial, level), opening=not begun)
        if step == 1 and begun[-1:].isalnum():  # the prompt's last word is whole
            scores[:, tokenizer.word_tails] = -math.inf
        ids = _beams(scores, written) if greedy else draw(scores, sampling, draws)
        chosen = np.arange(count), ids
        nats = nats + (chances[chosen] + bonus[chosen])
        bonus[chosen] = np.minimum(bonus[chosen], 0) - steering.wear
        written = np.column_stack([written, ids])

        if step % steering.round_tokens == 0 or step == rows.room:
            if step == rows.room:  # cut off in mid-sentence, which counts against them
                ended += [(row, total / step - 2) for row, total in zip(written, nats, strict=True)]
            texts = [tokenizer.readable(row.tolist()) for row in (*written, *(row for row, _ in ended))]
            measured = annotator.annotate_few(texts)
            barred = guard.barred([lead_in + text for text in texts])
            faults = np.where(barred, np.inf, [_padding(text) for text in texts])
            levels = annotator.registers(measured[count:])
            for row, (_, likelihood) in enumerate(ended, count):
                missed = reach.distance(register, levels[row - count])
                if not barred[row]:
                    best = max(best, (likelihood - faults[row] - 10 * missed, texts[row]))
                on_target += faults[row] < 1 and missed <= reach.distance(register, planned.aim)
            if on_target >= steering.enough or step == rows.room:
                break
            outlook = _outlook(measured[:count], planned.aim, max(least + 4, 20), annotator) + faults[:count]
            order = np.argsort(steering.level_nats * outlook - nats, kind="stable")
            yield "" if barred[order[0]] else texts[order[0]]
            kept = np.resize(order[: max(count // 2, 1)], count)  # the better half goes on, and forks
            rows.keep(np.concatenate([kept + count * i for i in range(len(prefixes))]))
            written, nats, bonus, ended = written[kept], nats[kept], bonus[kept], []
            so_far = measured[kept]
        rows.feed(np.tile(written[:, -1], len(prefixes)))
    yield best[1]
