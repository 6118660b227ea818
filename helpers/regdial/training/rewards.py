"""What the last phase asks the model for, and how much it makes of each answer.

The method is REINFORCE with a baseline for each request. A sample that beats the others of its request becomes
likelier, and one that falls behind them less likely.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.dials.words import repeated_pairs
from regdial.tokens.loader import Batch
from regdial.tokens.tokenizer import CLOSE, LEVEL_TOKEN, OPEN, Tokenizer

SAMPLES = 6  # for each request
# The prices in a reward. One level off on one dial costs 1.
DRIFT_PRICE = 0.05  # for each nat by which a text has become likelier than it was before the phase
REPEAT_PRICE = 0.3  # for each pair of words that a text uses again
_USUAL_SPREAD = 0.5  # of the misses of one request's samples
_EVEN_SHARE = 0.5  # of the requests are drawn evenly from all registers


class Sample(NamedTuple):
    request: Register
    prefix: list[int]
    ids: list[int]  # with the end mark, if it ended
    text: str
    log_probability: float


def registers_in(batch: Batch, tokenizer: Tokenizer) -> list[Register]:
    """Read the prefixes of a batch of training text. Some leave dials free, as a user may."""
    level_tokens = {id_: LEVEL_TOKEN.fullmatch(token) for token, id_ in tokenizer.ids.items()}
    registers = []
    levels: dict[str, int] = {}
    for id_ in batch.inputs[np.isin(batch.inputs, list(level_tokens))].tolist():
        if id_ == tokenizer.ids[OPEN]:
            levels = {}
        elif id_ == tokenizer.ids[CLOSE]:
            registers.append(Register.of(levels))
        elif token := level_tokens[id_]:
            levels[token[1]] = int(token[2])
    return registers


def draw_requests(
    usual: Sequence[Register], annotator: Annotator, count: int, rng: np.random.Generator
) -> list[Register]:
    """Draw registers: some evenly from all there are, and the others a `usual` one with one dial turned."""
    requests = []
    for _ in range(count):
        levels = {dial: int(rng.integers(top)) for dial, top in annotator.levels.items()}
        if usual and rng.random() >= _EVEN_SHARE:
            turned = annotator.names[int(rng.integers(len(levels)))]
            start = annotator.restrict(usual[int(rng.integers(len(usual)))])
            levels = dict(start.items()) | {turned: levels[turned]}
        requests.append(Register.of(levels))
    return requests


def count_misses(samples: Sequence[Sample], annotator: Annotator) -> np.ndarray:
    """Count the levels by which each sample misses its request."""
    measured = (annotator.measure(sample.text, evidence=False).levels for sample in samples)
    return np.array([reach.distance(sample.request, levels) for sample, levels in zip(samples, measured, strict=True)])


def _above_baseline(values: np.ndarray) -> np.ndarray:
    """Take from each sample's value the mean of its request's samples."""
    by_request = values.reshape(-1, SAMPLES)
    return (by_request - by_request.mean(axis=1, keepdims=True)).flatten()


def advantages(samples: Sequence[Sample], misses: np.ndarray, drifts: np.ndarray) -> np.ndarray:
    """Say how much better each sample is than the others of its request, at a standard deviation of 1.

    A short text has fewer chances to go wrong, so the model would learn to say less. What length alone explains is
    therefore taken out.
    """
    repeats = np.array([repeated_pairs(sample.text) for sample in samples])
    gains = _above_baseline(-misses - REPEAT_PRICE * repeats)
    spreads = gains.reshape(-1, SAMPLES).std(axis=1).repeat(SAMPLES)
    gains /= np.maximum(spreads, _USUAL_SPREAD) / _USUAL_SPREAD  # or the hardest requests would drown out the others
    lengths = _above_baseline(np.array([len(sample.ids) for sample in samples], float))
    gain_per_token = gains @ lengths / max(lengths @ lengths, 1)
    gains -= gain_per_token * lengths
    gains -= DRIFT_PRICE * _above_baseline(drifts)
    return gains / max(gains.std(), DRIFT_PRICE)
