"""A Llama in 8 bits on ONNX Runtime, as a decoder. It needs no torch. Its graph is made once, in the user's cache."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock

from regdial.decoding.decoder import Ids, joined, log_softmax, room_after
from regdial.errors import UserError, notice
from regdial.files import atomic_write, digest, own_cache
from regdial.llama.config import read_shape

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or importing ONNX Runtime starts reporting to its makers

_VERSION = 2  # of the graph; raise it when `int8_graph` would write another
_LEAST_READ = 2  # ids of a prompt; one alone takes another kernel, whose rounding could change a seed's text
_FILES = ("graph.onnx", "weights.bin")


def _stamp(place: Path, sources: list[Path]) -> bytes:
    """Changes with the sources' sizes and dates, and with any byte of the graph."""
    made = []
    for name in _FILES:
        with (place / name).open("rb") as file:
            made.append(hashlib.file_digest(file, xxhash.xxh3_64).hexdigest())  # type: ignore[arg-type]
    return digest([made, [(file.stat().st_size, file.stat().st_mtime_ns) for file in sources]]).encode()


def cached_graph(folder: Path, adapter: Path | None) -> Path:
    """The model's graph, with the adapter merged into it. One that is missing, stale or damaged is made again."""
    sources = [folder / "config.json", *sorted(folder.glob("model*.safetensors")), *([adapter] if adapter else [])]
    home = own_cache() / f"int8-{_VERSION}"
    place = home / digest([str(file.absolute()) for file in sources])[:16]
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{place}.lock"):
        whole = all(file.is_file() for file in (*sources, *(place / name for name in (*_FILES, "stamp"))))
        if not whole or (place / "stamp").read_bytes() != _stamp(place, sources):
            from regdial.decoding.int8_graph import write_graph
            from regdial.llama.weights import weight_reader  # slow to import, and needed once

            weight = weight_reader(folder, adapter)
            notice(f"{'Replacing a stale or damaged' if place.exists() else 'Making an'} 8-bit copy in {place}.")
            with atomic_write(place) as scratch:
                scratch.mkdir()
                write_graph(read_shape(folder), weight, *(scratch / name for name in _FILES))
                (scratch / "stamp").write_bytes(_stamp(scratch, sources))
    return place / _FILES[0]


class Int8Decoder:
    def __init__(self, folder: Path, adapter: Path | None = None, threads: int = 0) -> None:
        """With no `threads`, as many as OMP_NUM_THREADS says, or else one for each core."""
        import onnxruntime

        self.shape = read_shape(folder)
        self.context, self.vocab_size = self.shape.context, self.shape.vocab_size
        if self.shape.head_dim % 16:
            raise UserError("the 8-bit decoder needs heads whose size is a multiple of 16; name a device, such as cpu.")
        options, asked = onnxruntime.SessionOptions(), os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = threads or (int(asked) if asked.isdecimal() else 0)
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to others between steps
        options.add_session_config_entry("session.x64quantprecision", "1")  # for a graph that another CPU made
        self._session = onnxruntime.InferenceSession(cached_graph(folder, adapter), options, ["CPUExecutionProvider"])
        self._last = np.zeros(0, int), self.new_cache(1, 0)

    def new_cache(self, rows: int, capacity: int) -> np.ndarray:
        """The keys and the values of each block in turn."""
        return np.zeros((2 * self.shape.layers, rows, self.shape.kv_heads, capacity, self.shape.head_dim), np.float32)

    def run(self, ids: np.ndarray, lengths: np.ndarray, wanted: np.ndarray, cache: np.ndarray) -> np.ndarray:
        """Read `ids`, which bring the rows to `lengths`, into `cache`; gives the logits at the `wanted` places."""
        bound = self._session.io_binding()
        given = {"ids": ids.astype(np.int64), "wanted": wanted.astype(np.int64), "last": (lengths - 1).astype(np.int32)}
        given["length"] = np.array([lengths.max()], np.int32)
        for name, value in given.items():
            bound.bind_cpu_input(name, value)
        logits = np.empty((len(wanted), self.vocab_size), np.float32)
        bound.bind_output(self._session.get_outputs()[0].name, "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        for number, part in enumerate(cache):  # one buffer as input and output, so nothing is copied
            buffer = "cpu", 0, np.float32, part.shape, part.ctypes.data
            bound.bind_input(f"cache{number}", *buffer)
            bound.bind_output(f"new_cache{number}", *buffer)
        self._session.run_with_iobinding(bound)
        return logits

    def read(self, prompt: Ids, cache: np.ndarray) -> np.ndarray:
        """Read one prompt into a `cache` of one row. What it shares with the one before is copied, not computed."""
        ids, (last_ids, last_cache) = np.array(prompt), self._last
        most = max(min(len(last_ids), len(ids) - _LEAST_READ), 0)
        known = int(np.argmin(np.append(ids[:most] == last_ids[:most], False)))
        cache[:, :, :, :known] = last_cache[:, :, :, :known]
        logits = self.run(ids[None, known:], np.array([len(ids)]), np.array([len(ids) - known - 1]), cache)
        self._last = ids, cache[:, :, :, : len(ids)].copy()
        return logits

    def start(self, prompts: Sequence[Ids], max_tokens: int) -> "_Rows":
        return _Rows(self, prompts, max_tokens)

    def score(self, prompts: Sequence[Ids], continuations: Sequence[Ids]) -> list[np.ndarray]:
        ids, scored = joined(prompts, continuations, self.context)
        lengths, cache = np.full(len(ids), ids.shape[1]), self.new_cache(*ids.shape)
        chances = log_softmax(self.run(ids, lengths, np.flatnonzero(scored) - 1, cache))
        return np.split(chances[np.arange(len(chances)), ids[scored]], scored.sum(1).cumsum()[:-1])


class _Rows:
    """Each row has a slot in one cache, and those in use come first. Dropping a row moves one other at most."""

    def __init__(self, decoder: Int8Decoder, prompts: Sequence[Ids], max_tokens: int) -> None:
        self._decoder, self._cache = decoder, decoder.new_cache(0, 0)
        self._slots, self._lengths = np.zeros(0, int), np.zeros(0, int)
        self._logits = np.zeros((0, decoder.vocab_size), np.float32)
        self.add(prompts, max_tokens)

    def _make_room(self, rows: int, capacity: int) -> None:
        used = len(self._slots)
        if rows > self._cache.shape[1] or capacity > self._cache.shape[3]:
            filled = self._cache[:, :used, :, : self._lengths.max(initial=0)]
            self._cache = self._decoder.new_cache(max(rows, used), max(capacity, self._cache.shape[3]))
            self._cache[:, :used, :, : filled.shape[3]] = filled

    def add(self, prompts: Sequence[Ids], max_tokens: int) -> None:
        self.room, used = room_after(prompts, max_tokens, self._decoder.context), len(self._slots)
        lengths, logits = list(map(len, prompts)), [self._logits]
        self._make_room(used + len(prompts), max(lengths) + self.room)
        for slot, prompt in enumerate(prompts, used):
            logits.append(self._decoder.read(prompt, self._cache[:, slot : slot + 1]))
        self._slots = np.append(self._slots, range(used, used + len(prompts)))
        self._lengths, self._logits = np.append(self._lengths, lengths), np.concatenate(logits)

    def logits(self) -> np.ndarray:
        return self._logits

    def feed(self, ids: np.ndarray) -> None:
        if len(ids) != len(self._lengths) or self._lengths.max() == self._cache.shape[3]:
            raise ValueError(f"these {len(self._lengths)} rows take one id each, up to {self.room} times")
        self._lengths, by_slot = self._lengths + 1, np.argsort(self._slots)
        self._logits = self._decoder.run(
            np.asarray(ids)[by_slot, None], self._lengths[by_slot], self._slots, self._cache[:, : len(ids)]
        )

    def keep(self, rows: np.ndarray) -> None:
        self._make_room(len(rows), 0)
        slots, lengths = self._slots[rows], self._lengths[rows]
        moves = np.ones(len(rows), bool)
        moves[np.unique(slots, return_index=True)[1]] = False
        moves |= slots >= len(rows)
        for row, free in zip(np.flatnonzero(moves), np.setdiff1d(range(len(rows)), slots[~moves]), strict=True):
            for part in self._cache:  # block by block, or NumPy would copy twice for fear of an overlap
                part[free, :, : lengths[row]] = part[slots[row], :, : lengths[row]]
            slots[row] = free
        self._slots, self._lengths, self._logits = slots, lengths, self._logits[rows]
