"""A Llama in 8 bits on ONNX Runtime, as a decoder. It needs no torch. Its graph is made once, in the user's cache."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock
from platformdirs import user_cache_path

from ..errors import UserError, notice
from ..files import aside, digest
from ..llama.config import read_shape
from ..llama.weights import weight_reader
from .decoder import Ids, joined, log_softmax, room_after

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or importing ONNX Runtime starts reporting to its makers

_VERSION = 1  # of the graph; raise it when `int8_graph` would write another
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
    home = Path(os.environ.get("REGDIAL_CACHE") or user_cache_path("regdial")) / f"int8-{_VERSION}"
    place = home / digest([str(file.absolute()) for file in sources])[:16]
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{place}.lock"):
        whole = all(file.is_file() for file in (*sources, *(place / name for name in (*_FILES, "stamp"))))
        if not whole or (place / "stamp").read_bytes() != _stamp(place, sources):
            from .int8_graph import write_graph

            weight = weight_reader(folder, adapter)
            notice(f"{'Replacing a stale or damaged' if place.exists() else 'Making an'} 8-bit copy in {place}.")
            with aside(place) as scratch:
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
        self._session = onnxruntime.InferenceSession(cached_graph(folder, adapter), options, ["CPUExecutionProvider"])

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

    def start(self, prompts: Sequence[Ids], max_tokens: int) -> "_Rows":
        return _Rows(self, prompts, room_after(prompts, max_tokens, self.context))

    def score(self, prompts: Sequence[Ids], continuations: Sequence[Ids]) -> list[np.ndarray]:
        ids, scored = joined(prompts, continuations, self.context)
        lengths, cache = np.full(len(ids), ids.shape[1]), self.new_cache(*ids.shape)
        chances = log_softmax(self.run(ids, lengths, np.flatnonzero(scored) - 1, cache))
        return np.split(chances[np.arange(len(chances)), ids[scored]], scored.sum(1).cumsum()[:-1])


class _Rows:
    def __init__(self, decoder: Int8Decoder, prompts: Sequence[Ids], room: int) -> None:
        ids, _ = joined(prompts, [[]] * len(prompts), decoder.context)
        self._decoder, self.room, self._lengths = decoder, room, np.array(list(map(len, prompts)))
        self._cache = decoder.new_cache(len(ids), ids.shape[1] + room)
        ends = np.arange(len(ids)) * ids.shape[1] + self._lengths - 1
        self._logits = decoder.run(ids, self._lengths, ends, self._cache)

    def logits(self) -> np.ndarray:
        return self._logits

    def feed(self, ids: np.ndarray) -> None:
        if len(ids) != len(self._lengths) or self._lengths.max() == self._cache.shape[3]:
            raise ValueError(f"these {len(self._lengths)} rows take one id each, up to {self.room} times")
        self._lengths = self._lengths + 1
        self._logits = self._decoder.run(np.asarray(ids)[:, None], self._lengths, np.arange(len(ids)), self._cache)

    def keep(self, rows: np.ndarray) -> None:
        filled = self._cache[:, :, :, : self._lengths.max()]
        moved = np.arange(len(rows))
        if len(rows) == len(self._lengths):
            moved = moved[moved != rows]
        else:
            self._cache = self._decoder.new_cache(len(rows), self._cache.shape[3])
        for new, old in zip(self._cache, filled, strict=True):  # block by block, which stays in the processor's cache
            new[moved, :, : old.shape[2]] = old[np.asarray(rows)[moved]]
        self._lengths, self._logits = self._lengths[rows], self._logits[rows]
