"""From parallel sets to batches.

An example is a tree: a trunk that the model only reads, and branches that it learns to write. Each branch sees the
trunk and no other branch, so a message is computed once for all its rewrites.
"""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from itertools import groupby
from random import Random
from typing import NamedTuple

import numpy as np

from regdial.dials.register import PRESETS, Register
from regdial.errors import UserError
from regdial.rewriting import hiding
from regdial.rewriting.prompts import Prompts
from regdial.rewriting.sets import ParallelSet
from regdial.tokens.loader import NO_TARGET, TreeBatch, first_fit

STAGE = "pairs"
_MOST_BRANCHES = 3  # of a rewrite; more would spend the same time on fewer meanings
_FIRST_AS_SOURCE = 0.5  # the chance that a set with no hasty version is read from its first
_CARELESS_SHARE = 0.3  # of the informal sources lose their capitals and apostrophes, as typed messages do
_CONTINUED_SHARE = 0.08  # of the sets also give a text to write from the register alone
# A short message scores low on formality however it is put. Taught by measured levels alone, the model would pad it to
# score higher. So this share of the versions written for these presets is taught as the answer to the preset.
_SHARE_BY_PRESET = {"formal": 0.85, "neutral": 0.7}
_FREE_FORMALITY_SHARE = 0.2  # of the replies and continuations leave formality unset, as a user may


class Piece(NamedTuple):
    ids: list[int]
    targets: list[int]  # what follows each id, or NO_TARGET


class Example(NamedTuple):
    trunk: Piece
    branches: list[Piece]

    @property
    def length(self) -> int:
        return sum(len(piece.ids) for piece in (self.trunk, *self.branches))


def _read_only(ids: list[int]) -> Piece:
    return Piece(ids, [NO_TARGET] * len(ids))


def _request(one: ParallelSet, version: int, random: Random) -> Register:
    """The register to which a version is taught as the answer."""
    preset = one.presets[version] if one.presets else ""
    if random.random() < _SHARE_BY_PRESET.get(preset, 0):
        return PRESETS[preset]
    return one.levels[version]


def _branch(prompts: Prompts, register: Register, text: str, lead: Sequence[int] = ()) -> Piece:
    asked = [*lead, *prompts.prefix(register)]
    written = prompts.text(text)
    return Piece(asked + written, [NO_TARGET] * (len(asked) - 1) + written + [prompts.end])


def _free_branch(prompts: Prompts, register: Register, text: str, random: Random) -> Piece:
    if random.random() < _FREE_FORMALITY_SHARE:
        register = replace(register, formal=None)
    return _branch(prompts, register, text)


def rewrite_example(one: ParallelSet, prompts: Prompts, random: Random) -> Example:
    others = list(range(len(one.versions)))
    source = one.hasty
    if not source:
        chosen = 0 if random.random() < _FIRST_AS_SOURCE else random.choice(others)
        others.remove(chosen)
        source = one.versions[chosen]
        if not one.levels[chosen].formal and random.random() < _CARELESS_SHARE:
            source = source.lower().replace("'", "").rstrip(".")
    spans = hiding.hidden_spans(source)[: hiding.MOST_HIDDEN]
    trunk = _read_only(prompts.start + prompts.source(hiding.hide(source, spans)))
    if prompts.has_all_tasks:
        trunk.targets[-1] = prompts.grave if one.grave else prompts.ordinary
    branches = []
    for at in random.sample(others, min(len(others), _MOST_BRANCHES)):
        branches.append(_branch(prompts, _request(one, at, random), hiding.hide(one.versions[at], spans)))
    return Example(trunk, branches)


def reply_example(one: ParallelSet, prompts: Prompts, random: Random) -> Example:
    turns = [{"role": "system", "content": one.persona}] if one.persona else []
    for number, text in enumerate(one.turns):
        turns.append({"role": "assistant" if number % 2 else "user", "content": text})
    branches = [_free_branch(prompts, _request(one, at, random), text, random) for at, text in enumerate(one.versions)]
    return Example(_read_only(prompts.conversation(turns)), branches)


def continuation_example(one: ParallelSet, prompts: Prompts, random: Random) -> Example:
    at = random.randrange(len(one.versions))
    branches = []
    if not hiding.hidden_spans(one.versions[at]):  # or it would learn to make up links and handles
        branches.append(_free_branch(prompts, one.levels[at], one.versions[at], random))
    return Example(_read_only(prompts.continuation()), branches)


def audience_example(sets: Sequence[ParallelSet], prompts: Prompts) -> Example:
    """The trunk is the audience's habits, and each branch a draft with its rewrite."""
    branches = []
    for one in sets:
        spans = hiding.hidden_spans(one.versions[0])[: hiding.MOST_HIDDEN]
        draft, rewrite = (hiding.hide(text, spans) for text in one.versions[:2])
        branches.append(_branch(prompts, Register(), rewrite, prompts.source(draft)))
    return Example(_read_only(prompts.audience(sets[0].habits or {})), branches)


def examples_of(sets: Sequence[ParallelSet], prompts: Prompts, random: Random) -> Iterator[Example]:
    for habits, group in groupby(sets, key=lambda one: one.habits):
        if habits:
            yield audience_example(list(group), prompts)
            continue
        for one in group:
            if one.turns:
                yield reply_example(one, prompts, random)
                continue
            yield rewrite_example(one, prompts, random)
            if prompts.has_all_tasks and random.random() < _CONTINUED_SHARE:
                yield continuation_example(one, prompts, random)


def cut_to_fit(example: Example, context: int) -> list[Example]:
    """The trunk is repeated for the branches that overflow. A branch that never fits is left out."""
    parts: list[Example] = []
    for branch in example.branches:
        if parts and parts[-1].length + len(branch.ids) <= context:
            parts[-1].branches.append(branch)
        elif len(example.trunk.ids) + len(branch.ids) <= context:
            parts.append(Example(example.trunk, [branch]))
    return parts


def pack(examples: Sequence[Example], context: int, filler: int) -> TreeBatch:
    """Each example goes into the first window with room for it."""
    shape = (len(examples), context)
    batch = TreeBatch(np.full(shape, filler), np.full(shape, NO_TARGET), np.ones(shape, bool), np.zeros(shape, bool))
    places = first_fit([example.length for example in examples], context)
    for example, (window, first) in zip(examples, places, strict=True):
        for piece in (example.trunk, *example.branches):
            span = slice(first, first + len(piece.ids))
            batch.inputs[window, span] = piece.ids
            batch.targets[window, span] = piece.targets
            batch.starts[window, span] = False
            marks = batch.starts if piece is example.trunk else batch.forks
            marks[window, first] = True
            first = span.stop
    return batch[: len({window for window, _ in places})]


class SetLoader:
    """An epoch shows every set once. Sources are drawn anew for each, so pairs are learned both ways."""

    def __init__(self, sets: Sequence[ParallelSet], prompts: Prompts, context: int, seed: int) -> None:
        self._sets = sets
        self._prompts = prompts
        self._context = context
        self._seed = seed
        self._epochs: list[TreeBatch] = []
        self._add_epoch()
        self.cursor = {STAGE: 0}
        self.windows = {STAGE: len(self._epochs[0])}

    def _add_epoch(self) -> None:
        random = Random(f"{self._seed} {len(self._epochs)}")
        trees = examples_of(self._sets, self._prompts, random)
        examples = [part for tree in trees for part in cut_to_fit(tree, self._context)]
        if not examples:
            raise UserError(f"no parallel set fits in context={self._context} tokens; raise it.")
        random.shuffle(examples)
        batch = pack(examples, self._context, self._prompts.end)
        self._epochs.append(batch[random.sample(range(len(batch)), len(batch))])  # or short examples would come first

    def take(self, stage: str, count: int) -> TreeBatch:
        first = self.cursor[stage]
        self.cursor[stage] += count
        while sum(map(len, self._epochs)) < first + count:
            self._add_epoch()
        parts = (np.concatenate([getattr(epoch, part.name) for epoch in self._epochs]) for part in fields(TreeBatch))
        return TreeBatch(*parts)[first : first + count]
