"""The GRU's training step in torch."""

from collections.abc import Collection

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from regdial.gru import recipe
from regdial.gru.folder import GruShape, Weights, first_weights
from regdial.gru.model import Gru, TorchLanes
from regdial.settings import Settings
from regdial.tokens.loader import Batch
from regdial.training import devices
from regdial.training.plan import Plan


def _make_optimizer(weights: Collection[Tensor]) -> torch.optim.NAdam:
    groups = [
        {"params": [weight for weight in weights if weight.ndim == 1], "weight_decay": 0.0},
        {"params": [weight for weight in weights if weight.ndim == 2], "weight_decay": recipe.WEIGHT_DECAY},
    ]
    return torch.optim.NAdam(
        groups,
        betas=recipe.BETAS,
        eps=recipe.EPSILON,
        momentum_decay=recipe.MOMENTUM_DECAY,
        decoupled_weight_decay=True,
    )


class TorchLearner(recipe.GruLearner):
    def __init__(self, shape: GruShape, settings: Settings, plan: Plan) -> None:
        super().__init__(shape, settings, plan)
        self._device = devices.choose(settings).torch
        self._dtype = devices.DTYPES[plan.precision]
        devices.set_deterministic(settings.deterministic)
        self.model = Gru(shape, first_weights(shape, settings.seed)).to(self._device)
        self._parameters = dict(sorted(self.model.named_parameters(), key=lambda named: named[1].ndim))
        self.optimizer = _make_optimizer(self._parameters.values())
        # Under autocast cuDNN's GRU may work in fp16 even where bf16 is asked for, so a GPU always scales its loss.
        scaled = plan.precision == "fp16" or (plan.precision == "bf16" and self._device.type == "cuda")
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=scaled)
        self.carry = torch.zeros(shape.layers, settings.batch, shape.width, device=self._device)
        self._step_sums = torch.zeros(3, device=self._device)

    def _to_device(self, ids: np.ndarray) -> Tensor:
        return torch.from_numpy(ids.T.copy()).to(self._device)  # (time, lanes)

    def backward(self, window: Batch, seed: int) -> None:
        torch.manual_seed(seed)
        self.model.loss_scale = self._scaler.get_scale()
        last_states = []
        for start in range(0, len(window), self.plan.micro_batch):
            lanes = slice(start, start + self.plan.micro_batch)
            last_states.append(self._backward_lanes(window, lanes))
        if self.settings.carry:  # one overflow must not poison a lane for good
            self.carry = torch.cat(last_states, dim=1).nan_to_num(0, 0, 0)

    def _backward_lanes(self, window: Batch, lanes: slice) -> Tensor:
        """Add the gradient of one micro-batch, and return its last state."""
        ids = self._to_device(window.inputs[lanes])
        targets = self._to_device(window.targets[lanes])
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            logits, states = self.model(ids, self.carry[:, lanes].contiguous(), self.settings.dropout)
        log_probs = logits.log_softmax(-1)
        of_targets = log_probs.gather(-1, targets[..., None])
        loss = -(1 - self.smoothing) * of_targets.sum() - self.smoothing * log_probs.mean(-1).sum()
        self._scaler.scale(loss / self.settings.step_tokens).backward()

        nats = -of_targets.detach().sum()
        ranks = (log_probs > of_targets).sum(-1)
        self._step_sums += torch.stack([nats, (ranks < 1).sum(), (ranks < 5).sum()])
        return torch.stack([layer[-1] for layer in states])

    @torch.no_grad()
    def update(self, rate: float) -> tuple[recipe.ScoreSums, bool]:
        self._scaler.unscale_(self.optimizer)
        gradient_norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), recipe.CLIP)
        skipped = not gradient_norm.isfinite().item()
        if not skipped:
            for group in self.optimizer.param_groups:
                group["lr"] = rate
            self.step_optimizer()
            for name, max_norm in recipe.ROW_NORMS.items():
                self._parameters[name].renorm_(2, 0, max_norm)
        self._scaler.update()
        self.model.zero_grad()
        sums = recipe.ScoreSums(*self._step_sums.cpu().numpy())
        self._step_sums = torch.zeros_like(self._step_sums)
        return sums, skipped

    def step_optimizer(self) -> None:
        self.optimizer.step()

    def evaluate(self, batch: Batch) -> float:
        logits = torch.from_numpy(TorchLanes(self.model, len(batch)).read(batch.inputs))
        return F.cross_entropy(logits.flatten(0, 1), torch.from_numpy(batch.targets).flatten()).item()

    def weights(self) -> Weights:
        return {name: weight.detach().cpu().numpy() for name, weight in self._parameters.items()}

    def training_state(self) -> recipe.TrainingState:
        state = {}
        for name, weight in self._parameters.items():
            for kind, tensor in self.optimizer.state.get(weight, {}).items():
                state[f"{name}/{kind}"] = tensor
        if scaler := self._scaler.state_dict():
            state["scaler"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        state["carry"] = self.carry
        return {key: tensor.cpu().numpy() for key, tensor in state.items()}

    def load_state(self, weights: Weights, state: recipe.TrainingState) -> None:
        self.model.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
        self.optimizer.state.clear()
        for key, array in state.items():
            name, _, kind = key.partition("/")
            if kind:
                device = self._device if array.ndim else "cpu"  # the two counters, which are scalars, stay on the CPU
                self.optimizer.state[self._parameters[name]][kind] = torch.tensor(array, device=device)
        if "scaler" in state and self._scaler.is_enabled():
            scale, good_steps = state["scaler"].tolist()
            stored = {"scale": scale, "_growth_tracker": int(good_steps)}
            self._scaler.load_state_dict(self._scaler.state_dict() | stored)
        self.carry = torch.tensor(state["carry"], device=self._device)
