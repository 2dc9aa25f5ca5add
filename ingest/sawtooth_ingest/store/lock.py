"""A lock between processes that is granted in order of arrival.

A bare file lock is not fair: a busy holder takes it straight back. So each waiter leaves a ticket,
which also tells the holder that it should give way.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

POLL_SECONDS = 0.02
# A waiter touches its ticket at every poll, so one that was killed or suspended blocks nobody.
_STALE_SECONDS = 2.0


class FairLock:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "lock"
        self._queue = folder / "waiting"

    @contextmanager
    def hold(self, deadline: float) -> Iterator[None]:
        """Raises TimeoutError once `time.monotonic()` passes the deadline. Any thread may release it."""
        lock = FileLock(self._path, thread_local=False, blocking=False)
        self._wait_for(lock, deadline)
        try:
            yield
        finally:
            lock.release()

    def waiters(self) -> int:
        return len(self._tickets())

    def _wait_for(self, lock: FileLock, deadline: float) -> None:
        ticket = self._queue / f"{time.time_ns():020}-{uuid.uuid4().hex}.ticket"
        try:
            while True:
                if all(other >= ticket for other in self._tickets()):
                    with suppress(Timeout):
                        lock.acquire()
                        return
                if time.monotonic() > deadline:
                    raise TimeoutError
                self._queue.mkdir(exist_ok=True)
                ticket.touch()
                time.sleep(POLL_SECONDS)
        finally:
            ticket.unlink(missing_ok=True)

    def _tickets(self) -> list[Path]:
        live = []
        for ticket in self._queue.glob("*.ticket"):
            with suppress(OSError):  # its owner has just removed it, or it is not ours to remove
                if abs(time.time() - ticket.stat().st_mtime) < _STALE_SECONDS:
                    live.append(ticket)
                else:
                    ticket.unlink()
        return live
