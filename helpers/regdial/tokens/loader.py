"""Serve batches from the shards. The whole position is one count of windows for each stage, so a resume is exact."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from regdial.errors import UserError
from regdial.files import read_json, sha256
from regdial.tokens.tokenizer import MODEL, PERSON, Tokenizer

ID_TYPES = {16: "<u2", 32: "<u4"}  # by the manifest's `id_bits`, which is left out at 16 so that its digest stays
NO_TARGET = -100
_VALIDATION_BATCHES = 4  # of each stage
_PREFETCH_BATCHES = 32  # how far ahead the next shard is fetched and verified


@dataclass(frozen=True)
class Batch:
    """Arrays of (windows, time). The labels are shifted here and nowhere else: `targets[t]` follows `inputs[t]`."""

    inputs: np.ndarray
    targets: np.ndarray  # NO_TARGET where the next id is padding, part of a prefix, or in the person's turn of a chat
    starts: np.ndarray  # True where a document begins

    @classmethod
    def of(cls, windows: np.ndarray, tokenizer: Tokenizer) -> Self:
        inputs = windows[:, :-1].astype(np.int64)
        following = windows[:, 1:].astype(np.int64)
        starts = inputs == tokenizer.end
        starts[:, 0] = True
        targets = np.where(np.isin(following, tokenizer.never_written), NO_TARGET, following)

        person = tokenizer.ids[PERSON]
        model = tokenizer.ids[MODEL]
        if (inputs == person).any():
            speaker = _latest_marked(inputs, starts | (inputs == person) | (inputs == model))
            targets[speaker == person] = NO_TARGET
            targets[(speaker == model) & (following == person)] = tokenizer.end  # the model learns to end its turn
        return cls(inputs, targets, starts)

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, windows: slice) -> "Batch":
        return Batch(self.inputs[windows], self.targets[windows], self.starts[windows])

    @property
    def target_count(self) -> int:
        return int((self.targets != NO_TARGET).sum())


@dataclass(frozen=True)
class TreeBatch(Batch):
    """Each document is a trunk and then its branches. A branch is read as if it alone followed the trunk."""

    forks: np.ndarray  # True where a branch begins

    def __getitem__(self, windows: slice | list[int]) -> "TreeBatch":
        return TreeBatch(self.inputs[windows], self.targets[windows], self.starts[windows], self.forks[windows])


@dataclass(frozen=True)
class WeightedBatch(Batch):
    """Each target's loss counts `weights` times. A negative weight makes its token less likely."""

    weights: np.ndarray

    def __getitem__(self, windows: slice) -> "WeightedBatch":
        return WeightedBatch(self.inputs[windows], self.targets[windows], self.starts[windows], self.weights[windows])


def first_fit(lengths: Sequence[int], context: int) -> list[tuple[int, int]]:
    """Put each text in the first window with room for it. Returns each one's window, and its first position there."""
    used = np.zeros(len(lengths), int)
    places = []
    for length in lengths:
        window = int(np.argmax(used + length <= context))
        places.append((window, int(used[window])))
        used[window] += length
    return places


def _latest_marked(ids: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """For each place in each window, find the last marked id up to there."""
    places = np.where(marked, np.arange(ids.shape[1]), 0)
    return np.take_along_axis(ids, np.maximum.accumulate(places, axis=1), axis=1)


class Loader:
    """Each epoch of a stage visits its files in a new order, and each file's windows in a new order."""

    def __init__(self, folder: Path, tokenizer: Tokenizer, fetch: Callable[[Path], None] = lambda path: None) -> None:
        manifest = read_json(folder / "manifest.json")
        self._folder = folder
        self._tokenizer = tokenizer
        self._fetch = fetch
        self._stages = manifest["stages"]
        self._seed = manifest["seed"]
        self.context = manifest["context"]
        self.windows = {name: sum(file["windows"] for file in stage["train"]) for name, stage in self._stages.items()}
        self.cursor = dict.fromkeys(self._stages, 0)  # windows served from each stage
        self.digests = [stage["train"][0]["sha256"] for stage in self._stages.values()]  # of each one's first file
        self._id_type = ID_TYPES[manifest.get("id_bits", 16)]
        self._reader = ThreadPoolExecutor(1)
        self._opened: dict[str, Future[np.ndarray]] = {}  # the file asked for last comes last

    def take(self, stage: str, count: int) -> Batch:
        """Serve the next `count` windows of `stage`, which starts over, reshuffled, when it runs out."""
        pieces = []
        until = self.cursor[stage] + count
        while self.cursor[stage] < until:
            position = self.cursor[stage]
            entry, rows_left = self._locate(stage, position)
            rows = rows_left[: until - position]
            pieces.append(self._open(entry).result()[rows])
            if len(rows_left) < _PREFETCH_BATCHES * count:
                next_entry, _ = self._locate(stage, position + len(rows_left))
                self._open(next_entry)
            self.cursor[stage] += len(rows)
        return Batch.of(np.concatenate(pieces), self._tokenizer)

    def validation(self, stage: str, most_windows: int) -> Batch:
        windows = self._read(self._stages[stage]["validation"])
        return Batch.of(windows[:most_windows], self._tokenizer)

    def validation_by_stage(self, batch_windows: int) -> dict[str, Batch]:
        return {stage: self.validation(stage, _VALIDATION_BATCHES * batch_windows) for stage in self.windows}

    def _locate(self, stage: str, position: int) -> tuple[dict[str, Any], np.ndarray]:
        """Find the file that holds window number `position` of a stage's endless order, and its rows from there on."""
        epoch, offset = divmod(position, self.windows[stage])
        files = self._stages[stage]["train"]
        epoch_seed = [self._seed, list(self._stages).index(stage), epoch]
        for number in np.random.RandomState(epoch_seed).permutation(len(files)):
            if offset < files[number]["windows"]:
                break
            offset -= files[number]["windows"]
        rows = np.random.RandomState([*epoch_seed, number]).permutation(files[number]["windows"])
        return files[number], rows[offset:]

    def _open(self, entry: dict[str, Any]) -> Future[np.ndarray]:
        """Start reading a file, unless it is one of the two asked for last."""
        name = entry["file"]
        future = self._opened.pop(name, None) or self._reader.submit(self._read, entry)
        self._opened[name] = future
        if len(self._opened) > 2:
            oldest = next(iter(self._opened))
            del self._opened[oldest]
        return future

    def _read(self, entry: dict[str, Any]) -> np.ndarray:
        path = self._folder / entry["file"]
        self._fetch(path)
        if not path.exists() or sha256(path) != entry["sha256"]:
            raise UserError(f"{path} is missing or damaged; run notebook 04_tokenization again.")
        return np.fromfile(path, self._id_type).reshape(-1, self.context + 1)
