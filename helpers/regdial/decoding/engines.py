"""Open a model's folder as a decoder, on the engine that suits the device."""

from pathlib import Path

from regdial.decoding.decoder import Decoder
from regdial.decoding.int8_decoder import Int8Decoder


def open_decoder(folder: Path, adapter: Path | None = None, device: str | None = None, threads: int = 0) -> Decoder:
    """In 8 bits on the CPU, without torch; or, if a `device` is named, in fp32 by torch on that."""
    if device is None:
        return Int8Decoder(folder, adapter, threads)
    from regdial.decoding.torch_decoder import TorchDecoder
    from regdial.llama.folder import load_model, usable_device
    from regdial.llama.weights import weight_reader

    model = load_model(folder)
    if adapter:
        read_weight = weight_reader(folder, adapter)
        for name, weight in model.state_dict().items():
            weight.copy_(weight.new_tensor(read_weight(name)))
    return TorchDecoder(model.to(usable_device(device)))
