"""A model as one GGUF file, for llama.cpp.

llama.cpp's own converter refuses a BPE that it has not met, so the file is written here, with the pre-tokenizer named.
"""

from pathlib import Path

from ..errors import UserError
from ..files import aside, check_replaceable
from ..tokens.contract import chat_template, read_config
from ..tokens.tokenizer import Tokenizer
from .folder import load_model, transformers_weights

_PRE_TOKENIZERS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}  # how words are split, and its name
# How our files begin: our name, then file type 0, which is fp32. A copy that the user quantised has another type.
_OPENING = rb"(?s)GGUF.{,120}general\.name.{12}regdial.{8}general\.file_type.{4}\x00{4}"


def write_gguf(folder: Path, target: Path) -> None:
    """Store the model in `folder` at `target`, in fp32."""
    check_replaceable(target, _OPENING, "give another name")
    try:
        import gguf
    except ImportError:
        raise UserError("writing GGUF needs the gguf package; run `pip install gguf`.") from None

    model, tokenizer = load_model(folder), Tokenizer.load(folder / "tokenizer.json")
    shape, spec = model.shape, read_config(folder, "tokenizer.json")
    bpe, added = spec["model"], {token["content"]: token["id"] for token in spec["added_tokens"]}
    splitting = spec["pre_tokenizer"] or {}
    steps = tuple(step.get("type") for step in splitting.get("pretokenizers", [splitting]))
    if steps not in _PRE_TOKENIZERS:
        raise UserError("this base's tokenizer is not one that regdial can name in GGUF; use llama.cpp's converter.")
    vocabulary, special = bpe["vocab"] | added, set(added.values())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)
    with aside(target) as scratch:
        out = gguf.GGUFWriter(scratch, "llama")
        out.add_name("regdial")
        out.add_file_type(gguf.LlamaFileType.ALL_F32)
        out.add_context_length(shape.context)
        out.add_embedding_length(shape.width)
        out.add_block_count(shape.layers)
        out.add_feed_forward_length(shape.ffn)
        out.add_head_count(shape.heads)
        out.add_head_count_kv(shape.kv_heads)
        out.add_rope_freq_base(shape.rope_theta)
        out.add_rope_dimension_count(shape.head_dim)
        out.add_layer_norm_rms_eps(shape.norm_eps)

        out.add_tokenizer_model("gpt2")
        out.add_tokenizer_pre(_PRE_TOKENIZERS[steps])
        out.add_token_list(sorted(vocabulary, key=vocabulary.get))
        kinds = gguf.TokenType
        out.add_token_types([kinds.CONTROL if id_ in special else kinds.NORMAL for id_ in range(tokenizer.size)])
        out.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in bpe["merges"]])
        out.add_bos_token_id(tokenizer.end)
        out.add_eos_token_id(tokenizer.end)
        out.add_pad_token_id(tokenizer.pad)
        out.add_add_bos_token(False)  # a prefix brings its own
        if template := chat_template(folder):
            out.add_chat_template(template)

        for name, weight in transformers_weights(model).items():
            if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp turns neighbours, where we turn halves
                weight = weight.view(-1, 2, shape.head_dim // 2, shape.width).transpose(1, 2).reshape(weight.shape)
            out.add_tensor(str(names.get_name(name, try_suffixes=(".weight",))), weight.numpy())
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
        out.close()
