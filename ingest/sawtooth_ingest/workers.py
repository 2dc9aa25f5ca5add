"""Runs one function over many jobs in worker processes.

The standard library's pools would either fork a process that has DuckDB's threads, or run the user's script again in
each worker. loky's does neither.
"""

import gc
import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from typing import TypeVar, cast

import loky  # type: ignore[import-untyped]

from sawtooth_ingest.imports import do_without_pandas

Job = TypeVar("Job")
Result = TypeVar("Result")

MAX_WORKERS = 4  # as many as one process can store the rows of
_AHEAD = 16  # jobs for each worker, which keep it busy while the parent commits


def available() -> int:
    """How many workers this machine has use for."""
    cores: int = loky.cpu_count()
    return min(cores, MAX_WORKERS) if cores > 1 else 0


def map_in_order(
    function: Callable[[Job], Result], jobs: Iterable[Job], count: int, is_large: Callable[[Job], bool]
) -> Iterator[Result]:
    """Like `map`. A large job is done in this process and alone, so that memory holds it only once."""
    one_thread = {"OPENBLAS_NUM_THREADS": "1"}
    pool = loky.ProcessPoolExecutor(count, initializer=_start, initargs=[os.getpid()], env=one_thread)
    pending: deque[tuple[Job, Future[Result] | None]] = deque()

    def submit(job: Job) -> Future[Result] | None:
        with suppress(BrokenExecutor):
            return cast(Future[Result], pool.submit(function, job))
        return None

    def collect(job: Job, future: Future[Result] | None) -> Result:
        if future and not isinstance(future.exception(), BrokenExecutor):
            return future.result()
        warnings.warn("A worker process has ended, so loading goes on more slowly.", stacklevel=1)
        return function(job)

    try:
        for job in jobs:
            is_alone = is_large(job)
            while pending and (is_alone or len(pending) >= _AHEAD * count or not pending[0][1] or pending[0][1].done()):
                yield collect(*pending.popleft())
            if is_alone:
                yield function(job)
            else:
                pending.append((job, submit(job)))
        while pending:
            yield collect(*pending.popleft())
    finally:
        pool.shutdown(kill_workers=True)


def _start(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    gc.set_threshold(100_000)  # decoding makes many objects, and hardly any cycles
    do_without_pandas()
