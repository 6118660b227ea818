"""Choosing a Vulkan adapter, asking it what it can do, and opening it with those features."""

import os
import tempfile
from typing import Any, NamedTuple

from regdial.errors import UserError

_KINDS = (2, 1, 3, 4, 0)  # VkPhysicalDeviceType in order of preference: discrete, integrated, virtual, CPU, other
_PUSH, _COOPERATIVE = "VK_KHR_push_descriptor", "VK_KHR_cooperative_matrix"
_NO_DRIVER = (
    "no Vulkan adapter was found; install your GPU's driver, or for a software one run "
    "`apt-get install mesa-vulkan-drivers libvulkan1`, or use the torch back end."
)


class Tile(NamedTuple):
    """A cooperative product of (rows, depth) by (depth, columns) in fp16, with sums in fp32."""

    rows: int
    columns: int
    depth: int


def binding() -> Any:
    try:
        import vulkan
    except ImportError:
        raise UserError("the Vulkan back end needs the vulkan package; run `pip install vulkan`.") from None
    except OSError:  # the system has no Vulkan loader
        raise UserError(_NO_DRIVER) from None
    return vulkan


class Adapter:
    """`tiles` lists the cooperative shapes on offer. A driver may run others, wrongly, or crash if it has none."""

    def __init__(self, instance: Any, handle: Any) -> None:
        vk, self.handle = binding(), handle
        subgroups = vk.VkPhysicalDeviceSubgroupProperties()
        self._properties = vk.VkPhysicalDeviceProperties2(pNext=subgroups)
        vk.vkGetPhysicalDeviceProperties2(handle, vk.ffi.addressof(self._properties))
        facts = self._properties.properties
        self.name, self.kind = vk.ffi.string(facts.deviceName).decode(errors="replace"), facts.deviceType
        self.software = self.kind == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self.most_bytes, self.subgroup = min(facts.limits.maxStorageBufferRange, 2**31), subgroups.subgroupSize
        extensions = {one.extensionName for one in vk.vkEnumerateDeviceExtensionProperties(handle, None)}
        self.usable = _PUSH in extensions and bool(subgroups.supportedOperations & vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT)
        offered = _COOPERATIVE in extensions and facts.apiVersion >= vk.VK_MAKE_VERSION(1, 2, 0)
        self.tiles = self._tiles(instance) if offered else []

    def _features(self, wanted: bool) -> tuple[Any, Any]:
        vk = binding()
        matrices = vk.VkPhysicalDeviceCooperativeMatrixFeaturesKHR(cooperativeMatrix=wanted)
        return vk.VkPhysicalDeviceVulkan12Features(
            pNext=matrices, shaderFloat16=wanted, vulkanMemoryModel=wanted
        ), matrices

    def _tiles(self, instance: Any) -> list[Tile]:
        vk, (core, matrices) = binding(), self._features(False)
        features = vk.VkPhysicalDeviceFeatures2(pNext=core)
        vk.vkGetPhysicalDeviceFeatures2(self.handle, vk.ffi.addressof(features))
        if not (core.shaderFloat16 and core.vulkanMemoryModel and matrices.cooperativeMatrix):
            return []
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"  # the package's wrapper leaves out each sType
        ask = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(instance, name.encode()))
        ask(self.handle, count := vk.ffi.new("uint32_t*"), vk.ffi.NULL)
        blank = {"sType": vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR}
        ask(self.handle, count, shapes := vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", [blank] * count[0]))
        half, full = vk.VK_COMPONENT_TYPE_FLOAT16_KHR, vk.VK_COMPONENT_TYPE_FLOAT32_KHR
        wanted = half, half, full, full, vk.VK_SCOPE_SUBGROUP_KHR
        fitting = (one for one in shapes if (one.AType, one.BType, one.CType, one.ResultType, one.scope) == wanted)
        return sorted({Tile(one.MSize, one.NSize, one.KSize) for one in fitting}, reverse=True)

    def memory_type(self, allowed: int, *choices: int) -> int:
        """The first of the `allowed` types that has all the flags of a choice, taking the choices in turn."""
        memory = binding().vkGetPhysicalDeviceMemoryProperties(self.handle)
        flags = {n: memory.memoryTypes[n].propertyFlags for n in range(memory.memoryTypeCount) if allowed >> n & 1}
        return next(n for choice in choices for n, own in flags.items() if own & choice == choice)

    def open(self) -> tuple[Any, int]:
        """A device, and the family of its one queue."""
        vk = binding()
        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(self.handle)
        family = next(n for n, one in enumerate(families) if one.queueFlags & vk.VK_QUEUE_COMPUTE_BIT)
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=family, pQueuePriorities=[1.0])
        features = self._features(True)
        wishes = vk.VkDeviceCreateInfo(
            pNext=features[0] if self.tiles else None,
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=[_PUSH, _COOPERATIVE] if self.tiles else [_PUSH],
        )
        return vk.vkCreateDevice(self.handle, wishes, None), family


def best_adapter() -> Adapter:
    os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())  # or Mesa complains on a machine with no desktop
    vk, wanted = binding(), os.environ.get("REGDIAL_ADAPTER", "").lower()
    try:
        application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 3, 0))
        instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
        found = [Adapter(instance, handle) for handle in vk.vkEnumeratePhysicalDevices(instance)]
    except vk.VkError:
        found = []
    if not found:
        raise UserError(_NO_DRIVER)
    if not (named := [one for one in found if wanted in one.name.lower()]):
        raise UserError(f"REGDIAL_ADAPTER={wanted} matches none of {', '.join(one.name for one in found)}.")
    if not (usable := [one for one in named if one.usable]):
        raise UserError(f"{named[0].name} lacks subgroup shuffles or push descriptors; update its driver.")
    return min(usable, key=lambda one: _KINDS.index(one.kind))
