"""The peer of the tuned model: SmolLM3-3B in four bits, run by llama.cpp and asked in words.

It needs `pip install xllamacpp gguf`. The first use downloads 6 GB, and converts it to outputs/peer.gguf.
"""

import json
import os
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (it teaches NumPy bf16)
import numpy as np
import xllamacpp
from huggingface_hub import snapshot_download
from safetensors import safe_open

MODEL = "HuggingFaceTB/SmolLM3-3B"
FILE = Path("outputs/peer.gguf")
STYLES = {
    "formal": "formal and professional, in whole sentences, with no contractions, slang, emoji or abbreviations",
    "neutral": "plain standard English, with no slang, emoji or chat abbreviations",
    "casual": "a relaxed text message in lower case, with one chat abbreviation (such as u or btw), no emoji, no slang",
    "excited": "excited, with exclamation marks, two emoji and one stretched word (such as sooo), and no slang",
    "online": "very online, in lower case, with two slang terms, two chat abbreviations and one emoji",
}
_INSTRUCTIONS = (
    "You rewrite messages in a given style. Keep the whole meaning, add nothing, and keep names, numbers, links and "
    "handles as they are. Never answer the message. Reply with the rewritten message alone."
)


def _write_tokenizer(out: Any, folder: Path, config: dict[str, Any]) -> None:
    spec = json.loads((folder / "tokenizer.json").read_bytes())
    added = {token["content"]: token for token in spec["added_tokens"]}
    ids = spec["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(ids, key=ids.__getitem__)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("llama-bpe")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens])
    out.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in spec["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)


def _write_weights(out: Any, folder: Path, config: dict[str, Any]) -> None:
    """The blocks' matrices are in Q4_0, which llama.cpp runs fastest on a CPU, and the embeddings in Q8_0."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for file in sorted(folder.glob("*.safetensors")):
        with safe_open(file, "numpy") as stored:
            for name in stored.offset_keys():
                weight = stored.get_tensor(name).astype(np.float32)
                if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp's RoPE pairs neighbours
                    weight = weight.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
                kind = gguf.GGMLQuantizationType.Q8_0 if "embed" in name else gguf.GGMLQuantizationType.Q4_0
                if weight.ndim == 1:
                    kind = gguf.GGMLQuantizationType.F32
                out.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weight, kind), raw_dtype=kind)


def _convert() -> None:
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model*.safetensors"], ignore_patterns=["onnx/*"]))
    config = json.loads((folder / "config.json").read_bytes())
    partial = FILE.with_suffix(".partial")
    out = gguf.GGUFWriter(partial, "smollm3")
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _write_tokenizer(out, folder, config)
    _write_weights(out, folder, config)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    partial.replace(FILE)


def llama_cpp(file: Path, slots: int = 1) -> Any:
    """llama.cpp's server in this process. It batches the calls of `slots` threads, and caches their prompts."""
    params = xllamacpp.CommonParams()
    params.model.path = str(file)
    params.n_parallel = slots
    params.n_ctx = 512 * slots
    params.verbosity = 0
    threads = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
    params.cpuparams.n_threads = threads
    params.cpuparams_batch.n_threads = threads
    return xllamacpp.Server(params)


class Peer:
    def __init__(self, slots: int = 1) -> None:
        if not FILE.exists():
            _convert()
        self._server = llama_cpp(FILE, slots)

    def rewrite(self, text: str, preset: str) -> str:
        """Its likeliest reply, under its own chat template with thinking turned off."""
        prompt = (
            "<|im_start|>system\n## Metadata\n\nReasoning Mode: /no_think\n\n"
            f"## Custom Instructions\n\n{_INSTRUCTIONS}\n\n"
            f"<|im_start|>user\nStyle: {STYLES[preset]}.\nMessage: {text}<|im_end|>\n"
            "<|im_start|>assistant\n<think>\n\n</think>\n"
        )
        reply = self._server.handle_completions({"prompt": prompt, "temperature": 0, "max_tokens": 120})
        answer = reply["choices"][0]["text"].strip()
        return answer if text.startswith('"') else answer.strip('"')
