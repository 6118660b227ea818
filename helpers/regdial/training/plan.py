"""The choices that change rounding but not the mathematics: micro-batch, precision, compilation and FSDP2."""

from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import torch

from regdial.errors import UserError
from regdial.llama.config import Shape
from regdial.llama.loss import slice_rows
from regdial.settings import Settings
from regdial.training.devices import DTYPES, Device, can_compile

_USABLE = 0.85  # of free memory; the rest is for the allocator's fragments and the libraries' workspaces
_CPU_PASS_TOKENS = 4096  # a CPU gains nothing from larger passes
_COMPILE_FLOPS = {"cpu": 2e14, "cuda": 3e16}  # a run shorter than this does not win back the compiler's start-up


@dataclass(frozen=True)
class Plan:
    hardware: str
    precision: str
    micro_batch: int
    compiled: bool
    fsdp: bool = False  # whether the ranks divide the model among them, or each has a copy


def memory_needed(
    shape: Shape, settings: Settings, device: Device, windows: int, ranks: int = 1, fsdp: bool = False
) -> tuple[int, int]:
    """Estimated bytes on each device: for the weights, gradients and optimizer state, and for a pass over `windows`."""
    size, tokens = DTYPES[device.precision].itemsize, windows * shape.context
    divisor, table = ranks if fsdp else 1, shape.vocab_size * shape.width
    blocks, tables = shape.block_weights // divisor, 1 if shape.tied else 2
    weights = shape.parameters - shape.block_weights + blocks
    moments = blocks * (1 if settings.optimizer == "muon" else 2) + 2 * table * -(-tables // divisor)
    attention = 4 * size * shape.query_width * 1.5  # half as much again for the filler
    block = 8 * shape.width + size * (shape.width + 2 * shape.ffn) + attention  # kept for each token
    kept = 4 * shape.width * shape.layers + block if settings.recompute else block * shape.layers
    rows = tokens if device.torch.type == "xla" else min(tokens, slice_rows(shape.vocab_size, device.torch))
    logit = 16 if device.torch.type == "xla" else 4 if size == 4 else size + 4  # a 16-bit product may pass through fp32
    head = logit * rows * shape.vocab_size + 4 * table + 16 * tokens * shape.width
    casts = 0 if size == 4 else size * (table if fsdp else shape.parameters)
    passing = tokens * kept + max(head, tokens * block) + casts
    if settings.base:  # frozen weights have no gradients or moments, but adapters' plain products keep twice as much
        return 4 * (shape.parameters + 2 * table), int(1.1 * (passing + tokens * kept))
    # FSDP2 gathers the next block and scatters the last one's gradient meanwhile; DDP begins with a second gradient.
    sending = (3 * size + 10) * shape.block_weights // shape.layers if fsdp else 4 * weights * (ranks > 1)
    return 4 * (2 * weights + moments) + sending, int(1.1 * passing)  # a tenth more, to err on the safe side


def _ways(settings: Settings, ranks: int) -> list[bool]:
    """The values of `Plan.fsdp` to try, in order. Copies are quicker, and adapters are too small to divide."""
    if ranks == 1 or settings.base:
        return [False]
    return {"auto": [False, True], "on": [True], "off": [False]}[settings.fsdp]


def least_memory(shape: Shape, settings: Settings, device: Device, ranks: int) -> int:
    """Estimated bytes that each of `ranks` devices needs to train on one window at a time."""
    return min(sum(memory_needed(shape, settings, device, 1, ranks, fsdp)) for fsdp in _ways(settings, ranks))


def memory_free(device: Device) -> int:
    if device.torch.type == "cuda":
        return torch.cuda.mem_get_info(device.torch)[0] + torch.cuda.memory_reserved(device.torch)
    if device.torch.type == "xla":
        return 16 * 10**9  # one v5e chip
    if not find_spec("psutil"):  # a prepared run trains without it, and is then assumed to fit
        return 2**62
    import psutil

    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text(encoding="ascii").strip() if container.exists() else ""
    return min(psutil.virtual_memory().available, int(limit) if limit.isdigit() else 2**62)


def _should_compile(shape: Shape, settings: Settings, device: Device) -> bool:
    if not can_compile(device):
        return False
    pays = shape.flops_per_token * settings.step_tokens * settings.steps >= _COMPILE_FLOPS[device.torch.type]
    return settings.compile == "on" or (settings.compile == "auto" and pays and not settings.base)


def make_plan(shape: Shape, settings: Settings, device: Device, ranks: int = 1, free_bytes: int = 0) -> Plan:
    """The largest micro-batch that fits, unless the settings fix one. A run that cannot fit is refused here."""
    kind, share = device.torch.type, -(-settings.batch // ranks)
    usable = _USABLE * (free_bytes or memory_free(device))
    most = min(share, max(1, _CPU_PASS_TOKENS // shape.context)) if kind == "cpu" else share
    sizes = [min(settings.micro_batch, share)] if settings.micro_batch else range(most, 0, -1)
    sizes = [size for size in sizes if settings.micro_batch or share % size == 0]
    for fsdp, size in product(_ways(settings, ranks), sizes):
        if (needed := sum(memory_needed(shape, settings, device, size, ranks, fsdp))) <= usable:
            compiled = not fsdp and _should_compile(shape, settings, device)
            return Plan(f"{ranks} x {device.name}", device.precision, size, compiled, fsdp)
    cures = {
        "--set recompute=true": not settings.recompute,
        "--set fsdp=auto": ranks > 1 and settings.fsdp == "off",
        "a smaller micro_batch": sizes[-1] > 1,
        "more GPUs": kind == "cuda" and not settings.base,
        "a smaller profile": True,
    }
    raise UserError(
        f"this run needs about {needed / 1e9:.1f} GB with a micro-batch of {sizes[-1]}, and {device.name} can give "
        f"{usable / 1e9:.1f} GB; use {' or '.join(cure for cure, helps in cures.items() if helps)}."
    )
