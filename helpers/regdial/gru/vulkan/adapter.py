"""Choosing a Vulkan adapter, asking it what it can do, and opening it with those features."""

import os
import tempfile
from typing import Any, NamedTuple

from regdial.errors import UserError

_KINDS = (2, 1, 3, 4, 0)  # VkPhysicalDeviceType in order of preference: discrete, integrated, virtual, CPU, other
_PUSH = "VK_KHR_push_descriptor"
_COOPERATIVE = "VK_KHR_cooperative_matrix"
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
    """The `vulkan` package, which is an extra."""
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
        vk = binding()
        self.handle = handle
        subgroups = vk.VkPhysicalDeviceSubgroupProperties()
        self._properties = vk.VkPhysicalDeviceProperties2(pNext=subgroups)
        vk.vkGetPhysicalDeviceProperties2(handle, vk.ffi.addressof(self._properties))
        properties = self._properties.properties
        self.name = vk.ffi.string(properties.deviceName).decode(errors="replace")
        self.kind = properties.deviceType
        self.software = self.kind == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self.most_bytes = min(properties.limits.maxStorageBufferRange, 2**31)
        self.subgroup = subgroups.subgroupSize

        extensions = {one.extensionName for one in vk.vkEnumerateDeviceExtensionProperties(handle, None)}
        can_shuffle = bool(subgroups.supportedOperations & vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT)
        self.usable = _PUSH in extensions and can_shuffle
        has_extension = _COOPERATIVE in extensions and properties.apiVersion >= vk.VK_MAKE_VERSION(1, 2, 0)
        self.tiles = self._list_tiles(instance) if has_extension and self._has_cooperative_features() else []

    def _has_cooperative_features(self) -> bool:
        vk = binding()
        core, matrices = _cooperative_features(enabled=False)
        features = vk.VkPhysicalDeviceFeatures2(pNext=core)
        vk.vkGetPhysicalDeviceFeatures2(self.handle, vk.ffi.addressof(features))
        return bool(core.shaderFloat16 and core.vulkanMemoryModel and matrices.cooperativeMatrix)

    def _list_tiles(self, instance: Any) -> list[Tile]:
        """The shapes that multiply in fp16 and sum in fp32, the largest first."""
        vk = binding()
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"  # the package's wrapper leaves out each sType
        get_shapes = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(instance, name.encode()))
        count = vk.ffi.new("uint32_t*")
        get_shapes(self.handle, count, vk.ffi.NULL)
        blank = {"sType": vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR}
        shapes = vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", [blank] * count[0])
        get_shapes(self.handle, count, shapes)

        tiles = set()
        for shape in shapes:
            has_fp16_factors = shape.AType == shape.BType == vk.VK_COMPONENT_TYPE_FLOAT16_KHR
            has_fp32_sums = shape.CType == shape.ResultType == vk.VK_COMPONENT_TYPE_FLOAT32_KHR
            if has_fp16_factors and has_fp32_sums and shape.scope == vk.VK_SCOPE_SUBGROUP_KHR:
                tiles.add(Tile(shape.MSize, shape.NSize, shape.KSize))
        return sorted(tiles, reverse=True)

    def memory_type(self, allowed_bits: int, *choices: int) -> int:
        """The first of the allowed types that has all the flags of a choice, taking the choices in turn."""
        memory = binding().vkGetPhysicalDeviceMemoryProperties(self.handle)
        allowed = [index for index in range(memory.memoryTypeCount) if allowed_bits & (1 << index)]
        for flags in choices:
            for index in allowed:
                if memory.memoryTypes[index].propertyFlags & flags == flags:
                    return index
        raise UserError(f"{self.name} has no memory of the type that is needed; use the torch back end.")

    def open(self) -> tuple[Any, int]:
        """A device, and the family of its one queue."""
        vk = binding()
        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(self.handle)
        family = next(index for index, one in enumerate(families) if one.queueFlags & vk.VK_QUEUE_COMPUTE_BIT)
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=family, pQueuePriorities=[1.0])
        core, _matrices = _cooperative_features(enabled=True)
        info = vk.VkDeviceCreateInfo(
            pNext=core if self.tiles else None,
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=[_PUSH, _COOPERATIVE] if self.tiles else [_PUSH],
        )
        return vk.vkCreateDevice(self.handle, info, None), family


def _cooperative_features(enabled: bool) -> tuple[Any, Any]:
    """Two structures. The first points to the second, so keep both for as long as it is used."""
    vk = binding()
    matrices = vk.VkPhysicalDeviceCooperativeMatrixFeaturesKHR(cooperativeMatrix=enabled)
    core = vk.VkPhysicalDeviceVulkan12Features(pNext=matrices, shaderFloat16=enabled, vulkanMemoryModel=enabled)
    return core, matrices


def _list_adapters() -> list[Adapter]:
    os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())  # or Mesa complains on a machine with no desktop
    vk = binding()
    try:
        application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 3, 0))
        instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
        return [Adapter(instance, handle) for handle in vk.vkEnumeratePhysicalDevices(instance)]
    except vk.VkError:
        return []


def best_adapter() -> Adapter:
    found = _list_adapters()
    if not found:
        raise UserError(_NO_DRIVER)
    wanted = os.environ.get("REGDIAL_ADAPTER", "").lower()
    named = [one for one in found if wanted in one.name.lower()]
    if not named:
        raise UserError(f"REGDIAL_ADAPTER={wanted} matches none of {', '.join(one.name for one in found)}.")
    usable = [one for one in named if one.usable]
    if not usable:
        raise UserError(f"{named[0].name} lacks subgroup shuffles or push descriptors; update its driver.")
    return min(usable, key=lambda one: _KINDS.index(one.kind))
