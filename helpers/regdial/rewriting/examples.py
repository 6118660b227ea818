"""From parallel sets to batches. A set is one meaning in several registers, each labelled by the annotator.

In an example one version is the source, and others are branches that see the source but not each other. The source
is then computed once for three rewrites, and two tokens in three are learned from.
"""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np

from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.errors import UserError
from regdial.rewriting import hiding
from regdial.rewriting.prompts import LEVEL_WORDS, request_ids, source_ids, text_ids
from regdial.tokens.loader import NO_TARGET, Batch
from regdial.tokens.tokenizer import Tokenizer

SHIPPED_SETS = Path(__file__).with_name("parallel")  # model-written
STAGE = "pairs"
_CARELESS_SHARE = 0.3  # of the informal sources lose their capitals and apostrophes, as typed messages do
_BRANCHES = 3  # more would spend the same time on fewer meanings

Example = tuple[list[int], list[int]]  # ids, and the target that follows each


@dataclass(frozen=True)
class ParallelSet:
    topic: str
    versions: tuple[str, ...]
    levels: tuple[Register, ...]


def read_sets(paths: Sequence[Path], annotator: Annotator) -> list[ParallelSet]:
    """From JSON Lines files, or folders of them. A line is `{"topic": ..., "versions": [...]}`, or just the list."""
    found = []
    for file in (file for path in paths for file in (sorted(path.glob("*.jsonl")) if path.is_dir() else [path])):
        for number, line in enumerate(file.read_text(encoding="utf-8-sig", errors="replace").split("\n"), 1):
            if line.strip():
                found.append(_parsed(line, f"{file} line {number}"))
    rows = annotator.annotate([text for _, versions in found for text in versions]).select(*LEVEL_WORDS).iter_rows()
    return [ParallelSet(topic, texts, tuple(Register(*next(rows)) for _ in texts)) for topic, texts in found]


def _parsed(line: str, where: str) -> tuple[str, tuple[str, ...]]:
    try:
        record = json.loads(line)
    except ValueError:
        record = None
    versions = record.get("versions") if isinstance(record, dict) else record
    if not (isinstance(versions, list) and len(versions) > 1 and all(isinstance(text, str) for text in versions)):
        raise UserError(f'{where} is not a parallel set; write a JSON list of versions, as ["Hello.", "heyyy"].')
    return str(isinstance(record, dict) and record.get("topic") or versions[0]), tuple(versions)


def split(sets: Sequence[ParallelSet], held_out: float) -> tuple[list[ParallelSet], list[ParallelSet]]:
    """The sets to train on and those to validate on. A topic goes whole to one side, and one at least is held out."""
    place = {one.topic: zlib.crc32(one.topic.encode()) / 2**32 for one in sets}
    if len(place) < 2:
        raise UserError("the parallel sets have fewer than two topics, so none can be held out; add sets.")
    edge = min(max(held_out, min(place.values())), sorted(place.values())[-2])
    return [one for one in sets if place[one.topic] > edge], [one for one in sets if place[one.topic] <= edge]


def example(one: ParallelSet, source: int, tokenizer: Tokenizer, context: int, random: Random) -> Example:
    """With as many branches as fit in `context`; empty if none does."""
    spans, text = hiding.hidden_spans(one.versions[source])[: hiding.MOST_HIDDEN], one.versions[source]
    text = hiding.hide(text, spans)
    if not one.levels[source].formal and random.random() < _CARELESS_SHARE:
        text = text.lower().replace("'", "").rstrip(".")
    ids = source_ids(tokenizer, text)
    targets = [NO_TARGET] * len(ids)
    others = [other for other in range(len(one.versions)) if other != source]
    for other in random.sample(others, min(len(others), _BRANCHES)):
        request = request_ids(tokenizer, one.levels[other])
        rewrite = text_ids(tokenizer, hiding.hide(one.versions[other], spans))
        if len(ids) + len(request) + len(rewrite) <= context:
            ids += request + rewrite
            targets += [NO_TARGET] * (len(request) - 1) + rewrite + [tokenizer.end]
    return (ids, targets) if targets[-1] != NO_TARGET else ([], [])


def packed(examples: Sequence[Example], context: int, filler: int) -> Batch:
    """Each example goes into the first window with room for it."""
    inputs, targets = np.full((len(examples), context), filler), np.full((len(examples), context), NO_TARGET)
    starts, used = np.ones((len(examples), context), bool), np.zeros(len(examples), int)
    for ids, following in filter(all, examples):
        window = int(np.argmax(used + len(ids) <= context))
        first, after = used[window], used[window] + len(ids)
        inputs[window, first:after], targets[window, first:after] = ids, following
        starts[window, first + 1 : after], used[window] = False, after
    return Batch(inputs, targets, starts)[: np.count_nonzero(used)]


class PairLoader:
    """An epoch shows every set once. Its source is another version each time, so pairs are learned both ways."""

    def __init__(self, sets: Sequence[ParallelSet], tokenizer: Tokenizer, context: int, seed: int) -> None:
        self._sets, self._tokenizer, self._context, self._seed = sets, tokenizer, context, seed
        self._epochs: list[Batch] = []
        self._add_epoch()
        self.cursor, self.windows = {STAGE: 0}, {STAGE: len(self._epochs[0])}

    def _add_epoch(self) -> None:
        epoch = len(self._epochs)
        random = Random(f"{self._seed} {epoch}")
        examples = [
            example(one, (number + epoch) % len(one.versions), self._tokenizer, self._context, random)
            for number, one in enumerate(self._sets)
        ]
        batch = packed(random.sample(examples, len(examples)), self._context, self._tokenizer.pad)
        if not len(batch):
            raise UserError(f"no parallel set fits in context={self._context} tokens; raise it.")
        order = random.sample(range(len(batch)), len(batch))  # or the short examples would all come first
        self._epochs.append(Batch(batch.inputs[order], batch.targets[order], batch.starts[order]))

    def take(self, stage: str, count: int) -> Batch:
        first = self.cursor[stage]
        self.cursor[stage] += count
        while sum(map(len, self._epochs)) < first + count:
            self._add_epoch()
        parts = ([getattr(epoch, part) for epoch in self._epochs] for part in ("inputs", "targets", "starts"))
        return Batch(*(np.concatenate(part)[first : first + count] for part in parts))
