"""The choices that change rounding but not the mathematics: micro-batch, precision, compilation and FSDP2."""

from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from math import ceil
from pathlib import Path

import torch

from regdial.errors import UserError
from regdial.llama.config import Shape
from regdial.llama.loss import slice_rows
from regdial.settings import Settings
from regdial.training.devices import DTYPES, Device, can_compile

_USABLE = 0.85  # of free memory; the rest is for the allocator's fragments and the libraries' workspaces
_UNLIMITED = 2**62  # bytes
_CPU_PASS_TOKENS = 4096  # a CPU gains nothing from larger passes
_COMPILE_FLOPS = {"cpu": 2e14, "cuda": 3e16}  # a run shorter than this does not win back the compiler's start-up


@dataclass(frozen=True)
class Plan:
    hardware: str
    precision: str
    micro_batch: int
    compiled: bool
    fsdp: bool = False  # whether the ranks divide the model among them, or each has a copy


def _state_bytes(shape: Shape, settings: Settings, device: Device, ranks: int, fsdp: bool) -> int:
    """Estimate one device's bytes of weights, gradients, optimizer state and buffers for the other ranks."""
    table = shape.vocab_size * shape.width
    if settings.base:  # frozen weights have no gradients or moments
        return 4 * (shape.parameters + 2 * table)
    shards = ranks if fsdp else 1
    block_weights = shape.block_weights // shards
    weights = shape.parameters - shape.block_weights + block_weights
    tables = 1 if shape.tied else 2
    block_moments = 2 * block_weights if settings.optimizer == "adamw" else block_weights
    moments = block_moments + 2 * table * ceil(tables / shards)
    if fsdp:  # it gathers the next block and scatters the last one's gradient meanwhile
        buffers = (3 * DTYPES[device.precision].itemsize + 10) * shape.block_weights // shape.layers
    elif ranks > 1:  # DDP begins with a second gradient
        buffers = 4 * weights
    else:
        buffers = 0
    return 4 * (2 * weights + moments) + buffers


def _head_bytes(shape: Shape, device: Device, tokens: int) -> int:
    """Estimate the bytes that the logits and their gradients take at once."""
    itemsize = DTYPES[device.precision].itemsize
    if device.torch.type == "xla":
        rows = tokens
        logit_bytes = 16
    else:
        rows = min(tokens, slice_rows(shape.vocab_size, device.torch))
        logit_bytes = 4 if itemsize == 4 else itemsize + 4  # a 16-bit product may pass through fp32
    return logit_bytes * rows * shape.vocab_size + 4 * shape.vocab_size * shape.width + 16 * tokens * shape.width


def _pass_bytes(shape: Shape, settings: Settings, device: Device, windows: int, fsdp: bool) -> int:
    """Estimate the peak bytes of a forward and backward pass over `windows`."""
    itemsize = DTYPES[device.precision].itemsize
    tokens = windows * shape.context
    attention = 4 * itemsize * shape.query_width * 1.5  # half as much again for the filler
    block = itemsize * (3 * shape.width + 2 * shape.ffn) + attention  # kept for each token
    activations = 4 * shape.width * shape.layers + block if settings.recompute else block * shape.layers
    total = tokens * activations + max(_head_bytes(shape, device, tokens), tokens * block)
    if itemsize < 4:  # 16-bit copies of the weights
        total += itemsize * (shape.vocab_size * shape.width if fsdp else shape.parameters)
    if settings.base:  # adapters' plain products keep twice as much
        total += tokens * activations
    return int(1.1 * total)  # a tenth more, to err on the safe side


def memory_needed(
    shape: Shape, settings: Settings, device: Device, windows: int, ranks: int = 1, fsdp: bool = False
) -> tuple[int, int]:
    """Estimate each device's bytes: for the weights, gradients and optimizer state, and for a pass over `windows`."""
    return _state_bytes(shape, settings, device, ranks, fsdp), _pass_bytes(shape, settings, device, windows, fsdp)


def _fsdp_choices(settings: Settings, ranks: int) -> list[bool]:
    """Return the values of `Plan.fsdp` to try, in order. Copies are quicker, and adapters are too small to divide."""
    if ranks == 1 or settings.base:
        return [False]
    return {"auto": [False, True], "on": [True], "off": [False]}[settings.fsdp]


def least_memory(shape: Shape, settings: Settings, device: Device, ranks: int) -> int:
    """Estimate the bytes that each of `ranks` devices needs to train on one window at a time."""
    choices = _fsdp_choices(settings, ranks)
    return min(sum(memory_needed(shape, settings, device, 1, ranks, fsdp)) for fsdp in choices)


def memory_free(device: Device) -> int:
    if device.torch.type == "cuda":
        return torch.cuda.mem_get_info(device.torch)[0] + torch.cuda.memory_reserved(device.torch)
    if device.torch.type == "xla":
        return 16 * 10**9  # one v5e chip
    if not find_spec("psutil"):  # a prepared run trains without it, and is then assumed to fit
        return _UNLIMITED
    import psutil

    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text(encoding="ascii").strip() if container.exists() else ""
    return min(psutil.virtual_memory().available, int(limit) if limit.isdigit() else _UNLIMITED)


def _should_compile(shape: Shape, settings: Settings, device: Device) -> bool:
    if not can_compile(device):
        return False
    if settings.compile != "auto":
        return settings.compile == "on"
    flops = shape.flops_per_token * settings.step_tokens * settings.steps
    return flops >= _COMPILE_FLOPS[device.torch.type] and not settings.base


def _micro_batch_choices(shape: Shape, settings: Settings, device: Device, ranks: int) -> list[int]:
    """Return the sizes to try, largest first. Unless the settings fix one, each divides a rank's share of a batch."""
    share = ceil(settings.batch / ranks)
    if settings.micro_batch:
        return [min(settings.micro_batch, share)]
    largest = share
    if device.torch.type == "cpu":
        largest = min(share, max(1, _CPU_PASS_TOKENS // shape.context))
    return [size for size in range(largest, 0, -1) if share % size == 0]


def make_plan(shape: Shape, settings: Settings, device: Device, ranks: int = 1, free_bytes: int = 0) -> Plan:
    """Choose the largest micro-batch that fits. A run that cannot fit is refused here."""
    free_bytes = free_bytes or memory_free(device)
    usable = _USABLE * free_bytes
    sizes = _micro_batch_choices(shape, settings, device, ranks)
    for fsdp, size in product(_fsdp_choices(settings, ranks), sizes):
        needed = sum(memory_needed(shape, settings, device, size, ranks, fsdp))
        if needed <= usable:
            compiled = not fsdp and _should_compile(shape, settings, device)
            return Plan(f"{ranks} x {device.name}", device.precision, size, compiled, fsdp)
    cures = {
        "--set recompute=true": not settings.recompute,
        "--set fsdp=auto": ranks > 1 and settings.fsdp == "off",
        "a smaller micro_batch": sizes[-1] > 1,
        "more GPUs": device.torch.type == "cuda" and not settings.base,
        "a smaller profile": True,
    }
    raise UserError(
        f"this run needs about {needed / 1e9:.1f} GB with a micro-batch of {sizes[-1]}, and {device.name} can give "
        f"{usable / 1e9:.1f} GB; use {' or '.join(cure for cure, helps in cures.items() if helps)}."
    )
