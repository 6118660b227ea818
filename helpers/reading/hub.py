"""Datasets on the Hugging Face Hub, streamed shard by shard at a revision that a run keeps."""

import atexit
import gc
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UserError, notice
from ..files import content_digest, read_json, write_json
from .corpora import unmarked
from .records import Row, rows_of

_MAX_PIECES = 64  # of one dataset: each costs requests, and a free account has 1,000 in five minutes
_BATCH_ROWS = 1000
_PAUSES = (2, 10, 30)  # seconds before each new try at a stream that broke


class Dataset(NamedTuple):
    """One split of a dataset, as `hf:OWNER/NAME[:CONFIG[:SPLIT]][@REVISION]` spells it."""

    repo: str
    config: str
    split: str
    revision: str

    @classmethod
    def spelled(cls, spelling: str) -> "Dataset":
        if not (found := re.fullmatch(r"hf:(\w[\w.-]*/[\w.-]+)(?::([^:@]*))?(?::([^:@]+))?(?:@(\S+))?", spelling)):
            raise UserError(f"{spelling} is not a Hub dataset; write hf:OWNER/NAME, or hf:OWNER/NAME:CONFIG:SPLIT.")
        return cls(found[1], found[2] or "", found[3] or "train", found[4] or "")


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    """The Hub client's errors share no base class across its versions."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        cure = "check the name, the connection and HF_TOKEN, then run again"
        raise UserError(f"hf:{repo} cannot be read ({cause}); {cure}.") from None


def pin(dataset: Dataset, record: Path) -> Dataset:
    """`dataset` at the commit noted in the file `record`, where it is noted the first time."""
    from huggingface_hub import HfApi

    if Path(dataset.repo).is_dir():  # `datasets` prefers a folder of that name to the Hub
        return dataset._replace(revision=content_digest(Path(dataset.repo)))
    known, asked = read_json(record) if record.exists() else {}, f"{dataset.repo}@{dataset.revision or 'main'}"
    if asked not in known:
        with _explained(dataset.repo):
            known[asked] = HfApi().dataset_info(dataset.repo, revision=dataset.revision or None, timeout=30).sha
        write_json(record, known)
    return dataset._replace(revision=known[asked])


def _let_arrow_finish() -> None:
    """Arrow reads ahead on threads of its own, and aborts the process if one calls Python while that shuts down."""
    gc.collect()
    for _ in range(60):
        time.sleep(0.5)
        ours = {thread.ident for thread in threading.enumerate() if not thread.name.startswith("Dummy")}
        if ours >= sys._current_frames().keys():
            return


@cache
def _stream(dataset: Dataset) -> Any:
    from datasets import load_dataset

    atexit.unregister(_let_arrow_finish)
    atexit.register(_let_arrow_finish)
    with _explained(dataset.repo):
        repo, config, split, revision = dataset
        return load_dataset(repo, config or None, split=split, revision=revision, streaming=True)


def count_pieces(dataset: Dataset) -> int:
    """Into how many pieces the dataset's shards are dealt."""
    return min(_stream(dataset).num_shards, _MAX_PIECES)


def _records(dataset: Dataset, index: int) -> Iterator[dict]:
    """Read as Arrow, which is much faster than row by row and leaves images and sound undecoded."""
    piece = _stream(dataset).shard(count_pieces(dataset), index)
    rows = _BATCH_ROWS if piece.features else 1  # undeclared types, as in CSV, may differ within a batch
    for batch in piece.with_format("arrow").iter(rows):
        yield from batch.to_pylist()


def piece_records(dataset: Dataset, index: int) -> Iterator[tuple[str, Any]]:
    """The place and record of each row in one piece. A stream that breaks is opened again, and goes on where it was."""
    number, pauses = 0, iter(_PAUSES)
    with _explained(dataset.repo):
        while True:
            try:
                for record in islice(_records(dataset, index), number, None):
                    number, pauses = number + 1, iter(_PAUSES)
                    yield f"hf:{dataset.repo} shard {index} row {number}", record
                return
            except Exception as error:
                if isinstance(error, ValueError | TypeError | MemoryError) or (pause := next(pauses, None)) is None:
                    raise  # the data is at fault, or the Hub stays away
                notice(f"hf:{dataset.repo} broke off ({type(error).__name__}); trying again in {pause} s.")
                time.sleep(pause)


def piece_rows(dataset: Dataset, index: int, column: str, max_chars: int) -> Iterator[Row]:
    """The rows of one piece. A conversation gives a row for each turn."""
    for row in rows_of(piece_records(dataset, index), column, max_chars, f"hf:{dataset.repo}"):
        yield from (row._replace(text=text) for text in unmarked(row.text))
