"""A model on disk: the folder that transformers would write, with the annotator that it was trained under."""

import json
import shutil
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from regdial.errors import UserError
from regdial.files import FORMAT, write_text
from regdial.llama.config import TEMPERATURE, TOP_K, TOP_P, filled, read_shape, transformers_config, weight_layout
from regdial.llama.foreign import ForeignTokenizer
from regdial.llama.model import Llama, rope_table
from regdial.tokens.configs import CONTRACT_KEY, chat_template, declare_contract, read_config, template_tokens
from regdial.tokens.tokenizer import END, PAD, Tokenizer


def transformers_weights(model: Llama) -> dict[str, Tensor]:
    ours = model.state_dict()
    return {
        theirs: part.clone()
        for name, parts in weight_layout(model.shape).items()
        for theirs, part in zip(parts, ours[name].cpu().split(list(parts.values())), strict=True)
    }


def save_model(
    folder: Path,
    model: Llama,
    tokenizer: Tokenizer,
    annotator: Path,
    half: bool = False,
    chats: bool = False,
    base: Path | None = None,
) -> None:
    """With `half` the weights are stored in fp16, though computed with in fp32. With `chats` there is our template.

    Without, it keeps any that its `base` has, and may then end a text as the base ends a reply.
    """
    ids = {"bos_token_id": tokenizer.end, "eos_token_id": tokenizer.end, "pad_token_id": tokenizer.pad}
    sampling = {"do_sample": True, "temperature": TEMPERATURE, "top_k": TOP_K, "top_p": TOP_P}
    contract = declare_contract(tokenizer, annotator, chats)
    declared = {"torch_dtype": "float32", "regdial_format": FORMAT, CONTRACT_KEY: contract}
    levels = {dial["name"]: dial["levels"] for dial in contract["dials"]}
    asked = ", ".join(f'"{dial}": {dial}' for dial in levels)
    template = {"chat_template": filled("chat.jinja", levels=list(levels.items()), asked=asked)} if chats else {}
    ends = [tokenizer.end]
    if base and not chats and (kept := chat_template(base)):
        template = {"chat_template": kept, **template_tokens(base)}
        ends = list(dict.fromkeys(ends + ForeignTokenizer(base).ends))
    suppressed = [id_ for id_ in tokenizer.never_written if id_ not in ends]
    stopping = {"eos_token_id": ends if ends[1:] else tokenizer.end, "suppress_tokens": suppressed}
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
    """The device of that name; with none, a GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError):  # each kind of device is missing in its own way
        raise UserError(f"torch has no device {name!r} here; choose 'cpu', or leave it out.") from None
    return device


def load_model(folder: Path) -> Llama:
    shape = read_shape(folder)
    index = read_config(folder, "model.safetensors.index.json").get("weight_map", {"": "model.safetensors"})
    try:
        stored = {name: weight for file in set(index.values()) for name, weight in load_file(folder / file).items()}
        with torch.device("meta"):
            model = Llama(shape)
        layout = weight_layout(shape)
        weights = {name: torch.cat([stored.pop(part) for part in parts]).float() for name, parts in layout.items()}
        model.load_state_dict(weights, assign=True)
    except (OSError, KeyError, RuntimeError, SafetensorError) as error:
        cure = "fetch it, or let `regdial run` write it, again"
        raise UserError(f"{folder} is not a whole model ({error}); {cure}.") from None
    if extra := [name for name in stored if name != "lm_head.weight" and not name.endswith("inv_freq")]:
        raise UserError(f"this model has a weight {extra[0]}, which regdial does not implement; choose a plain Llama.")
    model.rope = rope_table(shape)
    return model
