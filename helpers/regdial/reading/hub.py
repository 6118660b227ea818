"""Datasets on the Hugging Face Hub, streamed shard by shard at a revision that a run keeps."""

import atexit
import gc
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from regdial.errors import UserError, notice
from regdial.files import content_digest, read_json, write_json
from regdial.reading.corpora import split_hub_text
from regdial.reading.downloads import Unavailable
from regdial.reading.messages import Message, Reading
from regdial.reading.records import record_messages
from regdial.reading.tidying import tidy_messages

_MAX_PIECES = 64  # of one dataset: each costs requests, and a free account has 1,000 in five minutes
_BATCH_ROWS = 1000
_WINDOW_SECONDS = 300  # of the Hub's rate limit
_PAUSES = (1, 4, 15, 60, 240)  # seconds before each new try; together they outlast one window
_T = TypeVar("_T")


class Dataset(NamedTuple):
    """One split of a dataset, as `hf:OWNER/NAME[:CONFIG[:SPLIT]][@REVISION]` spells it."""

    repo: str
    config: str
    split: str
    revision: str

    @classmethod
    def parse(cls, spelling: str) -> "Dataset":
        found = re.fullmatch(r"hf:(\w[\w.-]*/[\w.-]+)(?::([^:@]*))?(?::([^:@]+))?(?:@(\S+))?", spelling)
        if not found:
            raise UserError(f"{spelling} is not a Hub dataset; write hf:OWNER/NAME, or hf:OWNER/NAME:CONFIG:SPLIT.")
        repo, config, split, revision = found.groups(default="")
        return cls(repo, config, split or "train", revision)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """`error` and all that led to it, even where `raise ... from None` has hidden that."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _replies(error: Exception) -> list[Any]:
    """The Hub's replies behind `error`. The clients' errors share no class across their versions."""
    replies = (getattr(cause, "response", None) for cause in _causes(error))
    return [reply for reply in replies if reply is not None]


def _is_lasting(error: Exception) -> bool:
    """Whether the name or the data is wrong. `datasets` 4.0 reports an outage as a missing file, so ask the causes."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    statuses = [reply.status_code for reply in _replies(error)]
    if any(status in (408, 429) or status >= 500 for status in statuses):
        return False
    if any(isinstance(cause, LocalEntryNotFoundError) for cause in _causes(error)):  # the Hub was not reached
        return False
    refused = getattr(error, "response", None) is not None and statuses[0] >= 400
    return refused or isinstance(error, ValueError | TypeError | FileNotFoundError | ImportError)


def _rate_limit_seconds(error: Exception) -> int:
    """How long until the rate limit's window is over, if the Hub said so."""
    for reply in _replies(error):
        if reply.status_code != 429:
            continue
        if left := re.search(r"\bt=(\d+)", reply.headers.get("RateLimit", "")):
            return min(int(left[1]), _WINDOW_SECONDS) + 1
    return 0


def _pause_or_refuse(repo: str, error: Exception, pauses: Iterator[float]) -> None:
    """Wait if another try may work, or else raise one line."""
    if isinstance(error, UserError | MemoryError):
        raise error
    lasting = _is_lasting(error)
    pause = None if lasting else next(pauses, None)
    if pause is None:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        cure = "check the name, the connection and HF_TOKEN, then run again"
        kind = UserError if lasting else Unavailable
        raise kind(f"hf:{repo} cannot be read ({cause}); {cure}.") from None
    pause = max(pause, _rate_limit_seconds(error))
    notice(f"hf:{repo} broke off ({type(error).__name__}); trying again in {pause} s.")
    time.sleep(pause)


def _with_retries(repo: str, call: Callable[[], _T], first_contact: bool = False) -> _T:
    """Neither client retries every request. At `first_contact`, no reply at all is likely to mean no internet."""
    pauses = iter(_PAUSES)
    short_pauses = iter(_PAUSES[:3])
    while True:
        try:
            return call()
        except Exception as error:
            offline = first_contact and not _replies(error)
            _pause_or_refuse(repo, error, short_pauses if offline else pauses)


def pin(dataset: Dataset, record: Path) -> Dataset:
    """`dataset` at the commit noted in the file `record`, where it is noted the first time."""
    from huggingface_hub import HfApi

    if Path(dataset.repo).is_dir():  # `datasets` prefers a folder of that name to the Hub
        return dataset._replace(revision=content_digest(Path(dataset.repo)))
    known = read_json(record) if record.exists() else {}
    asked = f"{dataset.repo}@{dataset.revision or 'main'}"
    if asked not in known:
        facts = partial(HfApi().dataset_info, dataset.repo, revision=dataset.revision or None, timeout=30)
        known[asked] = _with_retries(dataset.repo, facts, first_contact=True).sha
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
    repo, config, split, revision = dataset
    return _with_retries(
        repo, lambda: load_dataset(repo, config or None, split=split, revision=revision, streaming=True)
    )


def count_pieces(dataset: Dataset) -> int:
    """Into how many pieces the dataset's shards are dealt."""
    return min(_stream(dataset).num_shards, _MAX_PIECES)


def _stream_records(dataset: Dataset, index: int, skipped: int) -> Iterator[dict]:
    """Read as Arrow, which is much faster than row by row and leaves images and sound undecoded."""
    piece = _stream(dataset).shard(count_pieces(dataset), index)
    if piece.features:
        tables = piece.with_format("arrow").iter(_BATCH_ROWS)
    else:  # undeclared types, as in CSV, differ from chunk to chunk, and the public `iter` would join the chunks
        tables = (table for _, table in piece._ex_iterable.iter_arrow())
    for table in tables:
        for start in range(skipped, len(table), _BATCH_ROWS):
            yield from table.slice(start, _BATCH_ROWS).to_pylist()
        skipped = max(0, skipped - len(table))


def piece_records(dataset: Dataset, index: int) -> Iterator[tuple[str, Any]]:
    """The place and record of each row in one piece. A stream that breaks is opened again, and goes on where it was."""
    number = 0
    pauses = iter(_PAUSES)
    while True:
        before = number
        try:
            for number, record in enumerate(_stream_records(dataset, index, before), before + 1):
                yield f"hf:{dataset.repo} shard {index} row {number}", record
            return
        except Exception as error:
            if number > before:  # the last try got somewhere, so this is a new outage
                pauses = iter(_PAUSES)
            _pause_or_refuse(dataset.repo, error, pauses)


def piece_messages(dataset: Dataset, index: int, reading: Reading) -> Iterator[Message]:
    """The messages of one piece. A conversation gives one for each turn."""
    messages = record_messages(piece_records(dataset, index), reading, f"hf:{dataset.repo}", "records")
    for message in tidy_messages(messages, reading, stored=False):
        for text in split_hub_text(message.text):
            yield message if text is message.text else replace(message, text=text)
