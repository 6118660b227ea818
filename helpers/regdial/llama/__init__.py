"""The Llama: the network, its fast kernels, its folder, LoRA and export."""
