"""A Llama in 8 bits on ONNX Runtime, as a decoder. It needs no torch. Its graph is made once, in the user's cache."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock

from regdial.decoding.decoder import Ids, log_softmax, pad_for_scoring, room_after
from regdial.errors import UserError, notice
from regdial.files import atomic_write, digest, own_cache
from regdial.llama.config import read_shape

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or importing ONNX Runtime starts reporting to its makers

_GRAPH_VERSION = 2  # raise it when `int8_graph` would write another graph
_GRAPH_FILES = ("graph.onnx", "weights.bin")
_LEAST_READ = 2  # ids of a prompt; one alone takes another kernel, whose rounding could change a seed's text
_SPARE_CAPACITY = 40  # tokens that a cache has room for beyond its longest row, each time that it grows


def _stamp(place: Path, sources: list[Path]) -> bytes:
    """Changes with the sources' sizes and dates, and with any byte of the graph."""
    hashes = []
    for name in _GRAPH_FILES:
        with (place / name).open("rb") as file:
            hashes.append(hashlib.file_digest(file, xxhash.xxh3_64).hexdigest())  # type: ignore[arg-type]
    sizes_and_dates = [(file.stat().st_size, file.stat().st_mtime_ns) for file in sources]
    return digest([hashes, sizes_and_dates]).encode()


def _is_current(place: Path, sources: list[Path]) -> bool:
    needed = [*sources, place / "stamp", *(place / name for name in _GRAPH_FILES)]
    return all(file.is_file() for file in needed) and (place / "stamp").read_bytes() == _stamp(place, sources)


def cached_graph(folder: Path, adapter: Path | None) -> Path:
    """The model's graph, with the adapter merged into it. One that is missing, stale or damaged is made again."""
    sources = [folder / "config.json", *sorted(folder.glob("model*.safetensors"))]
    if adapter:
        sources.append(adapter)
    home = own_cache() / f"int8-{_GRAPH_VERSION}"
    home.mkdir(parents=True, exist_ok=True)
    place = home / digest([str(file.absolute()) for file in sources])[:16]
    with FileLock(f"{place}.lock"):
        if not _is_current(place, sources):
            from regdial.decoding.int8_graph import write_graph  # slow to import, and needed once
            from regdial.llama.weights import weight_reader

            read_weight = weight_reader(folder, adapter)
            action = "Replacing a stale or damaged" if place.exists() else "Making an"
            notice(f"{action} 8-bit copy in {place}. This happens once.")
            with atomic_write(place) as scratch:
                scratch.mkdir()
                write_graph(read_shape(folder), read_weight, *(scratch / name for name in _GRAPH_FILES))
                (scratch / "stamp").write_bytes(_stamp(scratch, sources))
    return place / _GRAPH_FILES[0]


def _shared_length(first: np.ndarray, second: np.ndarray) -> int:
    """How many ids the two begin with in common."""
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


class Int8Decoder:
    def __init__(self, folder: Path, adapter: Path | None = None, threads: int = 0) -> None:
        """With no `threads`, it takes as many as OMP_NUM_THREADS says, or else one for each core."""
        import onnxruntime

        from regdial.decoding.int8_sums import signed_sums_overflow

        self.shape = read_shape(folder)
        self.context = self.shape.context
        self.vocab_size = self.shape.vocab_size
        if self.shape.head_dim % 16:
            raise UserError("the 8-bit decoder needs heads whose size is a multiple of 16; name a device, such as cpu.")
        asked_threads = os.environ.get("OMP_NUM_THREADS", "")
        if not threads and asked_threads.isdecimal():
            threads = int(asked_threads)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to others between steps
        if signed_sums_overflow():  # another CPU may have made the graph; converting its weights is slow
            options.add_session_config_entry("session.x64quantprecision", "1")
        self._session = onnxruntime.InferenceSession(cached_graph(folder, adapter), options, ["CPUExecutionProvider"])
        self._last_prompt = (np.zeros(0, int), self.new_cache(1, 0))  # one value, as two threads may read prompts

    def new_cache(self, rows: int, capacity: int) -> np.ndarray:
        """The keys and the values of each block in turn: (2 * layers, rows, kv_heads, capacity, head_dim)."""
        return np.zeros((2 * self.shape.layers, rows, self.shape.kv_heads, capacity, self.shape.head_dim), np.float32)

    def run(self, ids: np.ndarray, lengths: np.ndarray, wanted: np.ndarray, cache: np.ndarray) -> np.ndarray:
        """Read `ids`, which bring the rows to `lengths`, into `cache`. Returns the logits at the `wanted` places."""
        inputs = {
            "ids": ids.astype(np.int64),
            "wanted": wanted.astype(np.int64),
            "last": (lengths - 1).astype(np.int32),
            "length": np.array([lengths.max()], np.int32),
        }
        binding = self._session.io_binding()
        for name, value in inputs.items():
            binding.bind_cpu_input(name, value)
        logits = np.empty((len(wanted), self.vocab_size), np.float32)
        binding.bind_output(self._session.get_outputs()[0].name, "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        for number, part in enumerate(cache):  # one buffer as input and output, so nothing is copied
            buffer = ("cpu", 0, np.float32, part.shape, part.ctypes.data)
            binding.bind_input(f"cache{number}", *buffer)
            binding.bind_output(f"new_cache{number}", *buffer)
        self._session.run_with_iobinding(binding)
        return logits

    def read_prompt(self, prompt: Ids, cache: np.ndarray) -> np.ndarray:
        """Read one prompt into a `cache` of one row. What it shares with the one before is copied, not computed."""
        ids = np.array(prompt)
        last_ids, last_cache = self._last_prompt
        known = _shared_length(ids[:-_LEAST_READ], last_ids)
        cache[:, :, :, :known] = last_cache[:, :, :, :known]
        logits = self.run(ids[None, known:], np.array([len(ids)]), np.array([len(ids) - known - 1]), cache)
        self._last_prompt = (ids, cache[:, :, :, : len(ids)].copy())
        return logits

    def start(self, prompts: Sequence[Ids], max_tokens: int) -> "Int8Rows":
        return Int8Rows(self, prompts, max_tokens)

    def score(self, prompts: Sequence[Ids], continuations: Sequence[Ids]) -> list[np.ndarray]:
        ids, scored = pad_for_scoring(prompts, continuations, self.context)
        lengths = np.full(len(ids), ids.shape[1])
        logits = self.run(ids, lengths, np.flatnonzero(scored) - 1, self.new_cache(*ids.shape))
        log_probabilities = log_softmax(logits)[np.arange(len(logits)), ids[scored]]
        return np.split(log_probabilities, scored.sum(1).cumsum()[:-1])


class Int8Rows:
    """Each row has a slot in one cache, and the slots in use come first. Dropping a row moves one other at most."""

    def __init__(self, decoder: Int8Decoder, prompts: Sequence[Ids], max_tokens: int) -> None:
        self._decoder = decoder
        self._cache = decoder.new_cache(0, 0)
        self._slots = np.zeros(0, int)
        self._lengths = np.zeros(0, int)
        self._logits = np.zeros((0, decoder.vocab_size), np.float32)
        self._read_ahead: list[tuple[int, np.ndarray]] = []  # ids guessed for a lone row, each with the logits after it
        self.add(prompts, max_tokens)

    def _make_room(self, rows: int, length: int) -> None:
        """Grow the cache, if it cannot hold so many rows of this length."""
        slots = self._cache.shape[1]
        capacity = self._cache.shape[3]
        if rows <= slots and length <= capacity:
            return
        if length > capacity:
            capacity = min(length + max(_SPARE_CAPACITY, length // 4), self._decoder.context)
        used = len(self._slots)
        filled = self._cache[:, :used, :, : self._lengths.max(initial=0)]
        self._cache = self._decoder.new_cache(max(rows, used), capacity)
        self._cache[:, :used, :, : filled.shape[3]] = filled
        self._read_ahead = []

    def add(self, prompts: Sequence[Ids], max_tokens: int) -> None:
        """Start more rows beside those that are growing."""
        self.room = room_after(prompts, max_tokens, self._decoder.context)
        used = len(self._slots)
        lengths = [len(prompt) for prompt in prompts]
        self._make_room(used + len(prompts), max(lengths))
        logits = [self._logits]
        for slot, prompt in enumerate(prompts, used):
            logits.append(self._decoder.read_prompt(prompt, self._cache[:, slot : slot + 1]))
        self._slots = np.append(self._slots, range(used, used + len(prompts)))
        self._lengths = np.append(self._lengths, lengths)
        self._logits = np.concatenate(logits)
        self._read_ahead = []

    def logits(self) -> np.ndarray:
        return self._logits

    def feed(self, ids: np.ndarray, guess: Ids = ()) -> None:
        longest = int(self._lengths.max())
        if len(ids) != len(self._lengths) or longest == self._decoder.context:
            raise ValueError(f"these {len(self._lengths)} rows take one id each, up to {self.room} times")
        if len(ids) == 1:
            self._feed_lone_row(int(ids[0]), guess[: self._decoder.context - longest - 1])
            return
        self._make_room(len(ids), longest + 1)
        self._lengths = self._lengths + 1
        by_slot = np.argsort(self._slots)
        cache = self._cache[:, : len(ids)]
        self._logits = self._decoder.run(np.asarray(ids)[by_slot, None], self._lengths[by_slot], self._slots, cache)

    def _feed_lone_row(self, id_: int, guess: Ids) -> None:
        """Reading the weights takes most of a pass's time, so a pass reads the guess too, almost for nothing.

        While the ids that come are the guessed ones, their logits are known already. This is speculative decoding.
        """
        if self._read_ahead and self._read_ahead[0][0] == id_:
            self._logits = self._read_ahead.pop(0)[1][None]
        else:
            ids = np.array([id_, *guess])
            self._make_room(1, int(self._lengths[0]) + len(ids))
            logits = self._decoder.run(ids[None], self._lengths + len(ids), np.arange(len(ids)), self._cache[:, :1])
            self._logits = logits[:1]
            self._read_ahead = list(zip(guess, logits[1:], strict=True))
        self._lengths = self._lengths + 1

    def keep(self, rows: np.ndarray) -> None:
        self._make_room(len(rows), 0)
        slots = self._slots[rows]
        lengths = self._lengths[rows]
        must_move = np.ones(len(rows), bool)
        must_move[np.unique(slots, return_index=True)[1]] = False  # of a row that forks, one copy stays in place
        must_move |= slots >= len(rows)
        free_slots = np.setdiff1d(range(len(rows)), slots[~must_move])
        for row, free_slot in zip(np.flatnonzero(must_move), free_slots, strict=True):
            for part in self._cache:  # block by block, or NumPy would copy twice for fear of an overlap
                part[free_slot, :, : lengths[row]] = part[slots[row], :, : lengths[row]]
            slots[row] = free_slot
        self._slots = slots
        self._lengths = lengths
        self._logits = self._logits[rows]
        self._read_ahead = []
