"""Serve batches from the shards. The whole position is one count of windows for each stage, so a resume is exact."""

from collections.abc import Callable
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
_PREFETCH_BATCHES = 32  # how far ahead the next shard is fetched and verified


@dataclass(frozen=True)
class Batch:
    """Arrays of (windows, time). The labels are shifted here and nowhere else: `targets[t]` follows `inputs[t]`."""

    inputs: np.ndarray
    targets: np.ndarray  # NO_TARGET where the next id is padding, part of a prefix, or in the person's turn of a chat
    starts: np.ndarray  # True where a document begins

    @classmethod
    def of(cls, windows: np.ndarray, tokenizer: Tokenizer) -> Self:
        inputs, following = windows[:, :-1].astype(np.int64), windows[:, 1:].astype(np.int64)
        starts = inputs == tokenizer.end
        starts[:, 0] = True
        targets = np.where(np.isin(following, tokenizer.never_written), NO_TARGET, following)
        if (asking := inputs == tokenizer.ids[PERSON]).any():
            marks = (starts | asking | (inputs == tokenizer.ids[MODEL])) * np.arange(inputs.shape[1])
            opener = np.take_along_axis(inputs, np.maximum.accumulate(marks, axis=1), axis=1)  # of each id's turn
            targets[opener == tokenizer.ids[PERSON]] = NO_TARGET
            targets[(opener == tokenizer.ids[MODEL]) & (following == tokenizer.ids[PERSON])] = tokenizer.end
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


class Loader:
    """Each epoch of a stage visits its files in a new order, and each file's windows in a new order."""

    def __init__(self, folder: Path, tokenizer: Tokenizer, fetch: Callable[[Path], None] = lambda path: None) -> None:
        manifest = read_json(folder / "manifest.json")
        self._folder, self._tokenizer, self._fetch = folder, tokenizer, fetch
        self._stages, self._seed, self.context = manifest["stages"], manifest["seed"], manifest["context"]
        self.windows = {name: sum(file["windows"] for file in stage["train"]) for name, stage in self._stages.items()}
        self.cursor = dict.fromkeys(self._stages, 0)  # windows served from each stage
        self._id_type = ID_TYPES[manifest.get("id_bits", 16)]
        self._reader = ThreadPoolExecutor(1)
        self._opened: dict[str, Future[np.ndarray]] = {}

    def _read(self, entry: dict[str, Any]) -> np.ndarray:
        path = self._folder / entry["file"]
        self._fetch(path)
        if not path.exists() or sha256(path) != entry["sha256"]:
            raise UserError(f"{path} is missing or damaged; run notebook 04_tokenization again.")
        return np.fromfile(path, self._id_type).reshape(-1, self.context + 1)

    def _open(self, entry: dict[str, Any]) -> Future[np.ndarray]:
        """Start reading a file, unless it is one of the two asked for last."""
        opened = self._opened.pop(entry["file"], None) or self._reader.submit(self._read, entry)
        self._opened = {**dict(list(self._opened.items())[-1:]), entry["file"]: opened}
        return opened

    def _ahead(self, stage: str, position: int) -> tuple[dict[str, Any], np.ndarray]:
        """The file that holds window number `position` of a stage's endless order, and its windows from there on."""
        epoch, offset = divmod(position, self.windows[stage])
        files, key = self._stages[stage]["train"], [self._seed, list(self._stages).index(stage), epoch]
        for number in np.random.RandomState(key).permutation(len(files)):
            if offset < files[number]["windows"]:
                break
            offset -= files[number]["windows"]
        return files[number], np.random.RandomState([*key, number]).permutation(files[number]["windows"])[offset:]

    def take(self, stage: str, count: int) -> Batch:
        """The next `count` windows of `stage`, which starts over, reshuffled, when it runs out."""
        pieces, until = [], self.cursor[stage] + count
        while self.cursor[stage] < until:
            entry, order = self._ahead(stage, self.cursor[stage])
            pieces.append(self._open(entry).result()[order[: until - self.cursor[stage]]])
            if len(order) < _PREFETCH_BATCHES * count:
                self._open(self._ahead(stage, self.cursor[stage] + len(order))[0])
            self.cursor[stage] += len(pieces[-1])
        return Batch.of(np.concatenate(pieces), self._tokenizer)

    def validation(self, stage: str, most_windows: int) -> Batch:
        return Batch.of(self._read(self._stages[stage]["validation"])[:most_windows], self._tokenizer)
