"""Steering: several continuations grow side by side, and the annotator decides which go on and which one is kept.

The model writes every token and nothing is edited. The price is some twenty times the arithmetic of a plain sample.

Twelve continuations are sampled with classifier-free guidance, and every four tokens the better half is copied over the
rest. It stops when two finished texts are in the register. Emoji 1 gets more tokens, since only a long text can have so
low a rate. At formal 2 or 3, the free dials are held at 0.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from regdial.decoding import guard
from regdial.decoding.decoder import Decoder, log_softmax
from regdial.decoding.nudging import Nudge, nudge_for
from regdial.decoding.sampling import PLAIN_TOKENS, Draws, Sampling, best_ids, draw
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.register import MIN_TOKENS, Register
from regdial.dials.words import repeated_pairs
from regdial.tokens.tokenizer import Prompt, Tokenizer

_FREE = Register()
_SYMBOL_RUN = re.compile(r"[\W_]{5,}")
_LENGTH_SPREAD = 7  # tokens on either side of `Steering.length`
_SCORE_LEVEL_WIDTH = 0.15  # of a dial that is a score, roughly
_BYTE_IDS = 300  # about this many ids come before BPE's first merge
_CUT_OFF_NATS = 2  # per token, against a text that ran out of room in mid-sentence
_MISSED_LEVEL_NATS = 10  # per token, against a finished text, for each level that it misses by


@dataclass(frozen=True)
class Steering:
    """The defaults were tuned on requests from training documents, and on settings drawn from the whole grid."""

    candidates: int = 12
    guidance: float = 1.5  # 1 is the model's own prediction; more pushes it further from the prefix-free one
    prefix: bool = True  # False leaves the search alone, as a baseline
    round_tokens: int = 4  # between two looks by the annotator
    level_nats: float = 20.0  # the likelihood that a candidate may give up to come one level closer
    end_chance: float = 0.1  # a text may end where the model gives the end at least this
    enough: int = 2  # endings on target, among which likelihood then chooses
    length: int = 10  # tokens before a text may end, give or take seven
    least_nats: float = 2.5  # that a token costs, however sure the model is; or a text known by heart would always win
    rarity: float = 0.15  # nats for each e-fold of a token's rank, as likelihood alone ends in small talk
    logit_noise: float = 0.3  # standard deviation of a bias for each token, drawn once per text so that samples differ
    wear: float = 0.1  # nats that a token loses with each use, besides those two, or a favoured one would loop
    nudge: float = 4.0  # nats for a phrase that brings a dial which the model has not learned one level closer


@dataclass(frozen=True)
class Goal:
    """What a search aims at. `shortest` is in the annotator's tokens, and `room` in the model's."""

    aim: Register
    shortest: int
    room: int
    obstacle: str  # why the request itself cannot be met, if it cannot


def plan(annotator: Annotator, register: Register, max_tokens: int | None, context_left: int) -> Goal:
    """Pick a length at which `register` can be met, or else the nearest register that can."""
    limit = max(1, min(max_tokens or context_left, context_left))
    aim = reach.nearest_possible(annotator, register, limit)
    shortest = reach.shortest_length(aim, annotator.dials)
    room = max_tokens or max(PLAIN_TOKENS, round(1.75 * shortest))
    return Goal(aim, shortest, min(room, limit), reach.obstacle(annotator, register, limit))


def _complete_formal_request(register: Register, annotator: Annotator) -> Register:
    """A formal request means its free dials at 0. The model would mix them in, as its rewritten copies do."""
    if (register.formal or 0) < 2:
        return register
    nothing_informal = annotator.restrict(Register(slang=0, emoji=0, abbrev=0, elong=0))
    return Register.of([*nothing_informal.items(), *register.items()])


def _learned_levels(aim: Register, tokenizer: Tokenizer) -> Register:
    """The part of `aim` that the model can read in its prefix."""
    if not tokenizer.has_dials:
        return _FREE
    return Register.of((dial, level) for dial, level in aim.items() if dial in tokenizer.levels)


def _nudges(aim: Register, learned: Register, tokenizer: Tokenizer, annotator: Annotator) -> dict[Nudge, int]:
    """The level to nudge towards, for each of the user's dials that the model has not learned."""
    nudges = {}
    for dial in annotator.dials:
        level = aim.get(dial.name)
        if dial.ruler and level is not None and learned.get(dial.name) is None:
            nudges[nudge_for(tokenizer, dial)] = level
    return nudges


def _expected_miss(measured: pl.DataFrame, aim: Register, length: int, annotator: Annotator) -> np.ndarray:
    """How many levels each unfinished text looks set to miss by, if it is to end at about `length` tokens."""
    tokens = measured["tokens"].to_numpy()
    rate_dials = {dial.name for dial in annotator.dials if dial.rate_edges}
    missed = np.zeros(len(measured))
    for dial, level in aim.items():
        raw = measured[f"{dial}_raw"].to_numpy()
        edges = (0, *annotator.edges[dial], math.inf)
        low, high = edges[level : level + 2]
        if dial in rate_dials:
            final_rate = raw * np.maximum(tokens, MIN_TOKENS) / np.maximum(tokens, max(length, MIN_TOKENS))
            missed += np.where(final_rate >= high, np.minimum(final_rate / high, 3), 0)  # a word once written stays
            if level:  # one that is still missing may yet come
                progress = np.minimum(tokens / length, 1)
                missed += level * np.maximum(progress**2 - final_rate / low, 0)
        else:
            outside = np.maximum(np.maximum(low - raw, raw - high), 0)
            confidence = np.minimum(tokens / 12, 1)  # the score of a few words says little
            missed += outside / _SCORE_LEVEL_WIDTH * confidence
    return missed


def _nudge_strength(measured: pl.DataFrame, dial: Dial, level: int) -> np.ndarray:
    """How hard to push each unfinished text up a dial of the user's, or below zero down it."""
    assert dial.ruler
    if dial.rate_edges:  # a listed word may be very rare, so the push grows until one comes
        lacking = level - measured[dial.name].to_numpy()
        tokens = measured["tokens"].to_numpy()
        return np.where(lacking > 0, 1 + lacking * tokens / 12, -2)
    level_middles = np.convolve((0, *dial.ruler.edges, 1), (0.5, 0.5), "valid")
    gap = level_middles[level] - measured[f"{dial.name}_raw"].to_numpy()
    return np.clip(gap / 0.25, -1.5, 1.5)


def filler_penalty(text: str) -> float:
    """Repeats, runs of symbols and hashtags: they are likely, and they lengthen a text while saying nothing."""
    symbols = sum(len(run) - 3 for run in _SYMBOL_RUN.findall(text.replace(" ", "")))
    return (repeated_pairs(text) + symbols + text.count("#")) / 2


def _token_bias(tokenizer: Tokenizer, size: int, steering: Steering, draws: Draws) -> np.ndarray:
    """Nats added to each id. BPE numbers its merges from the commonest, so an id is a rank; the bytes get nothing."""
    ranks = np.arange(size, dtype=np.float32)
    bias = steering.rarity * np.log(np.maximum(ranks / _BYTE_IDS, 1))
    bias += steering.logit_noise * draws.standard_normal(size)
    bias[[*tokenizer.ids.values(), *tokenizer.never_written]] = -math.inf  # placeholders too; the end is weighed apart
    return bias


def _beam_ids(scores: np.ndarray, written: np.ndarray) -> np.ndarray:
    """The ids at temperature 0. Rows that are the same so far take the best id, the next best and so on."""
    count = len(scores)
    identical = (written[:, None] == written).all(-1)  # (row, other row)
    earlier_twins = np.tril(identical, -1).sum(1)
    return best_ids(scores, count)[np.arange(count), earlier_twins]


class _Ending(NamedTuple):
    """A candidate as it was at a place where it could end."""

    ids: np.ndarray
    mean_log_prob: float


class _Review(NamedTuple):
    """What the annotator and the guard say of some texts."""

    texts: list[str]
    measured: pl.DataFrame
    barred: np.ndarray
    penalties: np.ndarray  # for filler, in levels; infinite where the text is barred

    def part(self, rows: slice) -> "_Review":
        return _Review(self.texts[rows], self.measured[rows], self.barred[rows], self.penalties[rows])


class _Search:
    """The state of one steered text. The decoder has a row for each candidate under each prefix."""

    def __init__(
        self,
        decoder: Decoder,
        tokenizer: Tokenizer,
        annotator: Annotator,
        prompt: Prompt,
        register: Register,
        sampling: Sampling,
        steering: Steering,
        draws: Draws,
    ) -> None:
        self._tokenizer = tokenizer
        self._annotator = annotator
        self._sampling = sampling
        self._draws = draws
        self._count = steering.candidates
        self._is_greedy = sampling.temperature == 0
        self._is_reply = not isinstance(prompt, str)
        self._steering = self._adjust(steering)
        self._prompt_text = prompt.rstrip(" ") if isinstance(prompt, str) else ""
        self._lead_in = guard.lead_in(self._prompt_text)

        self._request = _complete_formal_request(annotator.check(register), annotator)
        context_left = decoder.context - len(tokenizer.opening(prompt, self._request))
        self._goal = plan(annotator, self._request, sampling.max_tokens, context_left)
        learned = _learned_levels(self._goal.aim, tokenizer)
        self._nudges = _nudges(self._goal.aim, learned, tokenizer, annotator)
        self._prefixes = self._choose_prefixes(learned)
        openings = [tokenizer.opening(prompt, prefix) for prefix in self._prefixes]
        self._rows = decoder.start(openings, self._goal.room)
        self._rows.keep(np.arange(len(openings)).repeat(self._count))
        self.room = self._rows.room

        # These four have a row for each candidate.
        self._bias = np.tile(_token_bias(tokenizer, decoder.vocab_size, self._steering, draws), (self._count, 1))
        self._written = np.zeros((self._count, 0), int)
        self._log_probs = np.zeros(self._count)  # of all that is written, with its bias
        self._measured = annotator.annotate_few([""] * self._count) if self._nudges else pl.DataFrame()

        self._min_length = self._draw_min_length()
        self._endings: list[_Ending] = []  # since the last review
        self._best = (-math.inf, "")  # the score and text of the best ending
        self.on_target = 0  # endings so far

    def _adjust(self, steering: Steering) -> Steering:
        """Without a bias the search would settle for the first few common words that meet the request. A reply may."""
        if self._is_reply:
            return replace(steering, rarity=0, logit_noise=0, wear=0)
        if self._is_greedy:
            return replace(steering, logit_noise=0)
        return steering

    def _choose_prefixes(self, learned: Register) -> list[Register]:
        """The request's prefix and, for guidance to push away from, the one with every dial free."""
        if not self._steering.prefix or learned == _FREE:
            return [_FREE]
        if self._steering.guidance == 1:
            return [learned]
        return [learned, _FREE]

    def _draw_min_length(self) -> int:
        """How many tokens come before a text may end."""
        wanted = self._steering.length
        if self._is_reply:
            wanted = 1
        elif not self._is_greedy:
            wanted = self._draws.integers(wanted - _LENGTH_SPREAD, wanted + _LENGTH_SPREAD)
        return max(self._goal.shortest, min(wanted, self._goal.room // 2))

    @property
    def best_text(self) -> str:
        return self._best[1]

    def add_token(self, step: int) -> None:
        """Lengthen each candidate by its token number `step`, having noted those that could end instead."""
        log_probs = log_softmax(self._rows.logits())
        if step > self._min_length:
            self._note_endings(log_probs, step)
        scores = self._score_tokens(log_probs, step)
        ids = _beam_ids(scores, self._written) if self._is_greedy else draw(scores, self._sampling, self._draws)
        chosen = (np.arange(self._count), ids)
        self._log_probs += np.minimum(log_probs[chosen], -self._steering.least_nats) + self._bias[chosen]
        self._bias[chosen] = np.minimum(self._bias[chosen], 0) - self._steering.wear
        self._written = np.column_stack([self._written, ids])

    def _note_endings(self, log_probs: np.ndarray, step: int) -> None:
        end_log_probs = np.logaddexp.reduce(log_probs[: self._count, self._tokenizer.ends], axis=1)
        for row in np.flatnonzero(np.exp(end_log_probs) >= self._steering.end_chance):
            total = self._log_probs[row] + end_log_probs[row]
            self._endings.append(_Ending(self._written[row], total / step))

    def _score_tokens(self, log_probs: np.ndarray, step: int) -> np.ndarray:
        """What the next token is drawn from: the model's prediction after guidance, the bias and the nudges."""
        scores = log_probs[: self._count]
        if len(self._prefixes) > 1:
            free = log_probs[self._count :]
            scores = free + self._steering.guidance * (scores - free)
        scores = scores + self._bias
        for nudge, level in self._nudges.items():
            nats = self._steering.nudge * _nudge_strength(self._measured, nudge.dial, level)
            nudge.add(scores, self._written, nats, opens_text=not self._prompt_text)
        if step == 1 and self._prompt_text[-1:].isalnum():  # the prompt's last word is whole
            scores[:, self._tokenizer.word_tails] = -math.inf
        return scores

    def cut_off(self) -> None:
        """End every candidate where it stands, which counts against it."""
        for ids, total in zip(self._written, self._log_probs, strict=True):
            self._endings.append(_Ending(ids, total / len(ids) - _CUT_OFF_NATS))

    def review(self) -> _Review:
        """Measure the candidates and the new endings in one batch. Keep the best ending, and report on the others."""
        rows = [*self._written, *(ending.ids for ending in self._endings)]
        texts = [self._tokenizer.readable(ids.tolist()) for ids in rows]
        barred = guard.barred([self._lead_in + text for text in texts])
        penalties = np.where(barred, np.inf, [filler_penalty(text) for text in texts])
        review = _Review(texts, self._annotator.annotate_few(texts), barred, penalties)
        self._judge_endings(review.part(slice(self._count, None)))
        self._endings = []
        return review.part(slice(self._count))

    def _judge_endings(self, review: _Review) -> None:
        registers = self._annotator.registers(review.measured)
        for row, ending in enumerate(self._endings):
            if review.barred[row]:
                continue
            missed = reach.distance(self._request, registers[row])
            score = ending.mean_log_prob - review.penalties[row] - _MISSED_LEVEL_NATS * missed
            self._best = max(self._best, (score, review.texts[row]))
            if review.penalties[row] < 1 and missed <= reach.distance(self._request, self._goal.aim):
                self.on_target += 1

    def rank(self, review: _Review) -> np.ndarray:
        """The candidates' rows, the most promising first."""
        final_length = max(self._min_length + 4, 20)
        missed = _expected_miss(review.measured, self._goal.aim, final_length, self._annotator) + review.penalties
        return np.argsort(self._steering.level_nats * missed - self._log_probs, kind="stable")

    def fork_better_half(self, order: np.ndarray, review: _Review) -> None:
        """The better half of the candidates goes on, and its copies replace the rest."""
        better_half = order[: max(self._count // 2, 1)]
        kept = np.resize(better_half, self._count)
        self._rows.keep(np.concatenate([kept + self._count * number for number in range(len(self._prefixes))]))
        self._written = self._written[kept]
        self._log_probs = self._log_probs[kept]
        self._bias = self._bias[kept]
        self._measured = review.measured[kept]

    def feed_model(self) -> None:
        """Run the model on each candidate's newest token."""
        self._rows.feed(np.tile(self._written[:, -1], len(self._prefixes)))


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
    search = _Search(decoder, tokenizer, annotator, prompt, register, sampling, steering, draws)
    for step in range(1, search.room + 1):
        search.add_token(step)
        if step == search.room:
            search.cut_off()
            search.review()
            break
        if step % steering.round_tokens == 0:
            review = search.review()
            if search.on_target >= steering.enough:
                break
            order = search.rank(review)
            leader = order[0]
            yield "" if review.barred[leader] else review.texts[leader]
            search.fork_better_half(order, review)
        search.feed_model()
    yield search.best_text
