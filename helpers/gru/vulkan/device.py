"""A Vulkan adapter: its buffers, its compiled kernels, and lists of commands that are built once and run many times."""

import os
import struct
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import UserError

Buffer = Any  # wgpu's GPUBuffer
KERNELS = Path(__file__).parent / "kernels"
_KINDS = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "CPU")  # in order of preference
_SUBMITTED = 2048  # commands at once: a driver resets a GPU that takes seconds over one submission
_SHRINK = "lower width, context or micro_batch"


class Dispatch(NamedTuple):
    kernel: str
    pipeline: Any
    bindings: Any
    groups: tuple[int, int]


class Copy(NamedTuple):
    """Sizes and places are counted in floats. With no source, the target is zeroed."""

    source: Buffer | None
    target: Buffer
    size: int
    source_start: int = 0
    target_start: int = 0


Command = Dispatch | Copy


def _adapter() -> Any:
    os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())  # or Mesa complains on a machine with no desktop
    try:
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras
    except ImportError:
        raise UserError("the Vulkan back end needs the wgpu package; run `pip install wgpu`.") from None
    with suppress(RuntimeError):  # if the caller has used wgpu already
        set_instance_extras(backends=["Vulkan"])
    wanted = os.environ.get("REGDIAL_ADAPTER", "").lower()
    found = [one for one in wgpu.gpu.enumerate_adapters_sync() if one.info["backend_type"] == "Vulkan"]
    if not found:
        software = "for a software one run `apt-get install mesa-vulkan-drivers libvulkan1`"
        cure = f"install your GPU's driver, or {software}, or use the torch back end"
        raise UserError(f"no Vulkan adapter was found; {cure}.")
    if not (named := [one for one in found if wanted in one.info["device"].lower()]):
        raise UserError(f"REGDIAL_ADAPTER={wanted} matches none of {', '.join(one.info['device'] for one in found)}.")
    return min(named, key=lambda one: (*_KINDS, one.info["adapter_type"]).index(one.info["adapter_type"]))


class Gpu:
    def __init__(self) -> None:
        adapter = _adapter()
        self.name, self.software = f"Vulkan {adapter.info['device']}", adapter.info["adapter_type"] == "CPU"
        self.features = adapter.features
        self.most_bytes = min(adapter.limits["max-storage-buffer-binding-size"], adapter.limits["max-buffer-size"])
        self._gpu = adapter.request_device_sync(required_features=list(self.features & {"shader-f16"}))
        self._pipelines: dict[tuple[str, bool], Any] = {}
        self.submissions = 0

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from wgpu import GPUError, GPUOutOfMemoryError

        try:
            yield
        except GPUOutOfMemoryError:
            raise UserError(f"{self.name} is out of memory; {_SHRINK}.") from None
        except GPUError as error:  # wgpu has no class for a lost device, so its own words are passed on
            raise UserError(f"{self.name} failed ({error}); if it ran into a driver's limit, {_SHRINK}.") from error

    def zeros(self, count: int, half: bool = False) -> Buffer:
        size = 4 * (-(-count // 2) if half else count)
        if size > self.most_bytes:
            needed, most = size / 2**20, self.most_bytes / 2**20
            raise UserError(f"a buffer of {needed:,.0f} MiB is needed, and {self.name} allows {most:,.0f}; {_SHRINK}.")
        with self._explained():
            return self._gpu.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST")

    def write(self, buffer: Buffer, values: np.ndarray) -> None:
        data = np.ascontiguousarray(values).tobytes()
        with self._explained():
            self._gpu.queue.write_buffer(buffer, 0, data + bytes(-len(data) % 4))

    def holding(self, values: np.ndarray) -> Buffer:
        buffer = self.zeros(values.size, values.dtype == np.float16)
        self.write(buffer, values)
        return buffer

    def read(self, buffer: Buffer) -> np.ndarray:
        with self._explained():
            return np.frombuffer(self._gpu.queue.read_buffer(buffer), np.float32).copy()

    def _pipeline(self, kernel: str, half: bool) -> Any:
        if half and "shader-f16" not in self.features:
            raise UserError(f"{self.name} has no fp16 in shaders; use fp32.")
        if (kernel, half) not in self._pipelines:
            first, rest = "enable f16;\n" * half, f"\nalias Stored = {'f16' if half else 'f32'};\n"
            module = self._gpu.create_shader_module(code=first + (KERNELS / f"{kernel}.wgsl").read_text("utf-8") + rest)
            self._pipelines[kernel, half] = self._gpu.create_compute_pipeline(layout="auto", compute={"module": module})
        return self._pipelines[kernel, half]

    def dispatch(
        self,
        kernel: str,
        sizes: tuple[float, ...],
        buffers: Iterable[Buffer],
        threads: tuple[int, int],
        half: bool = False,
        tile: tuple[int, int] = (64, 1),
    ) -> Dispatch:
        """`sizes` fills the kernel's struct of that name, and `buffers` its bindings from 1 on."""
        packed = b"".join(struct.pack("<f" if isinstance(size, float) else "<I", size) for size in sizes)
        pipeline = self._pipeline(kernel, half)
        with self._explained():
            uniform = self._gpu.create_buffer_with_data(data=packed + bytes(-len(packed) % 16), usage="UNIFORM")
            entries = [{"binding": n, "resource": {"buffer": one}} for n, one in enumerate([uniform, *buffers])]
            bindings = self._gpu.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        return Dispatch(kernel, pipeline, bindings, (-(-threads[0] // tile[0]), -(-threads[1] // tile[1])))

    def run(self, commands: Sequence[Command]) -> None:
        """In order. wgpu puts a barrier between two commands that share a buffer."""
        for at in range(0, len(commands), _SUBMITTED):
            self._submit(commands[at : at + _SUBMITTED])

    def _submit(self, commands: Sequence[Command]) -> None:
        encoder, computing = self._gpu.create_command_encoder(), None
        for command in commands:
            if isinstance(command, Dispatch):
                computing = computing or encoder.begin_compute_pass()
                computing.set_pipeline(command.pipeline)
                computing.set_bind_group(0, command.bindings)
                computing.dispatch_workgroups(*command.groups)
                continue
            if computing:
                computing = computing.end()
            source, target, size, source_start, target_start = command
            if source is None:
                encoder.clear_buffer(target, 4 * target_start, 4 * size)
            else:
                encoder.copy_buffer_to_buffer(source, 4 * source_start, target, 4 * target_start, 4 * size)
        if computing:
            computing.end()
        with self._explained():
            self._gpu.queue.submit([encoder.finish()])
        self.submissions += 1


shared_device = cache(Gpu)
