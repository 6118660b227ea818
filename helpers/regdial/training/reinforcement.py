"""The last phase of training: the model writes, the annotator marks, and the model learns from its marks.

A step is an ordinary one whose batch also holds the model's own samples, each weighted by its advantage (`rewards.py`).
The ordinary text keeps the model's English, and the learner, its ranks and its checkpoints work as they do before.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from regdial.decoding.decoder import summed_nats
from regdial.decoding.sampling import PLAIN_TOKENS, UNGUARDED, draw
from regdial.decoding.torch_decoder import TorchDecoder
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.llama.config import Shape
from regdial.llama.model import Llama, llama_from_weights
from regdial.settings import Settings
from regdial.tokens.loader import NO_TARGET, Batch, WeightedBatch, first_fit
from regdial.tokens.tokenizer import Tokenizer
from regdial.training import rewards
from regdial.training.checkpoints import Snapshot
from regdial.training.distributed import Leader
from regdial.training.plan import Plan
from regdial.training.rewards import Sample

SAMPLE_WEIGHT = 3.0  # of all the samples' tokens in a step, where the ordinary text's tokens together have 1
_WRITTEN_LOGITS = 2**24  # that exist at once while the model writes
_EARLIER = "earlier/"  # begins the names of the earlier model's weights, in a checkpoint


def write_samples(
    model: Llama, tokenizer: Tokenizer, requests: Sequence[Register], rng: np.random.Generator
) -> list[Sample]:
    """Write a plain text for each request, as the evaluation does. A text that has ended leaves the batch."""
    prefixes = [tokenizer.prefix(request) for request in requests]
    rows = TorchDecoder(model).start(prefixes, PLAIN_TOKENS)
    written: list[list[int]] = [[] for _ in requests]
    log_probabilities = np.zeros(len(requests))
    growing = np.arange(len(requests))
    for length in range(1, rows.room + 1):
        best_ids, best_scores = rows.best(UNGUARDED.top_k, tokenizer.never_written)
        drawn = (np.arange(len(growing)), draw(best_scores, UNGUARDED, rng))
        ids = best_ids[drawn]
        log_probabilities[growing] += best_scores[drawn]
        for row, id_ in zip(growing.tolist(), ids.tolist(), strict=True):
            written[row].append(id_)
        going_on = np.flatnonzero(ids != tokenizer.end)
        if length == rows.room or not len(going_on):
            break
        if len(going_on) < len(growing):
            rows.keep(going_on)
        growing = growing[going_on]
        rows.feed(ids[going_on])
    texts = [tokenizer.readable([id_ for id_ in ids if id_ != tokenizer.end]) for ids in written]
    return list(map(Sample, requests, prefixes, written, texts, log_probabilities.tolist()))


def score_samples(model: Llama, samples: Sequence[Sample]) -> np.ndarray:
    """Return the log-probability that `model` gives each sample."""
    return -summed_nats(TorchDecoder(model), [(sample.prefix, sample.ids) for sample in samples])


def with_samples(batch: Batch, samples: Sequence[Sample], advantages: np.ndarray, pad: int) -> WeightedBatch:
    """Add windows to `batch` that hold the samples. Each token of a sample is weighted by that sample's advantage."""
    context = batch.inputs.shape[1]
    size = (len(samples), context)
    inputs = np.full(size, pad)
    targets = np.full(size, NO_TARGET)
    starts = np.zeros(size, bool)
    weights = np.zeros(size, np.float32)
    scale = SAMPLE_WEIGHT * batch.target_count / sum(len(sample.ids) for sample in samples)
    reads = [sample.prefix + sample.ids[:-1] for sample in samples]
    places = first_fit(list(map(len, reads)), context)
    for sample, advantage, read, (window, first) in zip(samples, advantages, reads, places, strict=True):
        after = first + len(read)
        inputs[window, first:after] = read
        starts[window, first] = True
        targets[window, after - len(sample.ids) : after] = sample.ids
        weights[window, first:after] = scale * advantage
    windows = len({window for window, _ in places})
    return WeightedBatch(
        inputs=np.concatenate([batch.inputs, inputs[:windows]]),
        targets=np.concatenate([batch.targets, targets[:windows]]),
        starts=np.concatenate([batch.starts, starts[:windows]]),
        weights=np.concatenate([np.ones(batch.inputs.shape, np.float32), weights[:windows]]),
    )


class ReinforcedLearner(Leader):
    """A learner that can learn from its annotator. From the phase's first step it also holds the `earlier` weights."""

    def __init__(self, shape: Shape, settings: Settings, plan: Plan, tokenizer: Tokenizer, annotator: Path) -> None:
        super().__init__(shape, settings, plan)
        self._settings = settings
        self._tokenizer = tokenizer
        self._annotator = Annotator.load(annotator)
        self.earlier: dict[str, Tensor] = {}  # on the CPU, as training may fill the device

    def _writing_model(self) -> Llama:
        """A TPU would compile anew for each token, so there the CPU writes. So it does for a divided model."""
        if self.device.torch.type == "xla":
            return llama_from_weights(self.model.shape, {name: weight.cpu() for name, weight in self.weights()})
        return self.whole_model()

    def add_samples(self, batch: Batch, step: int) -> tuple[WeightedBatch, float]:
        """Return `batch` with the model's weighted samples, and their register error. `step` seeds them."""
        if not self.earlier:
            self.earlier = {name: weight.to("cpu", copy=True) for name, weight in self.weights()}
        rng = np.random.default_rng([self._settings.seed, step])
        usual = rewards.registers_in(batch, self._tokenizer)
        requests = rewards.draw_requests(usual, self._annotator, self._settings.reinforce_requests, rng)
        requests = [request for request in requests for _ in range(rewards.SAMPLES)]

        model = self._writing_model()
        earlier_model = llama_from_weights(model.shape, self.earlier).to(model.embedding.device)
        at_once = max(1, _WRITTEN_LOGITS // model.shape.vocab_size)
        samples = []
        precision = self._autocast() if model.embedding.is_cuda else nullcontext()  # a CPU writes faster in fp32
        with precision, torch.compiler.set_stance("force_eager"):
            for first in range(0, len(requests), at_once):
                samples += write_samples(model, self._tokenizer, requests[first : first + at_once], rng)
            earlier_scores = score_samples(earlier_model, samples)

        drifts = np.array([sample.log_probability for sample in samples]) - earlier_scores
        misses = rewards.count_misses(samples, self._annotator)
        advantages = rewards.advantages(samples, misses, drifts)
        dials_asked = sum(len(list(request.items())) for request in requests)
        return with_samples(batch, samples, advantages, self._tokenizer.pad), float(misses.sum() / dials_asked)

    def snapshot(self) -> Snapshot:
        snapshot = super().snapshot()
        snapshot.optimizer |= {_EARLIER + name: weight for name, weight in self.earlier.items()}
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        names = [name for name in snapshot.optimizer if name.startswith(_EARLIER)]
        self.earlier = {name.removeprefix(_EARLIER): snapshot.optimizer.pop(name) for name in names}
        super().restore(snapshot)
