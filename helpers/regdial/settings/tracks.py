"""The kinds of run. Each is an entry of `TRACKS` here, and is trained by its model's file in `tracks/`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from regdial.errors import UserError
from regdial.settings.groups import (
    AllGroups,
    Annotation,
    Corpus,
    Evaluation,
    Gru,
    Loop,
    Machine,
    Reinforcement,
    Size,
    Tokens,
    Tuning,
)


@dataclass(frozen=True)
class Stage:
    """One notebook of the main series, with the paths in the run's folder that it reads and writes.

    Raise its `version` with any change to the code that alters what it writes. Runs then make the stage again.
    """

    notebook: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    version: int = 1


STAGES = {
    "01": Stage("01_corpus", (), ("corpus", "corpus-hinglish"), version=2),
    "02": Stage("02_lexicon", ("corpus",), ("lexicon",)),
    "03": Stage("03_annotation", ("corpus", "lexicon"), ("annotator", "annotated")),
    "04": Stage(
        "04_tokenization", ("annotated", "annotator"), ("tokenizer.json", "shards", "held_out.parquet"), version=2
    ),
    "05": Stage("05_model_checks", (), ()),
    "06": Stage("06_training_session", ("annotator", "tokenizer.json", "shards"), ("model",)),
    "07": Stage("07_evaluation", ("model", "held_out.parquet"), ("results/evaluation.json", "results/scorecard.json")),
    "08": Stage("08_export", ("model", "results/evaluation.json", "results/scorecard.json"), ("export",)),
    "09": Stage("09_dials", ("model",), ()),
}
# A dialogue run has the two stages that the loop and the relay know, and one notebook does both.
DIALOGUE_STAGES = {
    "04": Stage("12_dialogue", (), ("shards",), version=2),
    "06": Stage("12_dialogue", ("shards",), ("model",)),
}
# Each of these prepares what it needs, and no other notebook reads its output.
_STANDALONE_NAMES = """
    10_relay 11_pretrained 12_dialogue 13_vulkan 14_speed 15_rewriting 16_your_dial 17_audience
""".split()
STANDALONE = {name[:2]: name for name in _STANDALONE_NAMES}


@dataclass(frozen=True)
class TrackSpec:
    """What the runner, the loop and the relay know of a kind of run."""

    name: str
    chosen_by: str  # the setting that selects it; empty for the default track
    settings: frozenset[str]  # those that it reads
    check: Callable[[AllGroups], None]  # raises a UserError for settings that do not fit together
    stages: Mapping[str, Stage]
    hint: str  # the command to try on a finished run, which is in {folder}
    notebooks: tuple[str, ...] = ()  # its own among `STANDALONE`; the first trains its model
    profile: str = ""  # how the names of its profiles begin
    warmup_share: float = 0.0  # of the run, when warmup_steps is 0
    decay: Callable[[float], float] = lambda done: 1 - math.sqrt(done)  # from 1 to 0, as `done` goes from 0 to 1
    shares_out: bool = True  # whether several devices can split a batch
    devices: tuple[str, ...] = ("cpu", "cuda", "xla")
    reads_conversations: bool = False  # whether --data holds conversations rather than documents

    @property
    def has_main_series(self) -> bool:
        """Whether notebooks 01 to 09 do the stages. If not, the track's first notebook does them all."""
        return self.stages is STAGES

    @property
    def first_stage(self) -> str:
        """The stage that reads the user's data."""
        return min(self.stages)

    def writer_of(self, path: str) -> str:
        """The stage that writes `path`."""
        return next(number for number, stage in self.stages.items() if path in stage.writes)


def _setting_names(*groups: Any) -> frozenset[str]:
    return frozenset(spec.name for group in groups for spec in fields(group))


def _check_llama(settings: AllGroups) -> None:
    if settings.context < 32:
        raise UserError(f"context={settings.context} is out of range; choose 32 or more.")
    if settings.backend == "vulkan":
        raise UserError("backend=vulkan trains only the GRU; use a dialogue profile.")
    if settings.width % (2 * settings.heads):
        raise UserError(
            f"width={settings.width} does not split into {settings.heads} heads of even size; change either."
        )
    if settings.heads % settings.kv_heads:
        raise UserError(f"heads={settings.heads} is not a multiple of kv_heads={settings.kv_heads}; change either.")


def _check_gru(settings: AllGroups) -> None:
    if settings.base or settings.chats:
        raise UserError("the dialogue GRU takes neither a base nor chats; give its conversations with --data.")
    if settings.sources == "everyday":
        raise UserError("sources=everyday holds no conversations; choose sample, nltk, reference or hub.")
    if settings.from_release and (settings.width, settings.layers) != (256, 3):
        raise UserError("from_release=true needs width=256 and layers=3; set those, or from_release=false.")
    if settings.backend == "vulkan" and (settings.int8 != "off" or settings.precision == "bf16"):
        raise UserError("backend=vulkan trains only the GRU, in fp32 or fp16; use a dialogue profile without int8.")


def _check_sets(settings: AllGroups) -> None:
    if not settings.base or settings.chats or settings.dialogue or settings.dials:
        raise UserError("the rewriter needs a --base, and takes no chats or dials; give its parallel sets with --data.")


LLAMA = TrackSpec(
    name="llama",
    chosen_by="",
    settings=_setting_names(Corpus, Annotation, Tokens, Size, Loop, Reinforcement, Machine, Evaluation) | {"chats"},
    check=_check_llama,
    stages=STAGES,
    hint="regdial say --model {folder} --emoji 2 --formal 0",
)
TUNING = replace(
    LLAMA,
    name="tuning",
    chosen_by="base",
    settings=(LLAMA.settings | _setting_names(Tuning))
    - _setting_names(Size, Reinforcement)
    - {"rewriter", "vocab_size", "warm_start", "scaled_rate", "fsdp"},
    notebooks=("11",),
    profile="chat",
)
# The same track on parallel sets. They need no cleaning or tokenizer, so one notebook does both of its stages.
TUNING_ON_SETS = replace(
    TUNING,
    name="tuning on sets",
    chosen_by="rewriter",
    settings=(TUNING.settings & _setting_names(Loop, Machine)) - {"general_share", "half_weights"}
    | {"rewriter", "base", "held_out", "context", "seed", "from_release"},
    check=_check_sets,
    stages={"04": Stage("15_rewriting", (), ("shards",)), "06": Stage("15_rewriting", ("shards",), ("model",))},
    hint='regdial rewrite --model {folder} "see you at 8" --to formal',
    notebooks=("15",),
    profile="rewrite",
    devices=("cpu", "cuda"),
)
GRU = TrackSpec(
    name="gru",
    chosen_by="dialogue",
    settings=(_setting_names(Gru, Corpus, Loop, Machine) | {"context", "seed", "width", "layers"})
    - set("hinglish workers dask general_share optimizer warm_start scaled_rate ranks fsdp compile recompute".split()),
    check=_check_gru,
    stages=DIALOGUE_STAGES,
    hint="regdial chat --model {folder}",
    notebooks=("12", "13"),
    profile="dialogue",
    warmup_share=0.02,
    decay=lambda done: (1 + math.cos(math.pi * done)) / 2,
    shares_out=False,  # each lane carries its state from step to step
    devices=("cpu", "cuda"),
    reads_conversations=True,
)
TRACKS = (TUNING_ON_SETS, GRU, TUNING, LLAMA)  # a run has the first that its settings choose
