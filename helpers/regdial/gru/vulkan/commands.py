"""Buffers, the commands that work on them, and how a list of commands becomes a Vulkan command buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from regdial.gru.vulkan.adapter import binding

MOST_BUFFERS, MOST_SIZES = 8, 16  # of one kernel


@dataclass(eq=False)
class Buffer:
    """`size` is in bytes. `view` is the contents, if the buffer lies in the host's memory."""

    handle: Any
    size: int
    view: np.ndarray | None = None


class Bindings(NamedTuple):
    sizes: bytes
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


Command = Dispatch | Copy


class Recording(list[Command]):
    """Commands that the device records when it first runs them, and replays from then on. Do not change the list."""

    recorded: Sequence[Any] = ()


def traffic(commands: Sequence[Command]) -> dict[str, int]:
    """What the commands ask of any adapter. Reading an operand again, mostly from a cache, is not counted."""
    dispatches = [one.bindings.bytes_moved for one in commands if isinstance(one, Dispatch)]
    copies = [4 * one.size * (2 if one.source else 1) for one in commands if isinstance(one, Copy)]
    return {"dispatches": len(dispatches), "bytes_moved": sum(dispatches) + sum(copies)}


def pipeline_layout(device: Any) -> Any:
    """One for every kernel: its sizes are push constants, and its buffers are pushed too, so there is no pool."""
    vk = binding()
    stage, kind = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
    slots = [vk.VkDescriptorSetLayoutBinding(n, kind, 1, stage) for n in range(MOST_BUFFERS)]
    pushed = vk.VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR
    own = vk.vkCreateDescriptorSetLayout(
        device, vk.VkDescriptorSetLayoutCreateInfo(flags=pushed, pBindings=slots), None
    )
    sizes = vk.VkPushConstantRange(stage, 0, 4 * MOST_SIZES)
    wishes = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[own], pPushConstantRanges=[sizes])
    return vk.vkCreatePipelineLayout(device, wishes, None)


def pipeline(device: Any, layout: Any, code: bytes, constants: Sequence[int]) -> Any:
    """`constants` are the shader's specialization constants, from id 0 on."""
    vk, values = binding(), np.array(constants, np.uint32)
    module = vk.vkCreateShaderModule(device, vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), None)
    entries = [vk.VkSpecializationMapEntry(n, 4 * n, 4) for n in range(len(values))]
    chosen = vk.VkSpecializationInfo(pMapEntries=entries, dataSize=values.nbytes, pData=vk.ffi.from_buffer(values))
    stage = vk.VkPipelineShaderStageCreateInfo(
        stage=vk.VK_SHADER_STAGE_COMPUTE_BIT, module=module, pName="main", pSpecializationInfo=chosen
    )
    made = vk.vkCreateComputePipelines(
        device, None, 1, [vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)], None
    )
    vk.vkDestroyShaderModule(device, module, None)
    return made[0]


def record(device: Any, layout: Any, into: Any, commands: Sequence[Command]) -> None:
    """A barrier follows every command, so each sees what all before it wrote, and at the end so does the host."""
    vk, bound = binding(), ()  # type: Any, tuple[Buffer, ...]
    compute, push = vk.VK_PIPELINE_BIND_POINT_COMPUTE, vk.vkGetDeviceProcAddr(device, "vkCmdPushDescriptorSetKHR")
    stages = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
    writes = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
    reads = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT
    between = vk.VkMemoryBarrier(srcAccessMask=writes, dstAccessMask=reads | writes)
    to_host = vk.VkMemoryBarrier(srcAccessMask=writes, dstAccessMask=vk.VK_ACCESS_HOST_READ_BIT)
    vk.vkBeginCommandBuffer(into, vk.VkCommandBufferBeginInfo())
    for command in commands:
        if isinstance(command, Dispatch):
            sizes, buffers, _ = command.bindings
            vk.vkCmdBindPipeline(into, compute, command.pipeline)
            if buffers != bound:  # the time steps of a layer share theirs
                slots, bound = [_slot(n, buffer) for n, buffer in enumerate(buffers)], buffers
                push(into, compute, layout, 0, len(slots), slots)
            vk.vkCmdPushConstants(
                into, layout, vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, len(sizes), vk.ffi.from_buffer(sizes)
            )
            vk.vkCmdDispatch(into, *command.groups, 1)
        elif command.source is None:
            vk.vkCmdFillBuffer(into, command.target.handle, 4 * command.target_start, 4 * command.size, 0)
        else:
            span = 4 * command.source_start, 4 * command.target_start, 4 * command.size
            vk.vkCmdCopyBuffer(into, command.source.handle, command.target.handle, 1, [span])
        vk.vkCmdPipelineBarrier(into, stages, stages, 0, 1, between, 0, None, 0, None)
    vk.vkCmdPipelineBarrier(into, stages, vk.VK_PIPELINE_STAGE_HOST_BIT, 0, 1, to_host, 0, None, 0, None)
    vk.vkEndCommandBuffer(into)


def _slot(number: int, buffer: Buffer) -> Any:
    vk = binding()
    whole, kind = vk.VkDescriptorBufferInfo(buffer.handle, 0, buffer.size), vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
    return vk.VkWriteDescriptorSet(dstBinding=number, descriptorCount=1, descriptorType=kind, pBufferInfo=[whole])
