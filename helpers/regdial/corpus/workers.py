"""Run a function over many tasks: here, on this machine's cores, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from regdial.errors import UserError

ParallelMap = Callable[
    [Callable[[Any], Any], Sequence[Any]], Iterator[Any]
]  # like `map`: results come in the tasks' order


def _start_worker(lifeline: Any) -> None:
    """Keep to one core, and stop when the other end of `lifeline` closes, as it does when the parent is killed."""

    def watch() -> None:
        try:
            lifeline.poll(None)
        finally:
            os._exit(1)

    os.environ |= {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # read when a task first imports them
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _dask_cluster(address: str) -> Iterator[tuple[ParallelMap, int]]:
    try:
        import distributed
    except ImportError:
        raise UserError("the dask setting needs Dask; pip install distributed.") from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError):
        raise UserError(f"no Dask scheduler answers at {address}; start one, or leave out the dask setting.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
        except TimeoutError:
            raise UserError(f"the Dask scheduler at {address} has no workers; start some.") from None

        def parallel_map(function: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[Any]:
            return (future.result() for future in client.map(function, tasks, pure=False))

        yield parallel_map, sum(client.nthreads().values())


@contextmanager
def _local_processes(workers: int) -> Iterator[tuple[ParallelMap, int]]:
    if os.name == "nt":
        workers = min(workers, 61)  # the most that Windows can wait for
    spawn = multiprocessing.get_context("spawn")  # as on Windows; a fork would deadlock Polars
    lifeline, parents_end = spawn.Pipe(duplex=False)
    pool = ProcessPoolExecutor(workers, spawn, _start_worker, (lifeline,))
    try:
        yield pool.map, workers
        pool.shutdown()
    except BrokenProcessPool:
        cure = "lower the workers setting, and the job resumes"
        raise UserError(f"a worker died, perhaps out of memory; {cure}.") from None
    finally:
        parents_end.close()
        pool.shutdown(cancel_futures=True)


def _count_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # a container may be allowed fewer than the machine has
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def worker_pool(workers: int, dask: str = "") -> AbstractContextManager[tuple[ParallelMap, int]]:
    """Open a parallel `map`, with how many tasks it runs at once. `workers=0` takes every core."""
    workers = workers or _count_cores()
    if dask:
        return _dask_cluster(dask)
    if workers == 1:
        return nullcontext((map, 1))
    return _local_processes(workers)
