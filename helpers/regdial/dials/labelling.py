"""Give every document of a run's corpus its levels, a file at a time on every core, resuming after a kill."""

from functools import lru_cache, partial
from pathlib import Path

import polars as pl

from regdial.corpus.workers import worker_pool
from regdial.dials.annotator import Annotator
from regdial.files import atomic_write, content_digest, files_under, remove, sha256
from regdial.runs import resuming
from regdial.runs.folder import Run
from regdial.status import with_progress

_WORTH_WORKERS = 20_000_000  # bytes of Parquet; less is labelled sooner than processes start


@lru_cache(1)
def _annotator(folder: Path, content: str) -> Annotator:
    return Annotator.load(folder)


def _label(task: tuple[Path, Path], annotator: tuple[Path, str]) -> None:
    file, folder = task
    part = pl.read_parquet(file, glob=False)
    with atomic_write(folder / file.name) as scratch:
        part.hstack(_annotator(*annotator).annotate(part["text"])).write_parquet(scratch)
    resuming.mark_finished(folder, [folder / file.name])


def label_corpus(run: Run) -> None:
    """Write `annotated/`: each file of `corpus/` with the columns of the annotator that is saved in the run."""
    files = [file for file in files_under((run / "corpus").resolve()) if file.suffix == ".parquet"]
    ruler = content_digest(run / "annotator")
    folders = resuming.part_folders(run / "annotated", [[ruler, file.name, sha256(file)] for file in files])
    tasks = [(file, folder) for file, folder in zip(files, folders, strict=True) if not resuming.read_receipt(folder)]
    small = sum(file.stat().st_size for file, _ in tasks) < _WORTH_WORKERS
    with worker_pool(1 if small else run.settings.workers) as (spread, _):
        done = spread(partial(_label, annotator=((run / "annotator").resolve(), ruler)), tasks)
        for _ in zip(with_progress(tasks, "measuring files"), done, strict=True):
            pass
    with atomic_write(run / "annotated") as scratch:
        scratch.mkdir()
        for file, folder in zip(files, folders, strict=True):
            (folder / file.name).rename(scratch / file.name)
    remove(resuming.work_folder(run / "annotated"))
