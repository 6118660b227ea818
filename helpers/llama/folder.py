"""A model on disk: the folder of a plain `LlamaForCausalLM`, with the annotator that it was trained under."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..errors import UserError
from ..files import FORMAT, write_text
from ..tokens.tokenizer import END, PAD, Tokenizer
from ..writing.sampling import Sampling
from .model import Llama, Shape, rope_table

_CONFIG_NAMES = {
    "vocab_size": "vocab_size",
    "context": "max_position_embeddings",
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "ffn": "intermediate_size",
    "tied": "tie_word_embeddings",
    "rope_theta": "rope_theta",
    "norm_eps": "rms_norm_eps",
}
_IMPLEMENTED = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": "default",
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "sliding_window": None,
    "quantization_config": None,
}


def transformers_config(shape: Shape) -> dict[str, Any]:
    """RoPE's theta is given twice: transformers 4 reads `rope_theta`, and 5 reads `rope_parameters`."""
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_act": "silu",
        **{theirs: getattr(shape, ours) for ours, theirs in _CONFIG_NAMES.items()},
        "rope_parameters": {"rope_type": "default", "rope_theta": shape.rope_theta},
    }


def _layout(shape: Shape) -> dict[str, dict[str, int]]:
    """For each of our tensors, the names that transformers gives its parts, and the rows of each."""
    width, kv = shape.width, shape.kv_heads * shape.head_dim
    block = {
        "attention_norm": {"input_layernorm": width},
        "qkv": {"self_attn.q_proj": width, "self_attn.k_proj": kv, "self_attn.v_proj": kv},
        "out": {"self_attn.o_proj": width},
        "ffn_norm": {"post_attention_layernorm": width},
        "gate_up": {"mlp.gate_proj": shape.ffn, "mlp.up_proj": shape.ffn},
        "down": {"mlp.down_proj": width},
    }
    layout = {"embedding": {"model.embed_tokens.weight": shape.vocab_size}, "norm": {"model.norm.weight": width}}
    for layer in range(shape.layers):
        for ours, parts in block.items():
            layout[f"blocks.{layer}.{ours}"] = {f"model.layers.{layer}.{part}.weight": n for part, n in parts.items()}
    return layout if shape.tied else layout | {"untied_head": {"lm_head.weight": shape.vocab_size}}


def transformers_weights(model: Llama) -> dict[str, Tensor]:
    ours = model.state_dict()
    return {
        theirs: part.clone()
        for name, parts in _layout(model.shape).items()
        for theirs, part in zip(parts, ours[name].cpu().split(list(parts.values())), strict=True)
    }


def save_model(
    folder: Path, model: Llama, tokenizer: Tokenizer, annotator: Path, half: bool = False, chats: bool = False
) -> None:
    """With `half` the weights are stored in fp16, though computed with in fp32. With `chats` there is a template."""
    ids = {"bos_token_id": tokenizer.end, "eos_token_id": tokenizer.end, "pad_token_id": tokenizer.pad}
    sampling = {"do_sample": True, **{key: getattr(Sampling, key) for key in ("temperature", "top_k", "top_p")}}
    files = {
        "config.json": transformers_config(model.shape) | ids | {"torch_dtype": "float32", "regdial_format": FORMAT},
        "generation_config.json": sampling | ids | {"suppress_tokens": tokenizer.never_written},
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",  # the one name that transformers 4 and 5 both know
            "bos_token": END,
            "eos_token": END,
            "pad_token": PAD,
            "padding_side": "left",
            "model_max_length": model.shape.context,
            "model_input_names": ["input_ids", "attention_mask"],
            "clean_up_tokenization_spaces": False,
            **({"chat_template": Path(__file__).with_name("chat.jinja").read_text(encoding="utf-8")} if chats else {}),
        },
    }
    for name, content in files.items():
        write_text(folder / name, json.dumps(content, indent=1) + "\n")
    weights = {name: weight.half() if half else weight for name, weight in transformers_weights(model).items()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    tokenizer.save(folder / "tokenizer.json")
    shutil.copytree(annotator, folder / "annotator")


def read_config(folder: Path, name: str = "config.json") -> dict[str, Any]:
    """One of a model's JSON files; empty if it has none of that name."""
    try:
        return dict(json.loads((folder / name).read_bytes())) if (folder / name).exists() else {}
    except (ValueError, TypeError):
        raise UserError(f"{folder / name} is damaged; fetch the model, or write it, again.") from None


def chat_template(folder: Path) -> str:
    """Empty for a model that has not learned to reply."""
    if (apart := folder / "chat_template.jinja").exists():
        return apart.read_text(encoding="utf-8")
    return str(read_config(folder, "tokenizer_config.json").get("chat_template") or "")


def read_shape(folder: Path) -> Shape:
    """From our config or anyone's. Whatever would make our Llama compute something else is refused by name."""
    config = read_config(folder)
    if config.get("regdial_format", FORMAT) > FORMAT:
        raise UserError(f"{folder} was written by a later release; upgrade regdial.")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    stated = config | {"rope_scaling": rope.get("rope_type") or rope.get("type") or "default"}
    stated["partial_rotary_factor"] = rope.get("partial_rotary_factor") or config.get("partial_rotary_factor")
    stated["quantization_config"] = (config.get("quantization_config") or {}).get("quant_method")
    try:
        _refuse_others(_IMPLEMENTED, stated)
        defaults = {"num_key_value_heads": config["num_attention_heads"], "rope_theta": 10_000.0, "rms_norm_eps": 1e-6}
        defaults |= {"tie_word_embeddings": False, "max_position_embeddings": 2048}
        known = defaults | {key: value for key, value in (config | rope).items() if value is not None}
        shape = Shape(**{ours: known[theirs] for ours, theirs in _CONFIG_NAMES.items()})
    except KeyError as error:
        raise UserError(f"{folder} is not a whole Llama: its config.json has no {error}.") from None
    _refuse_others({"head_dim": shape.head_dim}, config)
    return shape


def _refuse_others(implemented: dict[str, Any], config: dict[str, Any]) -> None:
    for key, ours in implemented.items():
        if config.get(key) not in (None, ours):
            raise UserError(
                f"this model has {key}={config[key]}, which regdial does not implement; "
                "choose a plain Llama, such as HuggingFaceTB/SmolLM2-135M."
            )


def load_model(folder: Path) -> Llama:
    shape = read_shape(folder)
    index = read_config(folder, "model.safetensors.index.json").get("weight_map", {"": "model.safetensors"})
    try:
        stored = {name: weight for file in set(index.values()) for name, weight in load_file(folder / file).items()}
        with torch.device("meta"):
            model = Llama(shape)
        weights = {
            name: torch.cat([stored.pop(part) for part in parts]).float() for name, parts in _layout(shape).items()
        }
        model.load_state_dict(weights, assign=True)
    except (OSError, KeyError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"{folder} is not a whole model ({error}); fetch it, or let `regdial run` write it, again."
        ) from None
    if extra := [name for name in stored if name != "lm_head.weight" and not name.endswith("inv_freq")]:
        raise UserError(f"this model has a weight {extra[0]}, which regdial does not implement; choose a plain Llama.")
    model.rope = rope_table(shape)
    return model
