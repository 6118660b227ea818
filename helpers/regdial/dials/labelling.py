"""Give every document of a run's corpus its levels, a file at a time on every core, resuming after a kill."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import polars as pl

from regdial.corpus.workers import worker_pool
from regdial.dials.annotator import Annotator
from regdial.files import atomic_write, content_digest, files_under, remove, sha256
from regdial.runs import resuming
from regdial.runs.folder import Run
from regdial.status import with_progress

_WORTH_WORKERS = 20_000_000  # bytes of Parquet; less is labelled sooner than processes start


class _Task(NamedTuple):
    file: Path
    part_folder: Path
    annotator_folder: Path
    annotator_digest: str


@lru_cache(1)
def _load_annotator(folder: Path, digest: str) -> Annotator:
    """Load an annotator once in each worker. `digest` is only for the cache, as the folder's content may change."""
    return Annotator.load(folder)


def _label(task: _Task) -> None:
    annotator = _load_annotator(task.annotator_folder, task.annotator_digest)
    documents = pl.read_parquet(task.file, glob=False)
    labelled = documents.hstack(annotator.annotate(documents["text"]))
    path = task.part_folder / task.file.name
    with atomic_write(path) as scratch:
        labelled.write_parquet(scratch)
    resuming.mark_finished(task.part_folder, [path])


def label_corpus(run: Run) -> None:
    """Write `annotated/`: each file of `corpus/` with the columns of the annotator that is saved in the run."""
    files = [file for file in files_under((run / "corpus").resolve()) if file.suffix == ".parquet"]
    annotator_folder = (run / "annotator").resolve()
    digest = content_digest(run / "annotator")
    folders = resuming.part_folders(run / "annotated", [[digest, file.name, sha256(file)] for file in files])
    tasks = [_Task(file, folder, annotator_folder, digest) for file, folder in zip(files, folders, strict=True)]

    pending = [task for task in tasks if not resuming.read_receipt(task.part_folder)]
    is_small = sum(task.file.stat().st_size for task in pending) < _WORTH_WORKERS
    with worker_pool(1 if is_small else run.settings.workers) as (parallel_map, _):
        results = parallel_map(_label, pending)
        for _ in with_progress(pending, "measuring files"):
            next(results)

    with atomic_write(run / "annotated") as scratch:
        scratch.mkdir()
        for task in tasks:
            (task.part_folder / task.file.name).rename(scratch / task.file.name)
    remove(resuming.work_folder(run / "annotated"))
