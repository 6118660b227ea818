"""The choices that change rounding but not the mathematics: micro-batch, precision and compilation."""

from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from ..errors import UserError
from ..llama.config import Shape
from ..llama.loss import slice_rows
from ..run.settings import Settings
from .devices import DTYPES, Device

_USABLE = 0.85  # of free memory; the rest is for the allocator's fragments and the libraries' workspaces
_CPU_PASS_TOKENS = 4096  # a CPU gains nothing from larger passes
_COMPILE_FLOPS = {"cpu": 2e14, "cuda": 3e16}  # a run shorter than this does not win back the compiler's start-up


@dataclass(frozen=True)
class Plan:
    hardware: str
    precision: str
    micro_batch: int
    compiled: bool


def memory_needed(shape: Shape, settings: Settings, device: Device, windows: int) -> tuple[int, int]:
    """Estimated bytes for the weights with their gradients and optimizer state, and for a pass over `windows`."""
    size, tokens = DTYPES[device.precision].itemsize, windows * shape.context
    moments = 2 * shape.parameters - (shape.block_weights if settings.optimizer == "muon" else 0)
    attention = 4 * size * shape.query_width * 1.5  # half as much again for the filler
    block = 8 * shape.width + size * (shape.width + 2 * shape.ffn) + attention  # kept for each token
    kept = 4 * shape.width * shape.layers + block if settings.recompute else block * shape.layers
    rows = tokens if device.torch.type == "xla" else min(tokens, slice_rows(shape.vocab_size, device.torch))
    logit = 16 if device.torch.type == "xla" else 4 if size == 4 else size + 4  # a 16-bit product may pass through fp32
    head = logit * rows * shape.vocab_size + 4 * shape.vocab_size * shape.width + 16 * tokens * shape.width
    casts = 0 if size == 4 else size * shape.parameters
    passing = tokens * kept + max(head, tokens * block) + casts
    if settings.base:  # frozen weights have no gradients or moments, but adapters' plain products keep twice as much
        return 4 * (shape.parameters + 2 * shape.vocab_size * shape.width), int(1.1 * (passing + tokens * kept))
    return 4 * (2 * shape.parameters + moments), int(1.1 * passing)  # a tenth more, to err on the safe side


def memory_free(device: Device) -> int:
    if device.torch.type == "cuda":
        return torch.cuda.mem_get_info(device.torch)[0] + torch.cuda.memory_reserved(device.torch)
    if device.torch.type == "xla":
        return 16 * 10**9  # one v5e chip
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text(encoding="ascii").strip() if container.exists() else ""
    return min(psutil.virtual_memory().available, int(limit) if limit.isdigit() else 2**62)


def _should_compile(shape: Shape, settings: Settings, kind: str) -> bool:
    if kind == "xla" or (kind == "cuda" and torch.cuda.get_device_capability() < (8, 0)):  # no Triton on a T4
        return False
    pays = shape.flops_per_token * settings.step_tokens * settings.steps >= _COMPILE_FLOPS[kind]
    return settings.compile == "on" or (settings.compile == "auto" and pays and not settings.base)


def make_plan(shape: Shape, settings: Settings, device: Device, ranks: int = 1, free_bytes: int = 0) -> Plan:
    """The largest micro-batch that fits, unless the settings fix one. A run that cannot fit is refused here."""
    kind, share = device.torch.type, -(-settings.batch // ranks)
    usable = _USABLE * (free_bytes or memory_free(device))
    most = min(share, max(1, _CPU_PASS_TOKENS // shape.context)) if kind == "cpu" else share
    sizes = [min(settings.micro_batch, share)] if settings.micro_batch else range(most, 0, -1)
    sizes = [size for size in sizes if settings.micro_batch or share % size == 0]
    buckets = 4 * shape.parameters * (ranks > 1 and not settings.base)  # DDP's copy of the gradients
    needed = {size: sum(memory_needed(shape, settings, device, size)) + buckets for size in sizes}
    if needed[sizes[-1]] > usable:
        cure = "a smaller profile" if settings.recompute else "--set recompute=true or a smaller profile"
        raise UserError(
            f"this run needs about {needed[sizes[-1]] / 1e9:.1f} GB with a micro-batch of {sizes[-1]}, and "
            f"{device.name} can give {usable / 1e9:.1f} GB; use {'a smaller micro_batch, ' * (sizes[-1] > 1)}{cure}."
        )
    micro_batch = next(size for size in sizes if needed[size] <= usable)
    return Plan(f"{ranks} x {device.name}", device.precision, micro_batch, _should_compile(shape, settings, kind))
