"""Run a function over many tasks: here, on this machine's cores, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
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
def _cluster(address: str) -> Iterator[tuple[ParallelMap, int]]:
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

        def spread(function: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[Any]:
            return (future.result() for future in client.map(function, tasks, pure=False))

        yield spread, sum(client.nthreads().values())


@contextmanager
def worker_pool(workers: int, dask: str = "") -> Iterator[tuple[ParallelMap, int]]:
    """Yield a parallel `map` and how many tasks it runs at once. `workers=0` takes every core."""
    workers = workers or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
    if dask:
        with _cluster(dask) as force:
            yield force
    elif workers == 1:
        yield map, 1
    else:
        spawn = multiprocessing.get_context("spawn")  # as on Windows; a fork would deadlock Polars
        lifeline, held = spawn.Pipe(duplex=False)
        workers = min(workers, 61) if os.name == "nt" else workers  # the most that Windows can wait for
        pool = ProcessPoolExecutor(workers, spawn, _start_worker, (lifeline,))
        try:
            yield pool.map, workers
            pool.shutdown()
        except BrokenProcessPool:
            cure = "lower the workers setting, and the job resumes"
            raise UserError(f"a worker died, perhaps out of memory; {cure}.") from None
        finally:
            held.close()
            pool.shutdown(cancel_futures=True)
