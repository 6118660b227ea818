"""The peer of the speed notebook: transformers' Llama with AdamW, behind the same two calls as our learner."""

import torch
import torch.nn.functional as F
from transformers import LlamaConfig, LlamaForCausalLM

from ..llama.attention import document_mask
from ..llama.folder import transformers_config, transformers_weights
from ..llama.model import Llama, Shape
from ..tokens.loader import Batch
from ..training import optimizers
from ..training.devices import DTYPES


def transformers_twin(model: Llama, attention: str = "sdpa") -> LlamaForCausalLM:
    """transformers' model with a copy of our weights."""
    config = transformers_config(model.shape)
    config["attn_implementation"] = attention
    twin = LlamaForCausalLM(LlamaConfig(**config))
    twin.load_state_dict(transformers_weights(model), strict=not model.shape.tied)
    return twin.eval()


class Peer:
    """It gets what a careful user would give it: our first weights, mixed precision, and torch's fused AdamW."""

    def __init__(
        self, shape: Shape, device: torch.device, precision: str, attention: str, seed: int = 0, compiled: bool = False
    ) -> None:
        self.model: torch.nn.Module = transformers_twin(Llama(shape, seed), attention)
        self.model.to(device).train()
        self._device, self._dtype = device, DTYPES[precision]
        (self._optimizer,) = optimizers.build(self.model, "adamw", self._dtype)
        self._scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
        self._loss = torch.compile(self._mean_loss) if compiled else self._mean_loss

    def _mean_loss(self, ids: torch.Tensor, targets: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
        mask = torch.where(document_mask(starts), 0.0, torch.finfo(self._dtype).min).to(self._dtype)
        logits = self.model(input_ids=ids, attention_mask=mask, use_cache=False).logits
        return F.cross_entropy(logits.float().flatten(0, 1), targets.flatten())

    def loss(self, batch: Batch) -> torch.Tensor:
        tensors = [torch.from_numpy(array).to(self._device) for array in (batch.inputs, batch.targets, batch.starts)]
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            return self._loss(*tensors)

    def learn(self, batch: Batch, rate: float) -> tuple[float, bool]:
        loss = self.loss(batch)
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), optimizers.CLIP)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return loss.item(), False

    @torch.no_grad()
    def assess(self, batch: Batch) -> float:
        parts = [batch[at : at + 8] for at in range(0, len(batch), 8)]
        return sum(self.loss(part).item() * part.target_count for part in parts) / batch.target_count
