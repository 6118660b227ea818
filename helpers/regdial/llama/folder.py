"""A model on disk: the folder that transformers would write, with the annotator that it was trained under."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from regdial.errors import UserError
from regdial.files import FORMAT, write_text
from regdial.llama.config import (
    TEMPERATURE,
    TOP_K,
    TOP_P,
    read_shape,
    render_template,
    transformers_config,
    weight_layout,
)
from regdial.llama.foreign import ForeignTokenizer
from regdial.llama.model import Llama, llama_from_weights
from regdial.tokens.configs import CONTRACT_KEY, chat_template, declare_contract, read_config, template_tokens
from regdial.tokens.tokenizer import END, PAD, Tokenizer


def transformers_weights(model: Llama) -> dict[str, Tensor]:
    """Return a copy of the weights, cut apart and named as transformers has them."""
    ours = model.state_dict()
    theirs = {}
    for name, rows_by_part in weight_layout(model.shape).items():
        parts = ours[name].cpu().split(list(rows_by_part.values()))
        for their_name, part in zip(rows_by_part, parts, strict=True):
            theirs[their_name] = part.clone()
    return theirs


def _choose_chat_template(
    tokenizer: Tokenizer, contract: dict[str, Any], chats: bool, base: Path | None
) -> tuple[dict[str, Any], list[int]]:
    """Return the chat template's entries in tokenizer_config.json, and the ids that end a text under it."""
    if chats:
        levels = [(dial["name"], dial["levels"]) for dial in contract["dials"]]
        asked = ", ".join(f'"{dial}": {dial}' for dial, _ in levels)
        return {"chat_template": render_template("chat.jinja", levels=levels, asked=asked)}, [tokenizer.end]
    if base and chat_template(base):
        ends = dict.fromkeys([tokenizer.end, *ForeignTokenizer(base).ends])
        return {"chat_template": chat_template(base), **template_tokens(base)}, list(ends)
    return {}, [tokenizer.end]


def save_model(
    folder: Path,
    model: Llama,
    tokenizer: Tokenizer,
    annotator: Path,
    half: bool = False,
    chats: bool = False,
    base: Path | None = None,
) -> None:
    """Write a model's folder. With `half` the weights are stored in fp16, though computed with in fp32.

    With `chats` it has our chat template. Without, it keeps any that its `base` has, and may then end a text as the
    base ends a reply.
    """
    contract = declare_contract(tokenizer, annotator, chats)
    template, ends = _choose_chat_template(tokenizer, contract, chats, base)
    ids = {"bos_token_id": tokenizer.end, "eos_token_id": tokenizer.end, "pad_token_id": tokenizer.pad}
    declared = {"torch_dtype": "float32", "regdial_format": FORMAT, CONTRACT_KEY: contract}
    sampling = {"do_sample": True, "temperature": TEMPERATURE, "top_k": TOP_K, "top_p": TOP_P}
    stopping = {
        "eos_token_id": ends if len(ends) > 1 else tokenizer.end,
        "suppress_tokens": [id_ for id_ in tokenizer.never_written if id_ not in ends],
    }
    files = {
        "config.json": transformers_config(model.shape) | ids | declared,
        "generation_config.json": sampling | ids | stopping,
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",  # the one name that transformers 4 and 5 both know
            "bos_token": END,
            "eos_token": END,
            "pad_token": PAD,
            "padding_side": "left",
            "model_max_length": model.shape.context,
            "model_input_names": ["input_ids", "attention_mask"],
            "clean_up_tokenization_spaces": False,
            **template,
        },
    }
    for name, content in files.items():
        write_text(folder / name, json.dumps(content, indent=1) + "\n")
    weights = {name: weight.half() if half else weight for name, weight in transformers_weights(model).items()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    tokenizer.save(folder / "tokenizer.json")
    shutil.copytree(annotator, folder / "annotator")


def usable_device(name: str | None) -> torch.device:
    """Return the device of that name; with none, a GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError):  # each kind of device is missing in its own way
        raise UserError(f"torch has no device {name!r} here; choose 'cpu', or leave it out.") from None
    return device


def load_model(folder: Path) -> Llama:
    """Load our folder or anyone's, in fp32 on the CPU."""
    shape = read_shape(folder)
    index = read_config(folder, "model.safetensors.index.json")
    files = set(index["weight_map"].values()) if "weight_map" in index else {"model.safetensors"}
    try:
        stored = {}
        for file in files:
            stored.update(load_file(folder / file))
        weights = {}
        for name, parts in weight_layout(shape).items():
            weights[name] = torch.cat([stored.pop(part) for part in parts]).float()
        model = llama_from_weights(shape, weights)
    except (OSError, KeyError, RuntimeError, SafetensorError) as error:
        cure = "fetch it, or let `regdial run` write it, again"
        raise UserError(f"{folder} is not a whole model ({error}); {cure}.") from None
    if extra := [name for name in stored if name != "lm_head.weight" and not name.endswith("inv_freq")]:
        raise UserError(f"this model has a weight {extra[0]}, which regdial does not implement; choose a plain Llama.")
    return model
