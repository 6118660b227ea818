"""What a model's folder says about it, read without torch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from regdial.errors import UserError
from regdial.files import FORMAT
from regdial.settings import Settings
from regdial.tokens.configs import read_config
from regdial.tokens.tokenizer import Tokenizer

if TYPE_CHECKING:  # training needs neither the annotator nor its packages
    from regdial.dials.annotator import Annotator

BEFORE = "before"  # inside a run's `model/`: the model as it was before the last phase of training

# The published way to sample.
TEMPERATURE = 0.8
TOP_K = 50
TOP_P = 0.95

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
_ARCHITECTURES = {"llama": "LlamaForCausalLM", "qwen2": "Qwen2ForCausalLM", "qwen3": "Qwen3ForCausalLM"}
_SCALING_NAMES = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
_IMPLEMENTED = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": "default",
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "sliding_window": None,
    "quantization_config": None,
    "use_sliding_window": False,
}


@dataclass(frozen=True)
class Shape:
    """The sizes and the variant of a Llama."""

    vocab_size: int
    context: int
    width: int
    layers: int
    heads: int
    kv_heads: int
    ffn: int
    tied: bool = True
    rope_theta: float = 10_000.0
    norm_eps: float = 1e-5
    family: str = "llama"  # qwen2 adds biases to queries, keys and values; qwen3 norms each query and key
    head_size: int = 0  # where it is not width / heads
    rope_scaling: tuple[float, ...] = ()  # Llama 3.1's four numbers

    @classmethod
    def of(cls, s: Settings, vocab_size: int = 0) -> Self:
        """A profile's shape; `vocab_size` is the trained tokenizer's, which a small corpus leaves short."""
        return cls(vocab_size or s.vocab_size, s.context, s.width, s.layers, s.heads, s.kv_heads, s.ffn, s.tied)

    def stored(self) -> dict[str, Any]:
        """Return it as a checkpoint stores it. The last three fields are left out where they have their defaults."""
        unset = {"family": "llama", "head_size": 0, "rope_scaling": []}
        fields = asdict(self) | {"rope_scaling": list(self.rope_scaling)}
        return {name: value for name, value in fields.items() if value != unset.get(name)}

    @property
    def head_dim(self) -> int:
        return self.head_size or self.width // self.heads

    @property
    def query_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def rope_slowing(self) -> np.ndarray:
        """What divides each pair's rate. Llama 3.1 slows the pairs that turned seldom within its first context."""
        if not self.rope_scaling:
            return np.ones(self.head_dim // 2)
        factor, few, many, first_context = self.rope_scaling
        rates = self.rope_theta ** -(np.arange(0, self.head_dim, 2) / self.head_dim)
        turns = first_context * rates / (2 * np.pi)
        return 1 / np.interp(turns, [few, many], [1 / factor, 1])

    @property
    def block_weights(self) -> int:
        """Entries in the matrices of all blocks."""
        return self.layers * self.width * (2 * self.query_width + 2 * self.kv_heads * self.head_dim + 3 * self.ffn)

    @property
    def parameters(self) -> int:
        embeddings = self.vocab_size * self.width * (1 if self.tied else 2)
        block_vectors = 2 * self.width  # the gains of two norms
        if self.family == "qwen2":
            block_vectors += (self.heads + 2 * self.kv_heads) * self.head_dim
        if self.family == "qwen3":
            block_vectors += 2 * self.head_dim
        return embeddings + self.block_weights + self.layers * block_vectors + self.width

    @property
    def flops_per_token(self) -> int:
        """The operations of a training step's matrix products, with attention's own left out."""
        return 6 * (self.block_weights + self.vocab_size * self.width)


@dataclass(frozen=True, repr=False)
class Parts:
    """What a model's folder holds, once it is loaded."""

    model: Any  # a torch Llama; for writing, any decoder will do
    tokenizer: Tokenizer
    annotator: "Annotator"
    chats: bool = False  # whether it has learned to reply


def render_template(name: str, **values: object) -> str:
    """Return a file of `templates/`, with `values` in place of its $names."""
    path = Path(__file__).with_name("templates") / name
    return Template(path.read_text(encoding="utf-8")).substitute(values)


def transformers_config(shape: Shape) -> dict[str, Any]:
    """RoPE is given twice: transformers 4 reads `rope_theta` and `rope_scaling`, and 5 reads `rope_parameters`."""
    scaling = dict(zip(_SCALING_NAMES, shape.rope_scaling, strict=False))
    rope = {"rope_type": "llama3" if scaling else "default", "rope_theta": shape.rope_theta, **scaling}
    config = {
        "architectures": [_ARCHITECTURES[shape.family]],
        "model_type": shape.family,
        "hidden_act": "silu",
        **{theirs: getattr(shape, ours) for ours, theirs in _CONFIG_NAMES.items()},
        "rope_parameters": rope,
    }
    if scaling:
        config["rope_scaling"] = rope
    if shape.head_size or shape.family == "qwen3":
        config["head_dim"] = shape.head_dim
    return config


def weight_layout(shape: Shape) -> dict[str, dict[str, int]]:
    """For each of our tensors, the names that transformers gives its parts, and the rows of each."""
    width = shape.width
    kv = shape.kv_heads * shape.head_dim
    block = {
        "attention_norm": {"input_layernorm": width},
        "qkv": {"self_attn.q_proj": shape.query_width, "self_attn.k_proj": kv, "self_attn.v_proj": kv},
        "out": {"self_attn.o_proj": width},
        "ffn_norm": {"post_attention_layernorm": width},
        "gate_up": {"mlp.gate_proj": shape.ffn, "mlp.up_proj": shape.ffn},
        "down": {"mlp.down_proj": width},
    }
    if shape.family == "qwen2":
        block["qkv_bias"] = block["qkv"]
    if shape.family == "qwen3":
        block |= {norm: {f"self_attn.{norm}": shape.head_dim} for norm in ("q_norm", "k_norm")}
    layout = {"embedding": {"model.embed_tokens.weight": shape.vocab_size}, "norm": {"model.norm.weight": width}}
    for layer in range(shape.layers):
        for ours, parts in block.items():
            kind = "bias" if ours == "qkv_bias" else "weight"
            layout[f"blocks.{layer}.{ours}"] = {f"model.layers.{layer}.{part}.{kind}": n for part, n in parts.items()}
    if not shape.tied:
        layout["untied_head"] = {"lm_head.weight": shape.vocab_size}
    return layout


def read_shape(folder: Path) -> Shape:
    """Read our config or anyone's. Whatever would make our Llama compute something else is refused by name."""
    config = read_config(folder)
    if config.get("regdial_format", FORMAT) > FORMAT:
        raise UserError(f"{folder} was written by a later release; upgrade regdial.")
    family = next((name for name in _ARCHITECTURES if name == config.get("model_type")), "llama")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    _refuse_unimplemented(config, rope, family)
    try:
        return _shape_from_config(config, rope, family)
    except KeyError as error:
        raise UserError(f"{folder} is not a whole Llama: its config.json has no {error}.") from None


def _rope_type(rope: dict[str, Any]) -> str:
    return rope.get("rope_type") or rope.get("type") or "default"


def _refuse_unimplemented(config: dict[str, Any], rope: dict[str, Any], family: str) -> None:
    quantization = config.get("quantization_config") or {}
    stated = config | {
        "rope_scaling": _rope_type(rope),
        "partial_rotary_factor": rope.get("partial_rotary_factor") or config.get("partial_rotary_factor"),
        "quantization_config": quantization.get("quant_method"),
    }
    implemented = {"model_type": family, "architectures": [_ARCHITECTURES[family]], **_IMPLEMENTED}
    if family == "llama" and _rope_type(rope) == "llama3":
        del implemented["rope_scaling"]
    if family != "llama" and not config.get("use_sliding_window"):  # Qwen states a window that it does not use
        del implemented["sliding_window"]
    for key, ours in implemented.items():
        if stated.get(key) not in (None, ours):
            cure = "choose a plain Llama or Qwen, such as HuggingFaceTB/SmolLM2-135M"
            raise UserError(f"this model has {key}={stated[key]}, which regdial does not implement; {cure}.")


def _shape_from_config(config: dict[str, Any], rope: dict[str, Any], family: str) -> Shape:
    defaults = {  # transformers' own
        "num_key_value_heads": config["num_attention_heads"],
        "rope_theta": 10_000.0,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "max_position_embeddings": 2048,
    }
    values = defaults | {key: value for key, value in (config | rope).items() if value is not None}
    usual_head_dim = values["hidden_size"] // values["num_attention_heads"]
    head_dim = values.get("head_dim", 128 if family == "qwen3" else usual_head_dim)
    scaling_names = _SCALING_NAMES if _rope_type(rope) == "llama3" else ()
    return Shape(
        **{ours: values[theirs] for ours, theirs in _CONFIG_NAMES.items()},
        family=family,
        head_size=0 if head_dim == usual_head_dim else head_dim,
        rope_scaling=tuple(values[name] for name in scaling_names),
    )
