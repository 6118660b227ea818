"""A dialogue run's `shards/`: its prepared conversations, in the order of training."""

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
from regdial.gru.alphabet import UNK
from regdial.gru.preparation import Record
from regdial.runs.folder import Run

ANNOTATOR_FILES = ("annotator.json", "lexicon.tsv")  # a model with dials carries the one that measured its text
_FILE = "conversations.parquet"


def _selection(run: Run) -> conversations.Selection:
    if not run.track.reads_conversations:
        return conversations.chats_of(run)
    return conversations.Selection(run.data, "dialogue", run.settings.sources, run.column, run.settings.documents)


def credits(run: Run) -> list[str]:
    return _selection(run).credits()


def _describe_source(name: str, read: int, records: Sequence[Record]) -> dict[str, Any]:
    kept = [record.ids for record in records if record.source == name]
    return {
        "source": name,
        "read": read,
        "kept": len(kept),
        "characters": sum(map(len, kept)),
        "unknown": sum(int(np.count_nonzero(ids == UNK)) for ids in kept),
    }


def _write_records(run: Run) -> None:
    tally: Counter[str] = Counter()
    read, people = conversations.read(_selection(run), run, tally)
    records = preparation.prepare(read, run.settings, tally, people)
    sources = [_describe_source(name, len(found), records) for name, found in read.items()]
    summary = {"sources": sources, "changes": dict(sorted((+tally).items()))}
    with atomic_write(run / "shards") as scratch:
        scratch.mkdir()
        rows = [record._asdict() | {"ids": record.ids.tobytes()} for record in records]
        pq.write_table(pa.Table.from_pylist(rows), scratch / _FILE, compression="zstd")
        if run.settings.turn_dials:
            for name in ANNOTATOR_FILES:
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
    """What `prepare` stored, in the order of training."""
    path = folder / _FILE
    fetch(path)
    if not path.exists() or sha256(path) != read_json(folder / "manifest.json")["sha256"]:
        raise UserError(f"{path} is missing or damaged; run notebook 12_dialogue again.")
    rows = pq.read_table(pa.BufferReader(path.read_bytes())).to_pylist()
    return [Record(row["source"], row["split"], np.frombuffer(row["ids"], np.uint8)) for row in rows]


def of_split(records: Sequence[Record], *splits: str) -> list[np.ndarray]:
    """The ids of each conversation in these splits."""
    return [record.ids for record in records if record.split in splits]
