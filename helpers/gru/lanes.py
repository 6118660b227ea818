"""The GRU's shards, and the lanes that it reads them in: each lane goes on where its last window ended."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..corpus import conversations
from ..errors import UserError
from ..files import aside, read_json, sha256, write_json
from ..reading.records import Conversation
from ..run.folder import Run
from ..tokens.loader import Batch
from . import preparation
from .alphabet import BOS, UNK
from .preparation import Record

STAGE = "dialogue"  # the only one
_FILE = "conversations.parquet"


def _selection(run: Run) -> conversations.Selection:
    if not run.track.reads_conversations:
        return conversations.chats_of(run)
    return conversations.Selection(run.data, "dialogue", run.settings.sources, run.column, run.settings.documents)


def sources_of(run: Run) -> dict[str, dict[str, Any]]:
    return _selection(run).sources()


def credits(run: Run) -> list[str]:
    return _selection(run).credits()


def read_all(run: Run, tally: Counter[str]) -> dict[str, list[Conversation]]:
    return conversations.read(_selection(run), run, tally)


def _write_records(run: Run) -> None:
    tally: Counter[str] = Counter()
    read = read_all(run, tally)
    records = preparation.prepare(read, run.settings, tally)
    sources = []
    for name, found in read.items():
        own = [record for record in records if record.source == name]
        sizes = {"characters": sum(len(r.ids) for r in own), "unknown": sum(int((r.ids == UNK).sum()) for r in own)}
        sources.append({"source": name, "read": len(found), "kept": len(own), **sizes})
    summary = {"sources": sources, "changes": dict(sorted((+tally).items()))}
    with aside(run / "shards") as scratch:
        scratch.mkdir()
        rows = [(source, split, ids.tobytes()) for source, split, ids in records]
        pl.DataFrame(rows, Record._fields, orient="row").write_parquet(scratch / _FILE)
        write_json(scratch / "manifest.json", {"sha256": sha256(scratch / _FILE), **summary})


def prepare(run: Run) -> dict[str, Any]:
    """Bring the run's conversations into `shards/`, unless they are there. Returns what was kept and changed."""
    run.notice_edits("04")
    if not run.done("04"):
        run.begin("04")
        _write_records(run)
        run.finish("04")
    return read_json(run / "shards/manifest.json")


def read_records(folder: Path, fetch: Callable[[Path], None] = lambda path: None) -> list[Record]:
    """What `prepare` stored, easy to hard."""
    fetch(path := folder / _FILE)
    if not path.exists() or sha256(path) != read_json(folder / "manifest.json")["sha256"]:
        raise UserError(f"{path} is missing or damaged; run notebook 12_dialogue again.")
    rows = pl.read_parquet(path, glob=False).rows()
    return [Record(source, split, np.frombuffer(ids, np.uint8)) for source, split, ids in rows]


def of_split(records: Sequence[Record], split: str) -> list[np.ndarray]:
    return [record.ids for record in records if record.split == split]


class LaneLoader:
    """The conversations are dealt to the lanes in turn, so that a batch is all easy or all hard. Nothing is shuffled.

    The lanes lie end to end in one stream, and each comes round to its own start after an epoch.
    """

    def __init__(self, ordered: Sequence[np.ndarray], lanes: int, span: int) -> None:
        self._stream = np.concatenate([ids for lane in range(lanes) for ids in ordered[lane::lanes]])
        self._span, self._length = span, -(-len(self._stream) // lanes)
        self.windows = {STAGE: -(-self._length // span) * lanes}
        self.cursor = {STAGE: 0}  # windows served, over all lanes

    def take(self, stage: str, count: int) -> Batch:
        """The next `span` ids of each of the `count` lanes."""
        along = (self.cursor[stage] // count * self._span + np.arange(self._span)) % self._length
        places = np.arange(count)[:, None] * self._length + along
        self.cursor[stage] += count
        inputs, targets = (self._stream.take(at, mode="wrap").astype(np.int64) for at in (places, places + 1))
        return Batch(inputs, targets, inputs == BOS)
