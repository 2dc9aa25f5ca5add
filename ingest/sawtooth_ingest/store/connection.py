"""Keeps the database open for the threads of one process while they have work and nobody else waits."""

import atexit
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from duckdb import DuckDBPyConnection

from sawtooth_ingest.store.lock import POLL_SECONDS

_IDLE_SECONDS = 2.0
# When another process waits, ours gives way at the end of its turn or at its first pause.
# The more that wait, the shorter each turn, so that the turns ahead of a waiter add up to about a round.
_ROUND_SECONDS = 1.0
_PAUSE_SECONDS = 0.1


class SharedConnection:
    def __init__(
        self,
        open_database: Callable[[float], AbstractContextManager[DuckDBPyConnection]],
        waiters: Callable[[], int],
    ) -> None:
        self._open_database = open_database
        self._waiters = waiters
        self._state = threading.Condition()
        self._connection: DuckDBPyConnection | None = None
        self._changing = False  # opening or closing: newcomers wait
        self._users = Counter[int]()  # cursors by thread
        self._last_used = 0.0

    @contextmanager
    def cursor(self, deadline: float) -> Iterator[DuckDBPyConnection]:
        """Raises TimeoutError once `time.monotonic()` passes the deadline."""
        user = threading.get_ident()
        connection = self._enter(user, deadline)
        try:
            with connection.cursor() as cursor:
                yield cursor
        finally:
            with self._state:
                self._users -= Counter([user])
                self._last_used = time.monotonic()
                self._state.notify_all()

    def close(self) -> None:
        """Closes the database: before returning if it is not in use, else when its users have finished."""
        with self._state:
            if (connection := self._connection) is not None:
                self._changing = True
                self._state.notify_all()
                self._state.wait_for(lambda: self._users or self._connection is not connection)

    def _enter(self, user: int, deadline: float) -> DuckDBPyConnection:
        with self._state:
            # A thread that is already inside must not wait for a closing that waits for it.
            if not self._state.wait_for(lambda: user in self._users or not self._changing, deadline - time.monotonic()):
                raise TimeoutError
            if self._connection is not None:
                self._users[user] += 1
                return self._connection
            self._changing = True

        opened = ExitStack()
        try:
            connection = opened.enter_context(self._open_database(deadline))
        except BaseException:
            self._settle(None)
            raise
        with self._state:
            self._users[user] += 1
            self._settle(connection)
        atexit.register(self.close)
        threading.Thread(target=self._keep, args=[opened], name="sawtooth-store", daemon=True).start()
        return connection

    def _keep(self, opened: ExitStack) -> None:
        began = time.monotonic()
        with self._state:
            while not self._changing and not self._is_over(began):
                self._state.wait(POLL_SECONDS)
            self._changing = True
            self._state.wait_for(lambda: not self._users)
        try:
            opened.close()
        finally:
            atexit.unregister(self.close)
            self._settle(None)

    def _is_over(self, began: float) -> bool:
        now = time.monotonic()
        unused = 0.0 if self._users else now - self._last_used
        if waiters := self._waiters():
            return unused > _PAUSE_SECONDS or now - began > _ROUND_SECONDS / waiters
        return unused > _IDLE_SECONDS

    def _settle(self, connection: DuckDBPyConnection | None) -> None:
        with self._state:
            self._connection, self._changing = connection, False
            self._state.notify_all()
