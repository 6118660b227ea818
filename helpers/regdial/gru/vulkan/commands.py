"""Buffers, the commands that work on them, and how a list of commands becomes a Vulkan command buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from regdial.gru.vulkan.adapter import binding

MOST_BUFFERS = 8  # of one kernel
MOST_PUSH_CONSTANTS = 16  # likewise; these are its scalar arguments, of four bytes each


@dataclass(eq=False)
class Buffer:
    """`size` is in bytes. `view` is the contents, if the buffer lies in the host's memory."""

    handle: Any
    size: int
    view: np.ndarray | None = None

    @property
    def floats(self) -> int:
        return self.size // 4


class Bindings(NamedTuple):
    push_constants: bytes
    buffers: tuple[Buffer, ...]
    bytes_moved: int  # the size of every operand, counted once


class Dispatch(NamedTuple):
    kernel: str
    pipeline: Any
    bindings: Bindings
    groups: tuple[int, int]


class Copy(NamedTuple):
    """Sizes and places are counted in floats. With no source, the target is zeroed."""

    source: Buffer | None
    target: Buffer
    size: int
    source_start: int = 0
    target_start: int = 0

    @property
    def bytes_moved(self) -> int:
        written = 4 * self.size
        return 2 * written if self.source else written


def clear(buffer: Buffer) -> Copy:
    """The command that fills `buffer` with zeros."""
    return Copy(None, buffer, buffer.floats)


Command = Dispatch | Copy


class Recording(list[Command]):
    """Commands that the device records when it first runs them, and replays from then on. Do not change the list."""

    recorded: Sequence[Any] = ()


def traffic(commands: Sequence[Command]) -> dict[str, int]:
    """What the commands ask of any adapter. Reading an operand again, mostly from a cache, is not counted."""
    dispatches = [one.bindings.bytes_moved for one in commands if isinstance(one, Dispatch)]
    copies = [one.bytes_moved for one in commands if isinstance(one, Copy)]
    return {"dispatches": len(dispatches), "bytes_moved": sum(dispatches) + sum(copies)}


def create_pipeline_layout(device: Any) -> Any:
    """One for every kernel: its scalars are push constants, and its buffers are pushed too, so there is no pool."""
    vk = binding()
    stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
    kind = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
    set_info = vk.VkDescriptorSetLayoutCreateInfo(
        flags=vk.VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR,
        pBindings=[vk.VkDescriptorSetLayoutBinding(slot, kind, 1, stage) for slot in range(MOST_BUFFERS)],
    )
    set_layout = vk.vkCreateDescriptorSetLayout(device, set_info, None)
    push_range = vk.VkPushConstantRange(stage, 0, 4 * MOST_PUSH_CONSTANTS)
    info = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[set_layout], pPushConstantRanges=[push_range])
    return vk.vkCreatePipelineLayout(device, info, None)


def create_pipeline(device: Any, layout: Any, code: bytes, constants: Sequence[int]) -> Any:
    """`constants` are the shader's specialization constants, from id 0 on."""
    vk = binding()
    module = vk.vkCreateShaderModule(device, vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), None)
    values = np.array(constants, np.uint32)
    entries = [vk.VkSpecializationMapEntry(id_, 4 * id_, 4) for id_ in range(len(values))]
    specialization = vk.VkSpecializationInfo(
        pMapEntries=entries, dataSize=values.nbytes, pData=vk.ffi.from_buffer(values)
    )
    stage = vk.VkPipelineShaderStageCreateInfo(
        stage=vk.VK_SHADER_STAGE_COMPUTE_BIT, module=module, pName="main", pSpecializationInfo=specialization
    )
    info = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
    pipelines = vk.vkCreateComputePipelines(device, None, 1, [info], None)
    vk.vkDestroyShaderModule(device, module, None)
    return pipelines[0]


def record(device: Any, layout: Any, command_buffer: Any, commands: Sequence[Command]) -> None:
    """A barrier follows every command, so each sees what all before it wrote, and at the end so does the host."""
    vk = binding()
    push_descriptors = vk.vkGetDeviceProcAddr(device, "vkCmdPushDescriptorSetKHR")
    stages = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
    writes = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
    reads = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT
    between = vk.VkMemoryBarrier(srcAccessMask=writes, dstAccessMask=reads | writes)
    to_host = vk.VkMemoryBarrier(srcAccessMask=writes, dstAccessMask=vk.VK_ACCESS_HOST_READ_BIT)

    vk.vkBeginCommandBuffer(command_buffer, vk.VkCommandBufferBeginInfo())
    bound: tuple[Buffer, ...] = ()
    for command in commands:
        if isinstance(command, Dispatch):
            vk.vkCmdBindPipeline(command_buffer, vk.VK_PIPELINE_BIND_POINT_COMPUTE, command.pipeline)
            if command.bindings.buffers != bound:  # the time steps of a layer share theirs
                bound = command.bindings.buffers
                slots = [_describe_slot(slot, buffer) for slot, buffer in enumerate(bound)]
                push_descriptors(command_buffer, vk.VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, len(slots), slots)
            packed = vk.ffi.from_buffer(command.bindings.push_constants)
            vk.vkCmdPushConstants(command_buffer, layout, vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, len(packed), packed)
            vk.vkCmdDispatch(command_buffer, *command.groups, 1)
        else:
            _record_copy(command_buffer, command)
        vk.vkCmdPipelineBarrier(command_buffer, stages, stages, 0, 1, between, 0, None, 0, None)
    vk.vkCmdPipelineBarrier(command_buffer, stages, vk.VK_PIPELINE_STAGE_HOST_BIT, 0, 1, to_host, 0, None, 0, None)
    vk.vkEndCommandBuffer(command_buffer)


def _record_copy(command_buffer: Any, copy: Copy) -> None:
    vk = binding()
    if copy.source is None:
        vk.vkCmdFillBuffer(command_buffer, copy.target.handle, 4 * copy.target_start, 4 * copy.size, 0)
    else:
        region = (4 * copy.source_start, 4 * copy.target_start, 4 * copy.size)
        vk.vkCmdCopyBuffer(command_buffer, copy.source.handle, copy.target.handle, 1, [region])


def _describe_slot(slot: int, buffer: Buffer) -> Any:
    vk = binding()
    whole = vk.VkDescriptorBufferInfo(buffer.handle, 0, buffer.size)
    kind = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
    return vk.VkWriteDescriptorSet(dstBinding=slot, descriptorCount=1, descriptorType=kind, pBufferInfo=[whole])
