"""Runs one function over many jobs in worker processes.

`multiprocessing` would either fork a process that has DuckDB's threads, or run the user's script again in each
worker, and loky's workers outlive a parent that is killed.
These are fresh interpreters on a pair of pipes, so they also end with their parent, however it ends.
"""

import gc
import os
import pickle
import subprocess
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib.abc import MetaPathFinder
from queue import SimpleQueue
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")
_Worker = subprocess.Popen[bytes]

MAX_WORKERS = 4  # as many as one process can store the rows of
_AHEAD = 24  # jobs for each worker, which keep it busy while the parent commits
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def available() -> int:
    """How many workers this machine has use for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_WORKERS) if cores > 1 and sys.executable else 0


def map_in_order(
    function: Callable[[Job], Result], jobs: Iterable[Job], count: int, is_large: Callable[[Job], bool]
) -> Iterator[Result]:
    """Like `map`. A large job is done in this process and alone, so that memory holds it only once."""
    idle: SimpleQueue[_Worker] = SimpleQueue()

    def ask(job: Job) -> Result:
        worker = idle.get()
        try:
            result: Result = _exchange(worker, (function, job))
        except (OSError, EOFError, pickle.UnpicklingError):
            # If the job was at fault, the same error now comes with its traceback.
            warnings.warn("A worker process has ended, so loading goes on more slowly.", stacklevel=1)
            return function(job)
        finally:
            idle.put(worker)
        return result

    pending: deque[Future[Result]] = deque()
    with ExitStack() as stack:
        for _ in range(count):
            idle.put(stack.enter_context(_started()))
        threads = ThreadPoolExecutor(count, "sawtooth-worker")
        stack.callback(threads.shutdown, cancel_futures=True)
        for job in jobs:
            is_alone = is_large(job)
            while pending and (is_alone or len(pending) >= _AHEAD * count or pending[0].done()):
                yield pending.popleft().result()
            if is_alone:
                yield function(job)
            else:
                pending.append(threads.submit(ask, job))
        while pending:
            yield pending.popleft().result()


@contextmanager
def _started() -> Iterator[_Worker]:
    worker = subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    try:
        yield worker
    finally:
        worker.kill()
        with suppress(BrokenPipeError), worker:  # closes the pipes, and waits
            pass


def _exchange(worker: _Worker, request: object) -> Any:
    if not (worker.stdin and worker.stdout) or worker.poll() is not None:
        raise EOFError
    worker.stdin.write(pickle.dumps(request, pickle.HIGHEST_PROTOCOL))
    worker.stdin.flush()
    return pickle.load(worker.stdout)


class _WithoutPandas(MetaPathFinder):
    """Arrow imports pandas only to ask whether a list is one of its types. That doubles a worker's start."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def serve() -> None:
    """A worker's life, which ends in an error when its pipes close."""
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    sys.meta_path.insert(0, _WithoutPandas())
    gc.set_threshold(100_000)  # decoding makes many objects, and hardly any cycles
    while True:
        function, job = pickle.load(requests)
        replies.write(pickle.dumps(function(job), pickle.HIGHEST_PROTOCOL))
        replies.flush()
