"""An open Vulkan adapter: its buffers, its kernels, and lists of commands that are built once and run many times."""

import math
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
    MOST_PUSH_CONSTANTS,
    Bindings,
    Buffer,
    Command,
    Copy,
    Dispatch,
    Recording,
    clear,
    create_pipeline,
    create_pipeline_layout,
    record,
)
from regdial.gru.vulkan.spirv import sources, spirv

_SUBMITTED = 2048  # commands at once: a driver resets a GPU that takes seconds over one submission
_STAGING_FLOATS = 2**21  # floats that pass between the host and the adapter at once
_TILE_SIDES = {8, 16}  # what cooperative.glsl has workgroup memory for
_SHRINK = "lower width, context or micro_batch"


def _should_cooperate(software: bool) -> bool:
    if chosen := os.environ.get("REGDIAL_COOPERATIVE"):
        return chosen != "0"
    return not software  # a CPU only imitates cooperative matrices, slowly


def _pack_push_constants(values: tuple[float, ...]) -> bytes:
    """Pack a float as a float, and anything else as an unsigned integer."""
    packed = b"".join(struct.pack("<f" if isinstance(value, float) else "<I", value) for value in values)
    return packed.ljust(4 * MOST_PUSH_CONSTANTS, b"\0")


class Gpu:
    """`kernels` holds GLSL by name, and takes more. `tile` is the cooperative shape that fp16 products use, if any."""

    def __init__(self) -> None:
        vk = binding()
        adapter = best_adapter()
        self._vk = vk
        self._adapter = adapter
        self.name = f"Vulkan {adapter.name}"
        self.software = adapter.software
        self.most_bytes = adapter.most_bytes
        self.subgroup = adapter.subgroup
        self.tiles = adapter.tiles
        self.best_tile = next((tile for tile in self.tiles if set(tile) <= _TILE_SIDES), None)
        self.tile = self.best_tile if _should_cooperate(self.software) else None
        self.kernels = sources()
        self.submissions = 0  # so far
        self.host_bytes = 0  # passed between the host and the adapter so far

        self._lock = threading.RLock()
        self._pipelines: dict[tuple, Any] = {}
        with self._using_driver():
            self._device, family = adapter.open()
            self._queue = vk.vkGetDeviceQueue(self._device, family, 0)
            self._layout = create_pipeline_layout(self._device)
            self._pool = vk.vkCreateCommandPool(self._device, vk.VkCommandPoolCreateInfo(queueFamilyIndex=family), None)
        self._pending_writes: list[Command] = []  # which go with the next submission
        self._staging = self.host_buffer(_STAGING_FLOATS)
        self._staging_used = 0

    @contextmanager
    def cooperating(self, wanted: bool) -> Iterator[None]:
        """Whether the fp16 products that are built within use cooperative matrices, if the device has any."""
        before = self.tile
        self.tile = self.best_tile if wanted else None
        try:
            yield
        finally:
            self.tile = before

    @contextmanager
    def _using_driver(self) -> Iterator[None]:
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
        vk = self._vk
        device = self._device
        if size > self.most_bytes:
            needed = size / 2**20
            most = self.most_bytes / 2**20
            raise UserError(f"a buffer of {needed:,.0f} MiB is needed, and {self.name} allows {most:,.0f}; {_SHRINK}.")
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        info = vk.VkBufferCreateInfo(size=size, usage=usage | vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)
        buffer = Buffer(vk.vkCreateBuffer(device, info, None), size)
        weakref.finalize(buffer, vk.vkDestroyBuffer, device, buffer.handle, None)
        needs = vk.vkGetBufferMemoryRequirements(device, buffer.handle)
        kind = self._adapter.memory_type(needs.memoryTypeBits, *flags)
        info = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
        memory = vk.vkAllocateMemory(device, info, None)
        weakref.finalize(buffer, vk.vkFreeMemory, device, memory, None)
        vk.vkBindBufferMemory(device, buffer.handle, memory, 0)
        return buffer, memory

    def zeros(self, count: int, half: bool = False) -> Buffer:
        words = math.ceil(count / 2) if half else count
        with self._using_driver():
            buffer, _ = self._allocate(4 * words, self._vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
            self._pending_writes.append(clear(buffer))
        return buffer

    def host_buffer(self, count: int) -> Buffer:
        """A target for copies, which `read` can read without a submission."""
        vk = self._vk
        visible = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
        with self._using_driver():
            buffer, memory = self._allocate(4 * count, visible | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT, visible)
            buffer.view = np.frombuffer(vk.vkMapMemory(self._device, memory, 0, buffer.size, 0), np.uint32)
        return buffer

    def write(self, buffer: Buffer, values: np.ndarray) -> None:
        data = np.ascontiguousarray(values).tobytes()
        if len(data) > buffer.size:
            raise UserError(f"{len(data):,} bytes do not fit a buffer of {buffer.size:,}; check their shape and type.")
        padding = bytes(-len(data) % 4)
        words = np.frombuffer(data + padding, np.uint32)
        with self._using_driver():
            for at in range(0, len(words), _STAGING_FLOATS):
                part = words[at : at + _STAGING_FLOATS]
                if self._staging_used + len(part) > _STAGING_FLOATS:
                    self.run([])
                start = self._staging_used
                self._staging.view[start : start + len(part)] = part  # type: ignore[index]
                self._pending_writes.append(Copy(self._staging, buffer, len(part), start, at))
                self._staging_used += len(part)
            self.host_bytes += words.nbytes

    def upload(self, values: np.ndarray) -> Buffer:
        """A new buffer that holds `values`."""
        buffer = self.zeros(values.size, values.dtype == np.float16)
        self.write(buffer, values)
        return buffer

    def read(self, buffer: Buffer) -> np.ndarray:
        self.host_bytes += buffer.size
        if buffer.view is not None:
            return buffer.view.view(np.float32).copy()
        words = np.empty(buffer.floats, np.uint32)
        with self._using_driver():
            for at in range(0, len(words), _STAGING_FLOATS):
                count = min(_STAGING_FLOATS, len(words) - at)
                self.run([Copy(buffer, self._staging, count, at)])
                words[at : at + count] = self._staging.view[:count]  # type: ignore[index]
        return words.view(np.float32)

    def dispatch(
        self,
        kernel: str,
        push_constants: tuple[float, ...],
        buffers: Iterable[Buffer],
        threads: tuple[int, int],
        half: bool = False,
        block: tuple[int, int] = (64, 1),
        constants: tuple[int, ...] = (),
        bytes_moved: int = 0,
    ) -> Dispatch:
        """Build the command that runs `kernel` over a grid of `threads`, of which each workgroup covers one `block`.

        `push_constants` are its scalar arguments, such as sizes and rates, and `buffers` its bindings. `half` and
        `constants` specialize it. Give `bytes_moved` if the kernel touches only parts of its buffers.
        """
        source = self.kernels[kernel]
        specialization = (half, *constants)
        key = (source, specialization)
        with self._using_driver():
            if key not in self._pipelines:
                self._pipelines[key] = create_pipeline(self._device, self._layout, spirv(source), specialization)
        buffers = tuple(buffers)
        bytes_moved = bytes_moved or sum(one.size for one in buffers)
        bindings = Bindings(_pack_push_constants(push_constants), buffers, bytes_moved)
        groups = (math.ceil(threads[0] / block[0]), math.ceil(threads[1] / block[1]))
        return Dispatch(kernel, self._pipelines[key], bindings, groups)

    def _record(self, commands: Sequence[Command]) -> Recording:
        """The commands with their command buffers, which are freed along with them."""
        vk = self._vk
        recording = commands if isinstance(commands, Recording) else Recording(commands)
        if recording and not recording.recorded:
            starts = range(0, len(recording), _SUBMITTED)
            info = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=len(starts))
            handles = list(vk.vkAllocateCommandBuffers(self._device, info))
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
        with self._using_driver():
            writes = self._record(self._pending_writes)
            work = self._record(commands)
            self._pending_writes = []
            self._staging_used = 0
            self._submit([*writes.recorded, *work.recorded[:1]])
            for handle in work.recorded[1:]:
                self._submit([handle])

    def _submit(self, command_buffers: list[Any]) -> None:
        vk = self._vk
        try:
            vk.vkQueueSubmit(self._queue, 1, vk.VkSubmitInfo(pCommandBuffers=command_buffers), None)
        finally:  # even after Ctrl-C, nothing may be freed while the adapter works on it
            vk.vkQueueWaitIdle(self._queue)
        self.submissions += 1


shared_device = cache(Gpu)
