"""The dialogue GRU on our own compute shaders, driven through wgpu. Nothing here loads torch."""
