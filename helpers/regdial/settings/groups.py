"""Every setting, in groups. `tracks.py` says which of them each track reads, and `Settings` puts them to use."""

import math
from dataclasses import dataclass, field
from typing import Any


def _setting(default: Any, stage: str | None, about: str, low: float = 0, high: float = math.inf, **more: Any) -> Any:
    """A setting's field. `stage` is the notebook whose output it changes; `None` if only how the work is done.

    A setting with `needs` counts only in a run where that one is set. A `private` one describes the user's own
    machines, and is left out of all that a run records.
    """
    rules = {"stage": stage, "about": about, "low": low, "high": high, **more}
    return field(default=default, metadata=rules)


@dataclass(frozen=True)
class Corpus:
    """Reading and cleaning the text"""

    sources: str = _setting(
        "nltk", "01", "source list, when there is no --data", choices=("sample", "nltk", "everyday", "reference", "hub")
    )
    documents: int = _setting(0, "01", "most documents to read, shared out by the sources' weights; 0 reads all")
    max_chars: int = _setting(20_000, "01", "longest document; longer ones are dropped and counted", 100, 1_000_000)
    held_out: float = _setting(0.05, "01", "share of documents kept out of training", 0.0001, 0.5)
    hinglish: bool = _setting(False, "01", "train on the Hinglish pool as well as the English one")
    safety: bool = _setting(True, "01", "drop documents with slurs or sexual content")
    profanity: bool = _setting(True, "01", "keep documents that merely swear")
    workers: int = _setting(0, None, "processes that prepare the corpus; 0 uses every core", private=True)
    dask: str = _setting("", None, "address of a Dask scheduler to prepare the corpus on", private=True)
    format: str = _setting("", "01", "the format of --data, if its content misleads", needs="format")
    speaker: str = _setting("", "01", "read only this person's messages in --data", needs="speaker")


@dataclass(frozen=True)
class Annotation:
    """Measuring the register"""

    terms: str = _setting("", "02", "your file of terms to add to the lexicon or remove from it")
    classic: bool = _setting(False, "03", "measure formality with the five equal weights")
    dials: str = _setting("", "03", "dial names and files, with commas; empty is the five", needs="dials")


@dataclass(frozen=True)
class Tokens:
    """Tokens and windows"""

    vocab_size: int = _setting(4096, "04", "entries in the tokenizer", 300, 2**24)
    context: int = _setting(256, "04", "tokens in a training window", 2)
    max_repeats: int = _setting(12, "04", "most copies of a document that has a rare level", 1, 100)
    rewrite_share: float = _setting(0.3, "04", "rewritten copies for each document, to fill rare settings", 0, 2)
    seed: int = _setting(0, "04", "seeds the data order, the first weights and the samples", 0, 2**31)


@dataclass(frozen=True)
class Size:
    """The size of a model trained from scratch"""

    width: int = _setting(192, "06", "size of the residual stream", 8)
    layers: int = _setting(4, "06", "transformer blocks", 1)
    heads: int = _setting(4, "06", "query heads", 1)
    kv_heads: int = _setting(2, "06", "key and value heads", 1)
    ffn: int = _setting(512, "06", "hidden size of the feed-forward block", 8)
    tied: bool = _setting(True, "06", "share the embedding with the output head")


@dataclass(frozen=True)
class Loop:
    """The schedule and the optimizer"""

    steps: int = _setting(900, "06", "optimizer steps, decay included: the token budget", 2)
    warmup_steps: int = _setting(40, "06", "steps over which the learning rate rises")
    general_share: float = _setting(2 / 3, "06", "most of the plateau that the general stage may take", 0, 1)
    decay_share: float = _setting(0.3, "06", "share of the run spent in the decay", 0.01, 0.9)
    batch: int = _setting(16, "06", "windows in an optimizer step", 1)
    micro_batch: int = _setting(0, None, "windows in a forward pass; 0 fits it to memory")
    optimizer: str = _setting(
        "muon", "06", "adamw is the published recipe; normuon needs scaled_rate", choices=("muon", "normuon", "adamw")
    )
    warm_start: bool = _setting(True, "06", "begin the embeddings from counted pairs of tokens")
    learning_rate: float = _setting(3e-3, "06", "peak learning rate; the decay ends at a tenth of it", 1e-8, 1)
    scaled_rate: float = _setting(
        0.0, "06", "Muon's peak rate at any width; 0 uses learning_rate", 0, 1, needs="scaled_rate"
    )
    half_weights: bool = _setting(False, "06", "store the finished model in fp16, at half the size")


@dataclass(frozen=True)
class Reinforcement:
    """The last phase, in which a model trained from scratch learns from the annotator"""

    reinforce_steps: int = _setting(0, "06", "steps after the decay; 0 leaves the phase out", needs="reinforce_steps")
    reinforce_requests: int = _setting(
        32, "06", "registers that a step asks for, six samples of each", 1, needs="reinforce_steps"
    )
    reinforce_rate: float = _setting(
        0.1, "06", "its first learning rate, as a share of the peak", 1e-6, 1, needs="reinforce_steps"
    )


@dataclass(frozen=True)
class Machine:
    """How the work is done; these may change while a run goes on"""

    validate_steps: int = _setting(50, None, "steps between validations", 1)
    device: str = _setting("auto", None, "where to train", choices=("auto", "cpu", "cuda", "xla"))
    precision: str = _setting("auto", None, "type of the matrix products", choices=("auto", "fp32", "bf16", "fp16"))
    ranks: int = _setting(0, None, "training processes on this machine; 0 is one for each GPU")
    fsdp: str = _setting(
        "auto", None, "divide the model among the ranks: auto if it must", choices=("auto", "on", "off")
    )
    compile: str = _setting("auto", None, "torch.compile: auto where it pays", choices=("auto", "on", "off"))
    recompute: bool = _setting(False, None, "activation checkpointing: less memory for a third more work")
    deterministic: bool = _setting(False, None, "strict deterministic kernels: bit-exact resume on a GPU, but slower")
    checkpoint_seconds: float = _setting(60.0, None, "time between checkpoints")
    lease_seconds: float = _setting(1800.0, None, "relay: length of a lease, renewed every third of it", 1)
    session_seconds: float = _setting(0.0, None, "relay: longest session; 0 takes the platform's limit")


@dataclass(frozen=True)
class Tuning:
    """Tuning a pretrained model, and learning replies"""

    base: str = _setting("", "04", "pretrained Llama to start from, as with --base", needs="base")
    chats: str = _setting(
        "", "04", "conversations to learn replies from: sample, reference, hub, or your file", needs="chats"
    )
    chat_share: float = _setting(0.5, "04", "with a base and no --data: share of replies", 0.01, 0.99, needs="chats")
    rewriter: bool = _setting(False, "04", "learn to rewrite, from the parallel sets in --data", needs="rewriter")


@dataclass(frozen=True)
class Gru:
    """The dialogue GRU"""

    dialogue: bool = _setting(False, "04", "train the character-level GRU, as its profiles do", needs="dialogue")
    easy_first: bool = _setting(True, "04", "order the conversations easy to hard", needs="dialogue")
    turn_dials: bool = _setting(False, "04", "learn the dials, from copies with each turn's levels", needs="turn_dials")
    speaker_hints: float = _setting(
        0.0, "06", "share of the first targets that ask who speaks next", 0, 0.5, needs="speaker_hints"
    )
    unsmoothed: bool = _setting(False, "06", "train without label smoothing", needs="unsmoothed")
    from_release: bool = _setting(
        False, "06", "start from the shipped adapter, or from the GRU of dialogue-reference", needs="from_release"
    )
    accumulation: int = _setting(1, "06", "windows of each lane in an optimizer step", 1, needs="dialogue")
    carry: bool = _setting(True, "06", "start each window from the last one's state", needs="dialogue")
    dropout: bool = _setting(True, "06", "0.10 on the embedding and 0.15 between layers", needs="dialogue")
    int8: str = _setting(
        "off", "06", "what to hold in 8 bits", choices=("off", "moments", "gates", "backward"), needs="dialogue"
    )
    backend: str = _setting("torch", None, "what does the arithmetic", choices=("torch", "vulkan"))


@dataclass(frozen=True)
class Evaluation:
    """Evaluation"""

    requests: int = _setting(200, "07", "held-out requests in the generation test", 10)
    sweep_samples: int = _setting(50, "07", "samples for each level of the sweep", 2)
    grid: int = _setting(60, "07", "most settings in the even grid; the five dials have 960", 2)
    sampling_seeds: int = _setting(1, "07", "times that each request is written", 1)
    judge: str = _setting("HuggingFaceTB/SmolLM2-135M", "07", "outside model that scores fluency; empty for none")


@dataclass(frozen=True)
class AllGroups(Evaluation, Gru, Tuning, Machine, Reinforcement, Loop, Size, Tokens, Annotation, Corpus):
    """A dataclass takes its fields from its last base first, so a new group goes at the front."""


GROUPS: tuple[Any, ...] = AllGroups.__bases__[::-1]
