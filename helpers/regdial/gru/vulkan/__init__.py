"""The dialogue GRU on our own compute shaders, driven through the Vulkan API itself. Nothing here loads torch."""
