"""The GRU's shards, and the lanes that it reads them in: each lane goes on where its last window ended."""

import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from regdial.corpus import conversations
from regdial.dials.lexicon import SHIPPED
from regdial.errors import UserError
from regdial.files import atomic_write, read_json, sha256, write_json
from regdial.gru import preparation
from regdial.gru.alphabet import BOS, SYMBOLS, UNK
from regdial.gru.latches import Hints
from regdial.gru.preparation import Record
from regdial.runs.folder import Run
from regdial.tokens.loader import Batch

STAGE = "dialogue"  # the only one
ANNOTATOR = ("annotator.json", "lexicon.tsv")  # a model with dials carries the one that measured its text
_FILE = "conversations.parquet"


def _selection(run: Run) -> conversations.Selection:
    if not run.track.reads_conversations:
        return conversations.chats_of(run)
    return conversations.Selection(run.data, "dialogue", run.settings.sources, run.column, run.settings.documents)


def sources_of(run: Run) -> dict[str, dict[str, Any]]:
    return _selection(run).sources()


def credits(run: Run) -> list[str]:
    return _selection(run).credits()


def _write_records(run: Run) -> None:
    tally: Counter[str] = Counter()
    read, people = conversations.read(_selection(run), run, tally)
    records = preparation.prepare(read, run.settings, tally, people)
    sources = []
    for name, found in read.items():
        own = [record for record in records if record.source == name]
        sizes = {"characters": sum(len(r.ids) for r in own), "unknown": sum(int((r.ids == UNK).sum()) for r in own)}
        sources.append({"source": name, "read": len(found), "kept": len(own), **sizes})
    summary = {"sources": sources, "changes": dict(sorted((+tally).items()))}
    with atomic_write(run / "shards") as scratch:
        scratch.mkdir()
        rows = [record._asdict() | {"ids": record.ids.tobytes()} for record in records]
        pq.write_table(pa.Table.from_pylist(rows), scratch / _FILE, compression="zstd")
        for name in ANNOTATOR if run.settings.turn_dials else ():
            shutil.copyfile(SHIPPED / name, scratch / name)
        write_json(scratch / "manifest.json", {"sha256": sha256(scratch / _FILE), **summary})


def prepare(run: Run) -> dict[str, Any]:
    """Bring the run's conversations into `shards/`, unless they are there. Returns what was kept and changed."""
    run.refresh_digests("04")
    if not run.done("04"):
        run.refuse_if_kept("04")
        run.begin("04")
        _write_records(run)
        run.finish("04")
    return read_json(run / "shards/manifest.json")


def read_records(folder: Path, fetch: Callable[[Path], None] = lambda path: None) -> list[Record]:
    """What `prepare` stored, easy to hard."""
    fetch(path := folder / _FILE)
    if not path.exists() or sha256(path) != read_json(folder / "manifest.json")["sha256"]:
        raise UserError(f"{path} is missing or damaged; run notebook 12_dialogue again.")
    rows = pq.read_table(pa.BufferReader(path.read_bytes())).to_pylist()
    return [Record(row["source"], row["split"], np.frombuffer(row["ids"], np.uint8)) for row in rows]


def of_split(records: Sequence[Record], split: str, *more: str) -> list[np.ndarray]:
    return [record.ids for record in records if record.split in (split, *more)]


class LaneLoader:
    """The conversations are dealt to the lanes in turn, so that a batch is all easy or all hard. Nothing is shuffled.

    The lanes lie end to end in one stream, and each comes round to its own start after an epoch.
    """

    def __init__(self, ordered: Sequence[np.ndarray], lanes: int, span: int, hints: float = 0, steps: int = 1) -> None:
        self._stream = np.concatenate([ids for lane in range(lanes) for ids in ordered[lane::lanes]])
        self._span, self._length = span, -(-len(self._stream) // lanes)
        self._hints = Hints(self._stream, hints, steps) if hints else None
        self.windows = {STAGE: -(-self._length // span) * lanes}
        self.cursor = {STAGE: 0}  # windows served, over all lanes

    def take(self, stage: str, count: int) -> Batch:
        """The next `span` ids of each of the `count` lanes. A level is never a target: the text after it is."""
        step = self.cursor[stage] // count
        places = np.arange(count)[:, None] * self._length + (step * self._span + np.arange(self._span)) % self._length
        self.cursor[stage] += count
        inputs, following = self._stream.take(places, mode="wrap").astype(np.int64), places + 1
        while (is_level := (targets := self._stream.take(following, mode="wrap")) >= len(SYMBOLS)).any():
            following += is_level
        if self._hints:
            targets = self._hints.among(targets, following, step)
        return Batch(inputs, targets.astype(np.int64), inputs == BOS)
