"""Build a run's corpus from its sources, in bounded memory, on every core or a Dask cluster, resuming after a kill.

Workers sift each file into numbered batches under `.corpus-work/`. The fingerprints are then sorted to find repeats,
and workers write what is left. The output depends on the inputs alone, never on how the work was shared out.

Data that names its speakers is read twice: first by one process, to list the names. A script that calls `build` needs
an `if __name__ == "__main__":` guard.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from regdial import __version__
from regdial.corpus import sieve, sources
from regdial.corpus.duplicates import find_repeats
from regdial.corpus.workers import ParallelMap, worker_pool
from regdial.errors import UserError, notice
from regdial.files import atomic_write, files_under, remove
from regdial.reading.batches import split_batches
from regdial.reading.downloads import Unavailable
from regdial.runs import resuming
from regdial.runs.folder import Run
from regdial.settings import Settings
from regdial.status import with_progress

# The least to train on.
MIN_DOCUMENTS = 200
MIN_CHARS = 10_000

_COLUMNS = ("text", "source", "stage", "language", "date", "held_out", "longest_run")
_BATCHES_PER_FILE = 8
_BAD_ROWS_NAMED = 5  # bad rows named per source
_WORTH_KEEPING = 50_000_000  # bytes of finished work, after a refusal; less is made again within a minute


def _batch_files(folder: Path) -> list[Path] | None:
    """The files of a part that was sifted to its end, else None."""
    for marker in folder.glob("*.end"):
        files = [folder / f"{number}.parquet" for number in range(1, int(marker.stem) + 1)]
        return files if all(file.exists() for file in files) else None
    return None


def _sift_parts(parts: Sequence[tuple[Path, sources.SourcePart]], settings: Settings) -> None:
    """Sift the batches of `parts` that no other worker has claimed, so that several can share one large file."""
    for folder, part in parts:
        if not folder.is_dir():
            raise UserError(f"a worker cannot see {folder.parents[1]}; put the run on a disk that all workers share.")
        if any(folder.glob("*.end")):
            continue
        number = 0
        for number, batch in enumerate(split_batches(part.rows()), 1):
            try:
                (folder / f"{number}.claim").touch(exist_ok=False)
            except FileExistsError:
                continue
            frame, keys = sieve.sift(batch, settings)
            text_if_kept = pl.when(pl.col("dropped").is_null()).then("text")
            frame = frame.with_columns(text=text_if_kept)
            sieve.store_batch(folder / f"{number}.parquet", frame, keys)
        (folder / f"{number}.end").touch()


def _mark_if_sifted(folder: Path) -> None:
    """Give a part its receipt once all of its batches are stored, so that a later try passes over it."""
    if resuming.read_receipt(folder):
        return
    files = _batch_files(folder)
    if files is not None:
        fingerprints = [file.with_suffix(".npy") for file in files]
        resuming.mark_finished(folder, [*files, *fingerprints, *folder.glob("*.end")])


def _release_claims(folder: Path) -> None:
    """Open an unfinished part to the workers again, with every batch that was claimed and never stored."""
    for marker in list(folder.glob("*.end")):
        marker.unlink()
    for claim in list(folder.glob("*.claim")):
        if not claim.with_suffix(".parquet").exists():
            claim.unlink()


def _sift_all(
    parts: dict[Path, sources.SourcePart], settings: Settings, parallel_map: ParallelMap, workers: int
) -> None:
    """Sift each part into its folder. It takes a second round only if a cluster lost a worker in mid-batch."""
    while pending := [(folder, part) for folder, part in parts.items() if not resuming.read_receipt(folder)]:
        for folder, _ in pending:
            _release_claims(folder)
        tasks = [[part] for part in pending]
        tasks += [pending] * (workers - 1)  # a core with no file left helps with the others'
        done = parallel_map(partial(_sift_parts, settings=settings), tasks)
        for task, _ in zip(with_progress(tasks, "sifting files"), done, strict=True):
            for folder, _ in task:
                _mark_if_sifted(folder)


def _group_batches(parts: Sequence[tuple[Path, sources.SourcePart]]) -> Iterator[tuple[sources.Source, list[Path]]]:
    """The batches behind each output file, in the order of the sources."""
    files: dict[sources.Source, list[Path]] = defaultdict(list)
    for folder, part in parts:
        files[part.source] += _batch_files(folder) or []
    for source, found in files.items():
        for start in range(0, len(found), _BATCHES_PER_FILE):
            yield source, found[start : start + _BATCHES_PER_FILE]


def _write_group(task: tuple[int, tuple[sources.Source, list[Path]]], work: Path, hinglish: bool) -> dict[str, Any]:
    """Write one file of each pool, and tally its documents."""
    number, (source, files) = task
    frame = sieve.load_group(files, work / "repeats", number)
    frame = frame.with_columns(source=pl.lit(source.name), stage=pl.lit(source.stage))
    frame = frame.with_columns(pl.col("held_out") & source.tested)
    passed = frame.filter(pl.col("dropped").is_null()).select(_COLUMNS)
    passed = passed.with_columns(sieve.collapse_handles(passed["text"]))
    pooled = passed.filter(language="hinglish")
    kept = passed if hinglish else passed.filter(language="en")
    for pool, rows in (("corpus", kept), ("corpus-hinglish", pooled)):
        if len(rows):
            rows.rechunk().write_parquet(work / "out" / pool / f"part-{number:06}.parquet", row_group_size=len(rows))
    dropped = Counter(dict(frame["dropped"].drop_nulls().value_counts().rows()))
    bad_rows = frame.select("where", "dropped").drop_nulls().head(_BAD_ROWS_NAMED)
    return {
        "read": len(frame),
        "kept": len(kept),
        "held_out": kept["held_out"].sum(),
        "chars": kept["text"].str.len_chars().sum(),
        "hinglish": len(pooled),
        "dropped": dropped + Counter(hinglish=len(passed) - len(kept)),
        "bad_rows": [f"{where}: {why}" for where, why in bad_rows.rows()],
    }


def _add_tallies(tallies: Sequence[dict[str, Any]]) -> dict[str, Any]:
    total: dict[str, Any] = {}
    for name in ("read", "kept", "held_out", "chars", "hinglish"):
        total[name] = sum(tally[name] for tally in tallies)
    dropped: Counter[str] = sum((tally["dropped"] for tally in tallies), Counter())
    total["dropped"] = dict(sorted(dropped.items(), key=lambda item: (-item[1], item[0])))  # commonest first
    total["bad_rows"] = [row for tally in tallies for row in tally["bad_rows"]][:_BAD_ROWS_NAMED]
    return total


def _check_size(total: dict[str, Any]) -> None:
    if total["kept"] < MIN_DOCUMENTS or total["chars"] < MIN_CHARS:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in total["dropped"].items()) or "none"
        raise UserError(
            f"the corpus is too small to train on: {total['kept']:,} of {total['read']:,} documents are left, with "
            f"{total['chars']:,} characters (dropped: {reasons}); add text to reach {MIN_DOCUMENTS} documents and "
            f"{MIN_CHARS:,} characters."
        )
    if not 0 < total["held_out"] < total["kept"]:
        cure = "add text or change held_out"
        raise UserError(f"{total['held_out']} of {total['kept']:,} documents are held out; {cure}.")


def _build(run: Run, work: Path) -> dict[str, Any]:
    settings = run.settings
    listed = sources.parts(run)
    recipe = [__version__, run.stages["01"].version, run.column, settings.of_stage("01")]
    folders = resuming.part_folders(run / "corpus", [[recipe, part.key] for part in listed])
    parts = list(zip(folders, listed, strict=True))
    for name in ("repeats", "out/corpus", "out/corpus-hinglish"):
        (work / name).mkdir(parents=True)

    with worker_pool(settings.workers, settings.dask) as (parallel_map, workers):
        _sift_all(dict(parts), settings, parallel_map, workers)
        groups = list(_group_batches(parts))
        fingerprints = [[file.with_suffix(".npy") for file in files] for _, files in groups]
        find_repeats(fingerprints, work / "repeats")
        write_group = partial(_write_group, work=work, hinglish=settings.hinglish)
        tallies = list(parallel_map(write_group, list(enumerate(groups))))

    total = _add_tallies(tallies)
    by_source = []
    for source in dict.fromkeys(part.source for _, part in parts):
        own = [tally for (owner, _), tally in zip(groups, tallies, strict=True) if owner == source]
        by_source.append({"source": source.name, "stage": source.stage, **_add_tallies(own)})
    _check_size(total)
    if total["bad_rows"]:
        notice(f"Skipped bad rows, first of all {'; '.join(total['bad_rows'])}.")
    for pool in ("corpus-hinglish", "corpus"):
        with atomic_write(run / pool) as scratch:
            (work / "out" / pool).rename(scratch)
    return {**total, "sources": by_source}


def build(run: Run) -> dict[str, Any]:
    """Write `corpus/` and `corpus-hinglish/` in the run's folder, and return the count of what was kept and dropped."""
    work = resuming.work_folder(run / "corpus")
    try:
        result = _build(run, work)
    except UserError as error:
        finished_bytes = sum(file.stat().st_size for file in files_under(work))
        if isinstance(error, Unavailable) or finished_bytes > _WORTH_KEEPING:
            notice(f"What was cleaned so far is kept for the next try in {work}; delete it if there is none.")
        else:
            remove(work)
        raise
    remove(work)
    return result
