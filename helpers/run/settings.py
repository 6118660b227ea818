"""Every setting of a run, the named profiles, and the checks behind `--set KEY=VALUE`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from typing import Any

from ..errors import UserError

DEFAULT_BASE = "HuggingFaceTB/SmolLM2-360M-Instruct"


def _setting(default: Any, stage: str | None, about: str, low: float = 0, high: float = math.inf, **more: Any) -> Any:
    """`stage` is the notebook whose output the setting changes; `None` if it changes only how the work is done.

    A setting with `needs` counts only in a run where that one is set.
    """
    return field(default=default, metadata={"stage": stage, "about": about, "low": low, "high": high, **more})


@dataclass(frozen=True)
class Settings:
    """The defaults are the `quick` profile."""

    sources: str = _setting(
        "nltk", "01", "source list, when there is no --data", choices=("sample", "nltk", "reference", "hub")
    )
    documents: int = _setting(0, "01", "most documents to read, shared out by the sources' weights; 0 reads all")
    max_chars: int = _setting(20_000, "01", "longest document; longer ones are dropped and counted", 100, 1_000_000)
    held_out: float = _setting(0.05, "01", "share of documents kept out of training", 0.0001, 0.5)
    hinglish: bool = _setting(False, "01", "train on the Hinglish pool as well as the English one")
    safety: bool = _setting(True, "01", "drop documents with slurs or sexual content")
    profanity: bool = _setting(True, "01", "keep documents that merely swear")
    workers: int = _setting(0, None, "processes that prepare the corpus; 0 uses every core")
    dask: str = _setting("", None, "address of a Dask scheduler to prepare the corpus on")

    terms: str = _setting("", "02", "your file of terms to add to the lexicon or remove from it")
    classic: bool = _setting(False, "03", "measure formality with the five equal weights")

    vocab_size: int = _setting(4096, "04", "entries in the tokenizer", 300, 2**24)
    context: int = _setting(256, "04", "tokens in a training window", 2)
    max_repeats: int = _setting(12, "04", "most copies of a document that has a rare level", 1, 100)
    rewrite_share: float = _setting(
        0.3, "04", "rewritten copies for each training document, to fill rare settings", 0, 2
    )
    seed: int = _setting(0, "04", "seeds the data order, the first weights and the samples", 0, 2**31)

    width: int = _setting(192, "06", "size of the residual stream", 8)
    layers: int = _setting(4, "06", "transformer blocks", 1)
    heads: int = _setting(4, "06", "query heads", 1)
    kv_heads: int = _setting(2, "06", "key and value heads", 1)
    ffn: int = _setting(512, "06", "hidden size of the feed-forward block", 8)
    tied: bool = _setting(True, "06", "share the embedding with the output head")
    steps: int = _setting(900, "06", "optimizer steps, decay included: the token budget", 2)
    warmup_steps: int = _setting(40, "06", "steps over which the learning rate rises")
    general_share: float = _setting(2 / 3, "06", "most of the plateau that the general stage may take", 0, 1)
    decay_share: float = _setting(0.3, "06", "share of the run spent in the decay", 0.01, 0.9)
    batch: int = _setting(16, "06", "windows in an optimizer step", 1)
    micro_batch: int = _setting(0, None, "windows in a forward pass; 0 fits it to memory")
    optimizer: str = _setting("muon", "06", "adamw is the published recipe", choices=("muon", "adamw"))
    warm_start: bool = _setting(True, "06", "begin the embeddings from counted pairs of tokens")
    learning_rate: float = _setting(3e-3, "06", "peak learning rate; the decay ends at a tenth of it", 1e-8, 1)
    half_weights: bool = _setting(False, "06", "store the finished model in fp16, at half the size")
    validate_steps: int = _setting(50, None, "steps between validations", 1)
    device: str = _setting("auto", None, "where to train", choices=("auto", "cpu", "cuda", "xla"))
    precision: str = _setting(
        "auto", None, "arithmetic of the matrix products", choices=("auto", "fp32", "bf16", "fp16")
    )
    ranks: int = _setting(0, None, "training processes on this machine; 0 is one for each GPU")
    compile: str = _setting("auto", None, "torch.compile: auto where it pays", choices=("auto", "on", "off"))
    recompute: bool = _setting(False, None, "activation checkpointing: less memory for a third more work")
    deterministic: bool = _setting(False, None, "strict deterministic kernels: bit-exact resume on a GPU, but slower")
    checkpoint_seconds: float = _setting(60.0, None, "time between checkpoints")
    lease_seconds: float = _setting(
        1800.0, None, "relay: how long a lease lasts; a heartbeat comes every third of it", 1
    )
    session_seconds: float = _setting(0.0, None, "relay: longest session; 0 takes the platform's limit")

    base: str = _setting("", "04", "pretrained Llama to start from, as with --base", needs="base")
    chats: str = _setting(
        "", "04", "conversations to learn replies from: sample, reference, hub, or your file", needs="chats"
    )
    chat_share: float = _setting(0.5, "04", "with a base and no --data: share of replies", 0.01, 0.99, needs="chats")

    dialogue: bool = _setting(False, "04", "train the character-level GRU, as its profiles do", needs="dialogue")
    easy_first: bool = _setting(True, "04", "GRU: order the conversations easy to hard", needs="dialogue")
    accumulation: int = _setting(1, "06", "GRU: windows of each lane in an optimizer step", 1, needs="dialogue")
    carry: bool = _setting(True, "06", "GRU: start each window from the last one's state", needs="dialogue")
    dropout: bool = _setting(True, "06", "GRU: 0.10 on the embedding and 0.15 between layers", needs="dialogue")
    int8: str = _setting(
        "off", "06", "GRU: what to hold in 8 bits", choices=("off", "moments", "gates", "backward"), needs="dialogue"
    )
    backend: str = _setting("torch", None, "GRU: what does the arithmetic", choices=("torch", "vulkan"))

    requests: int = _setting(200, "07", "held-out requests in the generation test", 10)
    sweep_samples: int = _setting(50, "07", "samples for each level of the sweep", 2)
    grid: int = _setting(60, "07", "most settings in the even grid; the five dials have 960", 2)
    sampling_seeds: int = _setting(1, "07", "times that each request is written", 1)
    judge: str = _setting("HuggingFaceTB/SmolLM2-135M", "07", "outside model that scores fluency; empty for none")

    dials: str = _setting(
        "", "03", "shipped dials and your dial files, with commas between; empty for the five", needs="dials"
    )

    def __post_init__(self) -> None:
        for spec in fields(self):
            value, rule = getattr(self, spec.name), spec.metadata
            if "choices" in rule and value not in rule["choices"]:
                raise UserError(f"{spec.name}={value} is not known; choose from {', '.join(rule['choices'])}.")
            if spec.type in (int, float) and not (math.isfinite(value) and rule["low"] <= value <= rule["high"]):
                most = "or more" if rule["high"] == math.inf else f"to {rule['high']}"
                raise UserError(f"{spec.name}={value} is out of range; choose {rule['low']} {most}.")
        if self.context < 32 and not self.dialogue:
            raise UserError(f"context={self.context} is out of range; choose 32 or more.")
        if self.dialogue and (self.base or self.chats):
            raise UserError("the dialogue GRU takes neither a base nor chats; give its conversations with --data.")
        if self.backend == "vulkan" and not (self.dialogue and self.int8 == "off" and self.precision != "bf16"):
            raise UserError("backend=vulkan trains only the GRU, in fp32 or fp16; use a dialogue profile without int8.")
        if self.width % (2 * self.heads) and not self.dialogue:
            raise UserError(f"width={self.width} does not split into {self.heads} heads of even size; change either.")
        if self.heads % self.kv_heads:
            raise UserError(f"heads={self.heads} is not a multiple of kv_heads={self.kv_heads}; change either.")

    @property
    def step_tokens(self) -> int:
        """Tokens in one optimizer step."""
        return self.batch * self.context * (self.accumulation if self.dialogue else 1)

    def of_stage(self, stage: str) -> dict[str, Any]:
        """The settings that change what notebook `stage` writes."""
        rules = {spec.name: spec.metadata for spec in fields(self) if spec.metadata["stage"] == stage}
        counted = (name for name, rule in rules.items() if "needs" not in rule or getattr(self, rule["needs"]))
        return {name: getattr(self, name) for name in counted}


# fmt: off
_FULL_SIZE = Settings(
    sources="hub", held_out=0.001, vocab_size=49_152, context=1024, batch=256,
    learning_rate=3e-4, warmup_steps=150, decay_share=0.12, validate_steps=250, checkpoint_seconds=3000.0,
    max_repeats=4, warm_start=False,
)
_SMOKE = Settings(
    sources="sample", workers=1, held_out=0.15, vocab_size=768, context=64,
    width=64, layers=2, heads=4, ffn=160, steps=240, warmup_steps=10, batch=16, validate_steps=40,
    max_repeats=4, checkpoint_seconds=5.0, requests=12, sweep_samples=8, grid=6, judge="",
)
# With a base, these replace a profile's values: the model knows English already, and is slower to evaluate.
_TUNING: dict[str, Any] = dict(
    learning_rate=4e-3, warm_start=False, general_share=0.0, decay_share=0.5, max_repeats=1,
)
_TUNING_AT_MOST = dict(steps=2000, requests=40, sweep_samples=8, grid=20, sampling_seeds=1)
_DIALOGUE = Settings(  # a batch is one window of each lane; 0 warmup steps stands for 2% of the run
    dialogue=True, max_chars=8000, width=192, layers=3, batch=32, context=64, steps=1500, warmup_steps=0,
    learning_rate=2e-3, decay_share=0.1, validate_steps=100,
)
PROFILES = {
    "smoke": _SMOKE,
    "quick": Settings(),
    "reference": Settings(
        sources="reference", held_out=0.02, vocab_size=8192, layers=6, steps=4800, general_share=0.25,
        decay_share=0.55, validate_steps=200, checkpoint_seconds=300.0, half_weights=True,
        max_repeats=2, rewrite_share=1.2, grid=960, sampling_seeds=3,
    ),
    "30m": replace(
        _FULL_SIZE, documents=5_000_000, vocab_size=16_384, width=512, layers=7, heads=8, kv_heads=4, ffn=1408,
        steps=7600, batch=64, learning_rate=1e-3,
    ),
    "125m": replace(
        _FULL_SIZE, documents=60_000_000, width=768, layers=14, heads=12, kv_heads=4, ffn=2048, steps=29_755,
    ),
    "400m": replace(
        _FULL_SIZE, documents=200_000_000, width=1152, layers=24, heads=18, kv_heads=6, ffn=3072, steps=114_441,
        recompute=True,
    ),
    "1b": replace(
        _FULL_SIZE, documents=200_000_000, width=2048, layers=24, heads=32, kv_heads=8, ffn=5440, tied=False,
        steps=114_441, recompute=True,
    ),
    "chat-smoke": replace(
        _SMOKE, **_TUNING, base="reference", chats="sample", context=256, batch=2, steps=20, warmup_steps=2,
    ),
    "chat": replace(
        Settings(), **_TUNING, base="HuggingFaceTB/SmolLM2-135M-Instruct", chats="reference", chat_share=0.85,
        sources="reference", held_out=0.02, rewrite_share=1.2, batch=2, steps=900, warmup_steps=20,
        validate_steps=450, checkpoint_seconds=120.0, requests=100, sweep_samples=8, grid=20,
    ),
    "dialogue-smoke": replace(
        _DIALOGUE, sources="sample", held_out=0.1, width=32, batch=8, context=32, steps=120, validate_steps=40,
        learning_rate=1e-2, checkpoint_seconds=5.0,
    ),
    "dialogue": _DIALOGUE,
    "dialogue-reference": replace(
        _DIALOGUE, sources="reference", width=256, batch=64, context=48, steps=4734, validate_steps=526,
        dropout=False, decay_share=0.8, checkpoint_seconds=300.0,
    ),
    "dialogue-76m": replace(
        _DIALOGUE, sources="hub", documents=200_000, held_out=0.005, width=2048, context=1024, accumulation=2,
        steps=2000, learning_rate=1e-3, validate_steps=100, checkpoint_seconds=3000.0,
    ),
}
# fmt: on

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def _typed(key: str, value: Any) -> Any:
    """`value`, typed at a shell or in a notebook, as the type of the setting `key`."""
    kinds = {spec.name: spec.type for spec in fields(Settings)}
    if key not in kinds:
        nearest = get_close_matches(key, kinds, n=1, cutoff=0)[0]
        raise UserError(f"'{key}' is not a setting; did you mean '{nearest}'? `regdial run --help` lists them all.")
    kind, text = kinds[key], str(value).strip()
    try:
        if kind is bool:
            return _TRUTH[text.lower()]
        if kind is int and not float(text).is_integer():
            raise ValueError
        return text if kind is str else int(float(text)) if kind is int else float(text)
    except (KeyError, ValueError):
        wanted = "true or false" if kind is bool else "a whole number" if kind is int else "a number"
        raise UserError(f"{key}={value} does not fit; give {wanted}.") from None


def settings_for(profile: str, overrides: Mapping[str, Any]) -> Settings:
    """A profile's settings with `overrides` applied and checked."""
    if profile not in PROFILES:
        raise UserError(f"'{profile}' is not a profile; choose from {', '.join(PROFILES)}.")
    settings, changes = PROFILES[profile], {key: _typed(key, value) for key, value in overrides.items()}
    if changes.get("base") and not settings.base:
        changes = _TUNING | {key: min(most, getattr(settings, key)) for key, most in _TUNING_AT_MOST.items()} | changes
    return replace(settings, **changes)
