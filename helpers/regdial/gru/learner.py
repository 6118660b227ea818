"""The GRU's training step in torch."""

import numpy as np
import torch
import torch.nn.functional as F

from regdial.gru import recipe
from regdial.gru.folder import GruShape, Weights, first_weights
from regdial.gru.model import Gru, TorchLanes
from regdial.settings import Settings
from regdial.tokens.loader import Batch
from regdial.training import devices
from regdial.training.plan import Plan


class TorchLearner(recipe.GruLearner):
    def __init__(self, shape: GruShape, settings: Settings, plan: Plan) -> None:
        super().__init__(shape, settings, plan)
        self._device, self._dtype = devices.choose(settings).torch, devices.DTYPES[plan.precision]
        devices.set_deterministic(settings.deterministic)
        self.model = Gru(shape, first_weights(shape, settings.seed)).to(self._device)
        self._named = dict(sorted(self.model.named_parameters(), key=lambda named: named[1].ndim))
        groups = [
            {"params": [p for p in self._named.values() if p.ndim == ndim], "weight_decay": decay}
            for ndim, decay in ((1, 0.0), (2, recipe.WEIGHT_DECAY))
        ]
        constants: dict = {"betas": recipe.BETAS, "eps": recipe.EPSILON, "momentum_decay": recipe.MOMENTUM_DECAY}
        self.optimizer = torch.optim.NAdam(groups, decoupled_weight_decay=True, **constants)
        # Under autocast cuDNN's GRU may work in fp16 even where bf16 is asked for, so a GPU always scales its loss.
        scaled = plan.precision == "fp16" or (plan.precision == "bf16" and self._device.type == "cuda")
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=scaled)
        self.carry = torch.zeros(shape.layers, settings.batch, shape.width, device=self._device)
        self._step_sums = torch.zeros(3, device=self._device)

    def _on_device(self, ids: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(ids.T.copy()).to(self._device)  # (time, lanes)

    def backward(self, window: Batch, seed: int) -> None:
        torch.manual_seed(seed)
        carried, self.model.loss_scale = [], self._scaler.get_scale()
        for lanes in (np.s_[at : at + self.plan.micro_batch] for at in range(0, len(window), self.plan.micro_batch)):
            ids, targets = self._on_device(window.inputs[lanes]), self._on_device(window.targets[lanes])
            with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
                logits, states = self.model(ids, self.carry[:, lanes].contiguous(), self.settings.dropout)
            chances = logits.log_softmax(-1)
            own = chances.gather(-1, targets[..., None])
            loss = -(1 - self.smoothing) * own.sum() - self.smoothing * chances.mean(-1).sum()
            self._scaler.scale(loss / self.settings.step_tokens).backward()
            rank = (chances > own).sum(-1)
            self._step_sums += torch.stack([-own.detach().sum(), (rank < 1).sum(), (rank < 5).sum()])
            carried.append(torch.stack([layer[-1] for layer in states]))
        if self.settings.carry:
            self.carry = torch.cat(carried, dim=1).nan_to_num(0, 0, 0)  # one overflow must not poison a lane for good

    @torch.no_grad()
    def update(self, rate: float) -> tuple[np.ndarray, bool]:
        self._scaler.unscale_(self.optimizer)
        skipped = not torch.nn.utils.clip_grad_norm_(self.model.parameters(), recipe.CLIP).isfinite().item()
        if not skipped:
            for group in self.optimizer.param_groups:
                group["lr"] = rate
            self.step()
            for name, most in recipe.ROW_NORMS.items():
                self._named[name].renorm_(2, 0, most)
        self._scaler.update()
        self.model.zero_grad()
        sums, self._step_sums = self._step_sums, torch.zeros_like(self._step_sums)
        return sums.cpu().numpy(), skipped

    def step(self) -> None:
        self.optimizer.step()

    def evaluate(self, batch: Batch) -> float:
        logits = torch.from_numpy(TorchLanes(self.model, len(batch)).read(batch.inputs))
        return F.cross_entropy(logits.flatten(0, 1), torch.from_numpy(batch.targets).flatten()).item()

    def weights(self) -> Weights:
        return {name: weight.detach().cpu().numpy() for name, weight in self._named.items()}

    def memory(self) -> Weights:
        state = self.optimizer.state
        kept = {f"{name}/{kind}": one for name, p in self._named.items() for kind, one in state.get(p, {}).items()}
        if scaler := self._scaler.state_dict():
            kept["scaler"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        return {name: one.cpu().numpy() for name, one in (kept | {"carry": self.carry}).items()}

    def recall(self, weights: Weights, memory: Weights) -> None:
        self.model.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
        self.optimizer.state.clear()
        for key, one in memory.items():
            name, _, kind = key.partition("/")
            if kind:  # the two counters, which are scalars, stay on the CPU
                device = self._device if one.ndim else "cpu"
                self.optimizer.state[self._named[name]][kind] = torch.tensor(one, device=device)
        if "scaler" in memory and self._scaler.is_enabled():
            scale, good_steps = memory["scaler"].tolist()
            stored = {"scale": scale, "_growth_tracker": int(good_steps)}
            self._scaler.load_state_dict(self._scaler.state_dict() | stored)
        self.carry = torch.tensor(memory["carry"], device=self._device)
