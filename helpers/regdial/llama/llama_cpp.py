"""A model as one GGUF file, for llama.cpp, and a Modelfile with which Ollama sets its dials.

llama.cpp's own converter refuses a BPE that it has not met, so the file is written here, with the pre-tokenizer named.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from regdial.dials.register import PRESETS, Register
from regdial.errors import UserError
from regdial.files import atomic_write, check_replaceable, write_text
from regdial.llama.config import TEMPERATURE, TOP_K, TOP_P, Shape, read_shape, render_template, weight_layout
from regdial.llama.foreign import ForeignTokenizer
from regdial.llama.weights import weight_reader
from regdial.tokens.configs import REPLY, chat_template, has_dials, read_config, template_tokens
from regdial.tokens.contract import Contract
from regdial.tokens.tokenizer import END, Tokenizer

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_PRE_TOKENIZERS = {  # how words are split, and its name
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORDS % r"\p{N}", "ByteLevel"): "qwen2",
    (_WORDS % r"\p{N}{1,3}", "ByteLevel"): "llama-bpe",
}
# How our files begin: a name, then the file type that goes with it. A copy that the user quantised has another type.
_NAME_AND_TYPE = rb"regdial(.{8}general\.file_type.{4}\x00|-q8_0.{8}general\.file_type.{4}\x07)"
_OPENING = rb"(?s)GGUF.{,120}general\.name.{12}" + _NAME_AND_TYPE


class Tuning(NamedTuple):
    """An adapter to merge into a base, and how the result is to be asked."""

    adapter: Path
    chat_template: str
    ollama_template: str
    sampling: dict[str, float]


def _ollama_template(folder: Path, preset: str) -> str:
    contract = Contract.read(folder)
    if not any(PRESETS[preset].get(dial.name) is not None for dial in contract.dials):
        raise UserError(f"this model has no dials for --to {preset} to set; leave it out, or tune one with --base.")
    tokenizer, _ = contract.open(folder)
    register = tokenizer.decode(tokenizer.prefix(PRESETS[preset])[1:])
    if REPLY in contract.tasks:
        return render_template("ollama.txt", register=register).strip()
    return END + register + "{{ .Prompt }}"


def write_with_modelfile(
    folder: Path, target: Path, preset: str, quantise: bool = False, tuning: Tuning | None = None
) -> Path:
    """Write the GGUF file and a Modelfile for a preset, and return the Modelfile's path. A refusal writes neither."""
    template = tuning.ollama_template if tuning else _ollama_template(folder, preset)
    path = target.with_suffix(f".{preset}.Modelfile")
    check_replaceable(path, rb"# Written by regdial gguf", "give another name")
    sampling = {"temperature": TEMPERATURE, "top_k": TOP_K, "top_p": TOP_P}
    if tuning:
        sampling |= tuning.sampling
    # Ollama may prefer a GGUF's own template to the Modelfile's, and one that was kept from a base sets no dials.
    with_template = tuning is not None or REPLY in Contract.read(folder).tasks
    write_gguf(folder, target, quantise, tuning, with_template)
    context = min(read_shape(folder).context, 4096)
    write_text(path, render_template("modelfile.txt", file=target.name, prompt=template, context=context, **sampling))
    return path


def write_gguf(
    folder: Path, target: Path, quantise: bool = False, tuning: Tuning | None = None, with_template: bool = True
) -> None:
    """Store the model in `folder` at `target`: in fp32, or with its matrices in Q8_0."""
    check_replaceable(target, _OPENING, "give another name")
    try:
        import gguf
    except ImportError:
        raise UserError("writing GGUF needs the gguf package; run `pip install gguf`.") from None

    tokenizer = Tokenizer.load(folder / "tokenizer.json") if has_dials(folder) else ForeignTokenizer(folder)
    shape = read_shape(folder)
    read_weight = weight_reader(folder, tuning.adapter if tuning else None)
    template = tuning.chat_template if tuning else chat_template(folder)
    with atomic_write(target) as scratch:
        out = gguf.GGUFWriter(scratch, shape.family)
        out.add_name("regdial-q8_0" if quantise else "regdial")
        out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0 if quantise else gguf.LlamaFileType.ALL_F32)
        if quantise:
            out.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _add_shape(out, shape)
        _add_tokenizer(out, folder, tokenizer, shape.vocab_size)
        if template and with_template:
            out.add_chat_template(template)
        if tuning:
            out.add_sampling_temp(tuning.sampling["temperature"])
            out.add_sampling_top_p(tuning.sampling["top_p"])
        _add_weights(out, shape, read_weight, quantise)
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
        out.close()


def _add_shape(out: Any, shape: Shape) -> None:
    out.add_context_length(shape.context)
    out.add_embedding_length(shape.width)
    out.add_block_count(shape.layers)
    out.add_feed_forward_length(shape.ffn)
    out.add_head_count(shape.heads)
    out.add_head_count_kv(shape.kv_heads)
    out.add_rope_freq_base(shape.rope_theta)
    out.add_rope_dimension_count(shape.head_dim)
    out.add_layer_norm_rms_eps(shape.norm_eps)
    if shape.head_size:
        out.add_key_length(shape.head_dim)
        out.add_value_length(shape.head_dim)
    if shape.rope_scaling:
        out.add_tensor("rope_freqs.weight", shape.rope_slowing.astype("float32"))


def _name_pre_tokenizer(spec: dict[str, Any]) -> str:
    """Return llama.cpp's name for the way in which this tokenizer.json splits text into words."""
    pre_tokenizer = spec["pre_tokenizer"] or {}
    splitters = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    steps = tuple(step.get("pattern", {}).get("Regex", step.get("type")) for step in splitters)
    if steps not in _PRE_TOKENIZERS:
        raise UserError("this base's tokenizer is not one that regdial can name in GGUF; use llama.cpp's converter.")
    return _PRE_TOKENIZERS[steps]


def _add_tokenizer(out: Any, folder: Path, tokenizer: Tokenizer, vocab_size: int) -> None:
    from gguf import TokenType

    spec = read_config(folder, "tokenizer.json")
    vocabulary = dict(spec["model"]["vocab"])
    token_types = {}
    for token in spec["added_tokens"]:
        vocabulary[token["content"]] = token["id"]
        token_types[token["id"]] = TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    for id_ in range(tokenizer.size, vocab_size):  # rows that no token has
        tokens.append(f"[PAD{id_}]")
        token_types[id_] = TokenType.UNUSED
    template_ids = {name: vocabulary.get(token, tokenizer.end) for name, token in template_tokens(folder).items()}

    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre(_name_pre_tokenizer(spec))
    out.add_token_list(tokens)
    out.add_token_types([token_types.get(id_, TokenType.NORMAL) for id_ in range(vocab_size)])
    out.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in spec["model"]["merges"]])
    out.add_bos_token_id(template_ids.get("bos_token", tokenizer.prefix(Register())[0]))
    out.add_eos_token_id(template_ids.get("eos_token", tokenizer.end))
    out.add_pad_token_id(tokenizer.pad)
    adds_start = tokenizer.opening("a", Register()) != tokenizer.encode("a")
    out.add_add_bos_token(adds_start and not tokenizer.has_dials)  # a prefix brings its own


def _add_weights(out: Any, shape: Shape, read_weight: Callable[[str], np.ndarray], quantise: bool) -> None:
    """Tensors are read one at a time, so the whole model is never held in fp32 unless it is written so."""
    import gguf

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[shape.family.upper()], shape.layers)
    for our_name, parts in weight_layout(shape).items():
        borders = np.cumsum(list(parts.values()))[:-1]
        for name, weight in zip(parts, np.split(read_weight(our_name), borders), strict=True):
            # In a Llama, though not in a Qwen, llama.cpp's RoPE pairs neighbours where ours pairs the two halves.
            if shape.family == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
                halves = weight.reshape(-1, 2, shape.head_dim // 2, shape.width)
                weight = halves.swapaxes(1, 2).reshape(weight.shape)
            in_blocks = quantise and weight.ndim == 2 and weight.shape[1] % 32 == 0  # Q8_0 has a scale for every 32
            kind = gguf.GGMLQuantizationType["Q8_0" if in_blocks else "F32"]
            their_name = str(names.get_name(name, try_suffixes=(".weight", ".bias")))
            out.add_tensor(their_name, gguf.quantize(weight, kind), raw_dtype=kind)
