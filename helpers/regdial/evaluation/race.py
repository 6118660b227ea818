"""The race to a given loss against transformers' Llama, which notebook 14 and `benchmarks/race.py` run."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from statistics import mean
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F

from regdial.evaluation.timing import time_in_turns
from regdial.llama.attention import document_mask
from regdial.llama.config import Shape, transformers_config
from regdial.llama.folder import transformers_weights
from regdial.llama.model import Llama
from regdial.settings import Settings
from regdial.tokens.loader import Batch, Loader
from regdial.training import devices, optimizers
from regdial.training.devices import DTYPES
from regdial.training.learner import Learner
from regdial.training.plan import make_plan
from regdial.training.progress import learning_rate, plateau_steps
from regdial.training.warm_start import token_vectors

Curve = list[dict[str, float]]
MODEL: dict[str, Any] = {"width": 256, "layers": 6, "heads": 4, "kv_heads": 2, "ffn": 704}  # as the entries were tuned
_PUBLISHED: dict[str, Any] = {"steps": 4067, "warmup_steps": 150, "decay_share": 936 / 4067}
_TIMED_STEPS = 20
_OVERRUN = 1.2  # times its schedule, after which our lap is given up
_LONGER = 1.5  # times that schedule is the next lap's
_TICKS = 1_000_000  # a race follows the schedule by the clock, in this many parts


@dataclass(frozen=True)
class Entries:
    """How each side races."""

    peer: Mapping[str, Any]  # changes to the settings
    ours: Mapping[str, Any]
    attention: str  # the peer's faster way
    seconds: float  # that the peer trains for
    our_share: float  # of those, over which our schedule is laid out at first


ENTRIES = {  # for each type of device; `benchmarks/race_tuning.py` tries others
    "cpu": Entries(
        peer={"batch": 8, "learning_rate": 1.7e-3},
        ours={"batch": 16, "optimizer": "normuon", "scaled_rate": 0.022, "decay_share": 0.7},
        attention="eager",
        seconds=300,
        our_share=0.4,
    ),
    "cuda": Entries(
        peer={"batch": 128, "learning_rate": 2e-3},
        ours={"batch": 128, "optimizer": "normuon", "scaled_rate": 0.025, "decay_share": 0.7},
        attention="sdpa",
        seconds=10,
        our_share=0.7,
    ),
}


class Contestant(Protocol):
    def train_step(self, batch: Batch, rate: float) -> tuple[float, bool]: ...
    def evaluate(self, batch: Batch) -> float: ...


def transformers_twin(model: Llama, attention: str = "sdpa") -> Any:
    """Build transformers' model with a copy of our weights."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = transformers_config(model.shape)
    config["attn_implementation"] = attention
    twin = LlamaForCausalLM(LlamaConfig(**config))
    twin.load_state_dict(transformers_weights(model), strict=not model.shape.tied)
    return twin.eval()


class Peer:
    """transformers' Llama as a careful user would train it: our first weights, mixed precision, fused AdamW."""

    def __init__(self, shape: Shape, device: torch.device, precision: str, attention: str, seed: int = 0) -> None:
        self.model: torch.nn.Module = transformers_twin(Llama(shape, seed), attention)
        self.model.to(device).train()
        self._device = device
        self._dtype = DTYPES[precision]
        (self._optimizer,) = optimizers.build_plain(self.model, "adamw", self._dtype)
        self._scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
        self._loss = self._mean_loss

    def compile(self, batch: Batch) -> None:
        """Compile the model and its loss as one graph, for batches of this size. The weights stay as they are."""
        self._loss = torch.compile(self._mean_loss, dynamic=False)
        self.loss(batch).backward()
        self._optimizer.zero_grad()

    def _mean_loss(self, ids: torch.Tensor, targets: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
        mask = torch.where(document_mask(starts), 0.0, torch.finfo(self._dtype).min).to(self._dtype)
        logits = self.model(input_ids=ids, attention_mask=mask, use_cache=False).logits
        return F.cross_entropy(logits.float().flatten(0, 1), targets.flatten())

    def loss(self, batch: Batch) -> torch.Tensor:
        tensors = [torch.from_numpy(array).to(self._device) for array in (batch.inputs, batch.targets, batch.starts)]
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            return self._loss(*tensors)

    def train_step(self, batch: Batch, rate: float) -> tuple[float, bool]:
        loss = self.loss(batch)
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), optimizers.CLIP)
        optimizers.set_rate([self._optimizer], rate)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return loss.item(), False

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> float:
        parts = [batch[at : at + 8] for at in range(0, len(batch), 8)]
        with torch.compiler.set_stance("force_eager"):
            return sum(self.loss(part).item() * part.target_count for part in parts) / batch.target_count


def _validation_times(seconds: float, has_target: bool, give_up: float) -> np.ndarray:
    """Validate at each fifth of the schedule. With a target, validate often from nine tenths on, to see it crossed."""
    early = np.arange(0.2, 0.85, 0.2)
    last = max(give_up / seconds, 1)
    late = np.arange(0.9 if has_target else 1.0, last + 1e-9, 0.025)
    return seconds * np.concatenate([early, late])


def run_lap(
    contestant: Contestant,
    loader: Loader,
    settings: Settings,
    seconds: float,
    target: float | None = None,
    give_up: float = 0.0,
    prepare: Callable[[], None] = lambda: None,
) -> Curve:
    """Train on the ramp stage with the settings' schedule stretched over `seconds`; returns the validation curve.

    `prepare` is on the clock; validating is not. With a `target` the run ends when it gets there, and if the schedule
    runs out first it goes on at the final rate until `give_up` seconds.
    """
    validation = loader.validation("ramp", 128)
    loader.cursor["ramp"] = settings.seed * loader.windows["ramp"]  # each seed reads in another epoch's order
    clocked = replace(settings, steps=_TICKS, warmup_steps=round(_TICKS * settings.warmup_steps / settings.steps))
    started = time.perf_counter()
    prepare()
    prepared_at = time.perf_counter() - started
    spent = prepared_at
    tokens = 0
    curve = []
    for mark in _validation_times(seconds, bool(target), give_up):
        while spent < mark:
            started = time.perf_counter()
            batch = loader.take("ramp", settings.batch)
            done = (spent - prepared_at) / (seconds - prepared_at) if spent < seconds else 1
            contestant.train_step(batch, learning_rate(int(_TICKS * done), clocked, plateau_steps(clocked)))
            spent += time.perf_counter() - started
            tokens += batch.inputs.size
        curve.append({"seconds": spent, "tokens": tokens, "loss": contestant.evaluate(validation)})
        if target and curve[-1]["loss"] <= target:
            break
    return curve


def step_speeds(contestants: Mapping[str, Contestant], batches: Mapping[str, list[Batch]]) -> dict[str, float]:
    """Return each one's tokens a second on its batches, the first of which only warms it up. They take turns."""

    def step(name: str, number: int) -> None:
        contestants[name].train_step(batches[name][number], 1e-4)

    rounds = min(map(len, batches.values())) - 1
    seconds = time_in_turns({name: partial(step, name) for name in contestants}, rounds)
    return {name: batches[name][0].inputs.size / taken for name, taken in seconds.items()}


def race(loader: Loader, settings: Settings, vocab_size: int, entries: Entries) -> dict[str, Any]:
    """Race the peer to its best loss, then time single steps of both with AdamW, each at its own batch size.

    Both sides are compiled, unless the settings or the device rule that out. Neither side's clock runs while it is
    built and compiled: that time is reported apart. How long a schedule we need depends on the text and the machine,
    so one that ends short of the line is followed by a longer one, from the start. Only the last is timed.
    """
    device = devices.choose(settings)
    compiled = settings.compile != "off" and devices.can_compile(device)
    settings = replace(settings, compile="on" if compiled else "off", micro_batch=0)
    shape = Shape.of(settings, vocab_size)
    peer_settings = replace(settings, optimizer="adamw", **{**_PUBLISHED, **entries.peer})
    our_settings = replace(settings, **{**_PUBLISHED, **entries.ours})
    batches = {
        "ours": [loader.take("ramp", our_settings.batch) for _ in range(_TIMED_STEPS)],
        "peer": [loader.take("ramp", peer_settings.batch) for _ in range(_TIMED_STEPS)],
    }
    _ = torch.ones(1, device=device.torch)  # opening the device is neither side's doing

    def build_ours(chosen: Settings) -> Learner:
        return Learner(shape, chosen, make_plan(shape, chosen, device))

    started = time.perf_counter()
    ours = build_ours(our_settings)  # first, so that we pay for starting the compiler
    ours_built = time.perf_counter()
    peer = Peer(shape, device.torch, device.precision, entries.attention, settings.seed)
    if ours.plan.compiled:
        peer.compile(batches["peer"][0])
    compile_seconds = {"ours": ours_built - started, "peer": time.perf_counter() - ours_built}

    def our_lap(learner: Learner, share: float, target: float) -> Curve:
        def warm_start() -> None:
            if our_settings.warm_start:
                learner.warm_start(token_vectors(loader, "ramp", shape, settings.seed))

        seconds = share * entries.seconds
        return run_lap(learner, loader, our_settings, seconds, target, _OVERRUN * seconds, warm_start)

    peer_curve = run_lap(peer, loader, peer_settings, entries.seconds)
    line = min(peer_curve, key=lambda point: point["loss"])
    shares = [entries.our_share]
    our_curve = our_lap(ours, shares[-1], line["loss"])
    while our_curve[-1]["loss"] > line["loss"] and shares[-1] < 1:
        shares.append(_LONGER * shares[-1])
        our_curve = our_lap(build_ours(our_settings), shares[-1], line["loss"])
    ours_with_adamw = build_ours(replace(our_settings, optimizer="adamw"))
    return {
        "seed": settings.seed,
        "compiled": ours.plan.compiled,
        "compile_seconds": compile_seconds,
        "peer": peer_curve,
        "ours": our_curve,
        "our_shares": shares,
        "line": line,
        "crossed": our_curve[-1]["loss"] <= line["loss"],
        "tokens_per_second": step_speeds({"ours": ours_with_adamw, "peer": peer}, batches),
    }


def race_rows(races: list[dict[str, Any]], hardware: str) -> list[dict[str, Any]]:
    """Return the rows of `results/speed.json` that these races give, with the mean over their seeds."""
    our_seconds = mean(one["ours"][-1]["seconds"] for one in races)
    peer_seconds = mean(one["line"]["seconds"] for one in races)
    rows = [{"name": "time_to_loss", "ours": our_seconds, "peer": peer_seconds, "ratio": peer_seconds / our_seconds}]
    if races[0]["compiled"]:
        our_speed = mean(one["tokens_per_second"]["ours"] for one in races)
        peer_speed = mean(one["tokens_per_second"]["peer"] for one in races)
        rows.insert(
            0, {"name": "step_compiled", "ours": our_speed, "peer": peer_speed, "ratio": our_speed / peer_speed}
        )
    return [row | {"hardware": hardware} for row in rows]
