"""Where a run trains, and in what arithmetic."""

import os
import platform
from dataclasses import dataclass, replace
from importlib.util import find_spec

import torch

from regdial.errors import UserError
from regdial.settings import Settings

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Device:
    torch: torch.device
    precision: str  # of the matrix products; weights, logits and the loss stay in fp32
    name: str

    @property
    def description(self) -> str:
        """What a timing on this device is labelled with."""
        threads = f"{torch.get_num_threads()} threads, " if self.torch.type == "cpu" else ""
        return f"{self.name}, {threads}{self.precision}"

    def end_step(self) -> None:
        """A TPU only records operations until it is told to run them."""
        if self.torch.type == "xla":
            import torch_xla

            torch_xla.sync()


def gpu_precision(capability: tuple[int, int]) -> str:
    """A T4 (7.5) claims bf16 but emulates it, so go by compute capability."""
    return "bf16" if capability >= (8, 0) else "fp16"


def can_compile(device: Device) -> bool:
    """Triton has dropped the T4, and a TPU has its own compiler."""
    kind = device.torch.type
    return kind == "cpu" or (kind == "cuda" and torch.cuda.get_device_capability() >= (8, 0))


def set_deterministic(on: bool) -> None:
    if on:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(on)


def _cpu_has_bf16() -> bool:
    has_avx512_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)  # private to torch
    return torch.backends.mkldnn.is_available() and has_avx512_bf16()


def device_type(settings: Settings) -> str:
    """Return the type of device that `choose` would take, without opening it."""
    if settings.device != "auto":
        return settings.device
    if torch.cuda.is_available():
        return "cuda"
    if os.environ.get("ISTPUVM") == "1" and find_spec("torch_xla"):
        return "xla"
    return "cpu"


def _open_cuda() -> Device:
    if not torch.cuda.is_available():
        raise UserError("device=cuda, but torch sees no GPU here; turn one on or use --set device=cpu.")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every shape, and packed attention has many
    return Device(device, gpu_precision(torch.cuda.get_device_capability()), torch.cuda.get_device_name())


def _open_xla() -> Device:
    if not find_spec("torch_xla"):
        raise UserError("device=xla needs the torch_xla package; install it or use --set device=cpu.")
    import torch_xla

    return Device(torch_xla.device(), "bf16", f"XLA {torch_xla.runtime.device_type()}")


def _open_cpu() -> Device:
    name = f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"
    return Device(torch.device("cpu"), "bf16" if _cpu_has_bf16() else "fp32", name)


def choose(settings: Settings) -> Device:
    """Open the device that the settings name or, for `auto`, the best one here."""
    open_device = {"cuda": _open_cuda, "xla": _open_xla}.get(device_type(settings), _open_cpu)
    device = open_device()
    return device if settings.precision == "auto" else replace(device, precision=settings.precision)
