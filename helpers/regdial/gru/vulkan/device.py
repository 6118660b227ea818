"""An open Vulkan adapter: its buffers, its kernels, and lists of commands that are built once and run many times."""

import os
import struct
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from regdial.errors import UserError
from regdial.gru.vulkan.adapter import best_adapter, binding
from regdial.gru.vulkan.commands import (
    MOST_SIZES,
    Bindings,
    Buffer,
    Command,
    Copy,
    Dispatch,
    Recording,
    pipeline,
    pipeline_layout,
    record,
)
from regdial.gru.vulkan.spirv import sources, spirv

_SUBMITTED = 2048  # commands at once: a driver resets a GPU that takes seconds over one submission
_STAGED = 2**21  # floats that pass between the host and the adapter at once
_TILE_SIDES = {8, 16}  # what cooperative.glsl has workgroup memory for
_SHRINK = "lower width, context or micro_batch"


class Gpu:
    """`kernels` holds GLSL by name, and takes more. `tile` is the cooperative shape that fp16 products use, if any."""

    def __init__(self) -> None:
        self._vk = vk = binding()
        self._adapter = adapter = best_adapter()
        self.name, self.software, self.most_bytes = f"Vulkan {adapter.name}", adapter.software, adapter.most_bytes
        self.subgroup, self.tiles = adapter.subgroup, adapter.tiles
        self.features = {"shader-f16", "cooperative-matrix"} if self.tiles else {"shader-f16"}
        fitting = [tile for tile in self.tiles if set(tile) <= _TILE_SIDES]
        self.best_tile = fitting[0] if fitting else None
        wanted = os.environ.get("REGDIAL_COOPERATIVE") or str(
            int(not self.software)
        )  # a CPU only imitates them, slowly
        self.tile = None if wanted == "0" else self.best_tile
        self.kernels, self.submissions, self.host_bytes = sources(), 0, 0
        self._lock, self._pipelines = threading.RLock(), dict[tuple, Any]()
        with self._turn():
            self._device, family = adapter.open()
            self._queue, self._layout = vk.vkGetDeviceQueue(self._device, family, 0), pipeline_layout(self._device)
            self._pool = vk.vkCreateCommandPool(self._device, vk.VkCommandPoolCreateInfo(queueFamilyIndex=family), None)
        self._waiting: list[Command] = []  # writes, which go with the next submission
        self._stage, self._staged = self.on_host(_STAGED), 0

    @contextmanager
    def cooperating(self, wanted: bool) -> Iterator[None]:
        """Whether the fp16 products that are built within use cooperative matrices, if the device has any."""
        before, self.tile = self.tile, self.best_tile if wanted else None
        try:
            yield
        finally:
            self.tile = before

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """One thread at a time, with the driver's failures explained."""
        try:
            with self._lock:
                yield
        except (self._vk.VkErrorOutOfDeviceMemory, self._vk.VkErrorOutOfHostMemory):
            raise UserError(f"{self.name} is out of memory; {_SHRINK}.") from None
        except self._vk.VkError as error:
            cause = type(error).__name__
            raise UserError(f"{self.name} failed ({cause}); if it ran into a driver's limit, {_SHRINK}.") from error

    def _allocate(self, size: int, *flags: int) -> tuple[Buffer, Any]:
        vk, device = self._vk, self._device
        if size > self.most_bytes:
            needed, most = size / 2**20, self.most_bytes / 2**20
            raise UserError(f"a buffer of {needed:,.0f} MiB is needed, and {self.name} allows {most:,.0f}; {_SHRINK}.")
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        wishes = vk.VkBufferCreateInfo(size=size, usage=usage | vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)
        buffer = Buffer(vk.vkCreateBuffer(device, wishes, None), size)
        weakref.finalize(buffer, vk.vkDestroyBuffer, device, buffer.handle, None)
        needs = vk.vkGetBufferMemoryRequirements(device, buffer.handle)
        kind = self._adapter.memory_type(needs.memoryTypeBits, *flags)
        wishes = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
        memory = vk.vkAllocateMemory(device, wishes, None)
        weakref.finalize(buffer, vk.vkFreeMemory, device, memory, None)
        vk.vkBindBufferMemory(device, buffer.handle, memory, 0)
        return buffer, memory

    def zeros(self, count: int, half: bool = False) -> Buffer:
        words = -(-count // 2) if half else count
        with self._turn():
            buffer, _ = self._allocate(4 * words, self._vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
            self._waiting.append(Copy(None, buffer, words))
        return buffer

    def on_host(self, count: int) -> Buffer:
        """A target for copies, which `read` can read without a submission."""
        vk = self._vk
        visible = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
        with self._turn():
            buffer, memory = self._allocate(4 * count, visible | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT, visible)
            buffer.view = np.frombuffer(vk.vkMapMemory(self._device, memory, 0, buffer.size, 0), np.uint32)
        return buffer

    def write(self, buffer: Buffer, values: np.ndarray) -> None:
        data = np.ascontiguousarray(values).tobytes()
        if len(data) > buffer.size:
            raise UserError(f"{len(data):,} bytes do not fit a buffer of {buffer.size:,}; check their shape and type.")
        words = np.frombuffer(data + bytes(-len(data) % 4), np.uint32)
        with self._turn():
            for at in range(0, len(words), _STAGED):
                part = words[at : at + _STAGED]
                if self._staged + len(part) > _STAGED:
                    self.run([])
                self._stage.view[self._staged : self._staged + len(part)] = part  # type: ignore[index]
                self._waiting.append(Copy(self._stage, buffer, len(part), self._staged, at))
                self._staged += len(part)
            self.host_bytes += words.nbytes

    def holding(self, values: np.ndarray) -> Buffer:
        buffer = self.zeros(values.size, values.dtype == np.float16)
        self.write(buffer, values)
        return buffer

    def read(self, buffer: Buffer) -> np.ndarray:
        self.host_bytes += buffer.size
        if buffer.view is not None:
            return buffer.view.view(np.float32).copy()
        words = np.empty(buffer.size // 4, np.uint32)
        with self._turn():
            for at in range(0, len(words), _STAGED):
                count = min(_STAGED, len(words) - at)
                self.run([Copy(buffer, self._stage, count, at)])
                words[at : at + count] = self._stage.view[:count]  # type: ignore[index]
        return words.view(np.float32)

    def dispatch(
        self,
        kernel: str,
        sizes: tuple[float, ...],
        buffers: Iterable[Buffer],
        threads: tuple[int, int],
        half: bool = False,
        tile: tuple[int, int] = (64, 1),
        constants: tuple[int, ...] = (),
        bytes_moved: int = 0,
    ) -> Dispatch:
        """`sizes` are the kernel's push constants and `buffers` its bindings. `half` and `constants` specialize it.

        A workgroup covers `tile` of `threads`. Give `bytes_moved` if the kernel touches only parts of its buffers.
        """
        packed = b"".join(struct.pack("<f" if isinstance(size, float) else "<I", size) for size in sizes)
        source, buffers = self.kernels[kernel], tuple(buffers)
        with self._turn():
            if (key := (source, half, *constants)) not in self._pipelines:
                self._pipelines[key] = pipeline(self._device, self._layout, spirv(source), (half, *constants))
        moved = bytes_moved or sum(one.size for one in buffers)
        bindings = Bindings(packed.ljust(4 * MOST_SIZES, b"\0"), buffers, moved)
        return Dispatch(kernel, self._pipelines[key], bindings, (-(-threads[0] // tile[0]), -(-threads[1] // tile[1])))

    def _recorded(self, commands: Sequence[Command]) -> Recording:
        vk, recording = self._vk, commands if isinstance(commands, Recording) else Recording(commands)
        if recording and not recording.recorded:
            starts = range(0, len(recording), _SUBMITTED)
            wishes = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=len(starts))
            handles = list(vk.vkAllocateCommandBuffers(self._device, wishes))
            weakref.finalize(recording, self._free, handles)
            for handle, at in zip(handles, starts, strict=True):
                record(self._device, self._layout, handle, recording[at : at + _SUBMITTED])
            recording.recorded = handles
        return recording

    def _free(self, handles: list[Any]) -> None:
        with self._lock:
            self._vk.vkFreeCommandBuffers(self._device, self._pool, len(handles), handles)

    def run(self, commands: Sequence[Command]) -> None:
        """In order, and to the end. A `Recording` is recorded only once."""
        vk = self._vk
        with self._turn():
            writes, own = self._recorded(self._waiting), self._recorded(commands)
            self._waiting, self._staged = [], 0
            for handles in [[*writes.recorded, *own.recorded[:1]], *([one] for one in own.recorded[1:])]:
                try:
                    vk.vkQueueSubmit(self._queue, 1, vk.VkSubmitInfo(pCommandBuffers=handles), None)
                finally:  # even after Ctrl-C, nothing may be freed while the adapter works on it
                    vk.vkQueueWaitIdle(self._queue)
                self.submissions += 1


shared_device = cache(Gpu)
