"""Open a model's folder as a decoder, on the engine that suits the device."""

from pathlib import Path

from ..llama.weights import read_adapter
from .decoder import Decoder
from .int8_decoder import Int8Decoder


def open_decoder(folder: Path, adapter: Path | None = None, device: str | None = None, threads: int = 0) -> Decoder:
    """In 8 bits on the CPU, without torch; or, if a `device` is named, in fp32 by torch on that."""
    if device is None:
        return Int8Decoder(folder, adapter, threads)
    from ..llama.folder import load_model, usable_device
    from .torch_decoder import TorchDecoder

    model = load_model(folder).requires_grad_(False).to(usable_device(device))
    for name, (widen, narrow) in read_adapter(adapter, model.shape).items() if adapter else ():
        matrix = model.get_parameter(name)
        matrix.addmm_(matrix.new_tensor(widen), matrix.new_tensor(narrow))
    return TorchDecoder(model)
