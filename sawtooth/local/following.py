"""Keeps a server's store up with the transcripts as they grow."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sawtooth import local
from sawtooth.settings import Settings
from sawtooth_ingest.decoding import FileResult
from sawtooth_ingest.errors import StoreError
from sawtooth_ingest.files import named
from sawtooth_ingest.load import Loader
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store
from sawtooth_ingest.tail import Tail

POLL_SECONDS = 5.0
_IDLE_FACTOR = 10  # where loading is slow, it is done less often
_MAX_TAILS = 32  # each holds its transcript's spans
_log = logging.getLogger(__name__)


class Follower:
    """Loads the transcripts that are new or have changed."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._keep = store, settings.keep
        self._loaded: dict[str, local.State] = {}
        self._sessions: dict[str, set[str]] = {}  # the trace ids in each file that is a transcript
        self._tails: dict[str, Tail] = {}  # the latest to have changed comes last
        self._told: set[str] = set()

    def catch_up(self) -> None:
        states = local.states(local.find())
        changed = [name for name in states if states[name] != self._loaded.get(name)]
        grown = {name: result for name in changed if name in self._sessions and (result := self._read_on(name))}
        whole = [name for name in changed if name not in grown]
        results = [*grown.values(), *self._load(whole)]
        # A session that was pruned and goes on comes back whole, with the files of its sub-agents.
        if sessions := {trace_id for result in results if result.sessions for trace_id in result.sessions.span_ids}:
            resumed = self._store.pruned_in_part(sessions)
            results += self._load([name for name in states if resumed & self._sessions.get(name, set())])
        self._loaded = states
        faults = (
            text for result in results if not (result.complete or result.is_harmless) for text in result.messages()
        )
        for message in faults:
            if message not in self._told:
                self._told.add(message)
                _log.warning("%s", message)

    def _read_on(self, name: str) -> FileResult | None:
        """A tail is kept only once its spans are stored."""
        tail = self._tails.pop(name, None) or Tail(name)
        if not (read := tail.read()):
            return None
        spans, result = read
        if spans:
            self._store.add(to_rows(spans, self._keep))
        self._tails = dict([*self._tails.items(), (name, tail)][-_MAX_TAILS:])
        self._note([result])
        return result

    def _load(self, names: list[str]) -> list[FileResult]:
        with Loader(self._store, self._keep) as loader:
            results = list(loader.read_unsifted(named(names))) if names else []
        self._note(results)
        return results

    def _note(self, results: list[FileResult]) -> None:
        self._sessions |= {result.name: set(result.sessions.span_ids) for result in results if result.sessions}

    def run(self, stop: threading.Event) -> None:
        pause = 0.0
        while not stop.wait(pause):
            started = time.monotonic()
            try:
                self.catch_up()
            except (StoreError, OSError) as error:
                _log.warning("The transcripts were not loaded, and will be tried again: %s", error)
            took = time.monotonic() - started
            pause = min(max(POLL_SECONDS, _IDLE_FACTOR * took), 12 * POLL_SECONDS)


@contextmanager
def following(store: Store, settings: Settings) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=Follower(store, settings).run, args=[stop], name="sawtooth-local", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(POLL_SECONDS)  # a load that is cut short is made up for at the next start
