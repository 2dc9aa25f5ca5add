"""The store's latest analysis, shared by every visitor and redone in the background when the store changes."""

import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future, wait

from sawtooth_analysis import loading
from sawtooth_dashboard.context import Context
from sawtooth_dashboard.view import Snapshot

_REST = 4  # times as long as the last analysis took, so that a live stream keeps most of the machine
_LEAST_REST_SECONDS = 2
_RUNNING_SECONDS = 60  # a running task ends by falling idle, with no change to the store


class Feed:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._good: Snapshot | None = None
        self._rested_at = 0.0
        self._start()

    def latest(self, patience_seconds: float = 0) -> Snapshot:
        """Starts a new analysis if one is due. If that outlasts `patience_seconds`, the one before is given."""
        with self._lock:
            if self._work.done() and time.monotonic() >= self._rested_at and self._is_stale():
                self._start()
            work, good = self._work, self._good
        return good if good and not wait([work], patience_seconds).done else work.result()

    def current(self) -> Snapshot:
        """An analysis that includes all that is stored now, however long that takes."""
        wait([self._work])
        self._rested_at = 0
        self.latest()
        return self._work.result()

    def _is_stale(self) -> bool:
        if self._work.exception() or self._context.store.revision() != self._revision:
            return True
        is_old = time.monotonic() > self._started_at + _RUNNING_SECONDS
        return is_old and self._work.result().everything.tasks["running"].any()

    def _start(self) -> None:
        self._revision: Hashable = self._context.store.revision()
        self._started_at = time.monotonic()
        self._work: Future[Snapshot] = Future()
        # A daemon, unlike an executor's thread, does not hold up the end of the server.
        threading.Thread(target=self._analyse, args=(self._work,), name="sawtooth-analysis", daemon=True).start()

    def _analyse(self, work: Future[Snapshot]) -> None:
        try:
            snapshot = Snapshot(self._context, loading.load(self._context.store, self._context.options))
            snapshot.warm()
        except Exception as error:
            self._rest()
            work.set_exception(error)
        else:
            self._good = snapshot
            self._rest()
            work.set_result(snapshot)

    def _rest(self) -> None:
        now = time.monotonic()
        self._rested_at = now + max(_REST * (now - self._started_at), _LEAST_REST_SECONDS)
