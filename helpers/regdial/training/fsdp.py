"""A model that no one device can train, divided among the ranks.

FSDP2 gives each rank some rows of every block's matrices and of their gradients. The embeddings and norms stay whole
everywhere: every pass needs them from start to end. Each parameter also has an owner, the one rank that keeps its
optimizer state and updates it whole. So the optimizers, and a checkpoint, are the same as on one device.
"""

from collections.abc import Iterator
from math import ceil

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor

from regdial.llama.model import Llama


def _local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


class Fsdp:
    """FSDP2 puts shards in place of the model's matrices. The optimizers keep the originals, empty between updates."""

    def __init__(self, model: Llama, device: torch.device, dtype: torch.dtype) -> None:
        """`model` is on the CPU, and goes to `device` a block at a time. `dtype` is that of its products."""
        self._rank = dist.get_rank()
        self._ranks = dist.get_world_size()
        self._device = device
        originals = dict(model.named_parameters())
        whole = {p for name, p in originals.items() if p.ndim < 2 or not name.startswith("blocks.")}
        for tensor in (*whole, model.rope):
            tensor.data = tensor.data.to(device)
        mesh = DeviceMesh.from_group(dist.group.WORLD, device.type)  # type: ignore[arg-type]
        # A matrix travels in the type that its product would round it to anyway.
        policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        for block in model.blocks:
            matrices = set(block.parameters()) - whole
            module = fully_shard(block, mesh=mesh, reshard_after_forward=True, mp_policy=policy, ignored_params=whole)
            module.set_force_sum_reduction_for_comms(True)  # asked for a mean, torch 2.8's gloo gives the sum
            for matrix in matrices:
                self._release(matrix)
        fully_shard(model, mesh=mesh, ignored_params=whole)
        self._shards: dict[Tensor, Tensor] = {originals[name]: shard for name, shard in model.named_parameters()}
        by_size = sorted(self._shards, key=Tensor.numel)  # so that the ranks of a round have as much to do
        self._rounds = [by_size[at : at + self._ranks] for at in range(0, len(by_size), self._ranks)]
        self.owned = set(by_size[self._rank :: self._ranks])

    def _release(self, matrix: Tensor) -> None:
        """Free its memory, and keep its shape."""
        matrix.data = torch.zeros((), device=self._device).expand(matrix.shape)

    def _rows_per_rank(self, tensor: Tensor) -> int:
        return ceil(len(tensor) / self._ranks)

    def _all_gather(self, shard: Tensor) -> Tensor:
        if not isinstance(shard, DTensor):
            return shard
        mine = shard.to_local()
        mine = F.pad(mine, (0, 0, 0, self._rows_per_rank(shard) - len(mine)))
        whole = mine.new_empty(self._ranks, *mine.shape)
        dist.all_gather(list(whole), mine)
        return whole.flatten(0, 1)[: len(shard)]

    @torch.no_grad()
    def read(self, parameter: Tensor) -> Tensor:
        """Return its whole value. Every rank must ask at once."""
        return self._all_gather(self._shards[parameter])

    @torch.no_grad()
    def write(self, parameter: Tensor, whole: Tensor) -> None:
        shard = self._shards[parameter]
        if shard is parameter:
            shard.copy_(whole)
        else:
            rows = self._rows_per_rank(whole)
            first = self._rank * rows
            _local(shard).copy_(whole[first : first + rows])

    @torch.no_grad()
    def gradients(self) -> list[Tensor]:
        """After a step's last pass, return this rank's share of the mean gradient. No entry is in two ranks' shares."""
        share = []
        for parameter, shard in self._shards.items():
            assert shard.grad is not None
            if shard is parameter:  # FSDP2 has averaged the others
                dist.all_reduce(shard.grad.div_(self._ranks))
            if shard is not parameter or parameter in self.owned:
                share.append(_local(shard.grad))
        return share

    def update_rounds(self) -> Iterator[None]:
        """At each yield at most one parameter here has a gradient, and both are whole: the optimizers then step."""
        gradients = {}
        for parameter, shard in self._shards.items():
            gradients[parameter] = shard.grad
            shard.grad = None
        for parameters in self._rounds:
            wholes = [self.read(parameter) for parameter in parameters]
            for parameter, whole in zip(parameters, wholes, strict=True):
                gradient = self._all_gather(gradients.pop(parameter))  # type: ignore[arg-type]
                if parameter in self.owned:
                    parameter.data = whole.data
                    parameter.grad = gradient
            yield
            for owner, (parameter, whole) in enumerate(zip(parameters, wholes, strict=True)):
                dist.broadcast(whole.data, owner)
                parameter.grad = None
                if self._shards[parameter] is not parameter:
                    self.write(parameter, whole)
                    self._release(parameter)
