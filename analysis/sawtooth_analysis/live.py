"""The store's latest analysis, shared by every visitor and redone in the background when the store changes."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from datetime import tzinfo
from functools import lru_cache, partial

import polars as pl

from sawtooth_analysis import kept, loading
from sawtooth_analysis.advice.health import Concluded
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.views import curves
from sawtooth_analysis.columns import MAY_GO_ON
from sawtooth_analysis.faults import FAULTS
from sawtooth_analysis.loading.cache import Cache
from sawtooth_analysis.options import Options
from sawtooth_analysis.results import Results
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables
from sawtooth_ingest.store import Store

_REST = 1  # times as long as the last analysis took, so that a live stream keeps half the machine
_LEAST_REST_SECONDS = 2
_RUNNING_SECONDS = 60  # a running task ends by falling idle, with no change to the store
_KEPT_RESULTS = 6  # each holds a copy of its tasks' rows
_KEPT_CURVES = 64


class Snapshot:
    """The whole store at one moment."""

    def __init__(self, everything: Tables, options: Options, zone: tzinfo, known: dict[str, Concluded]) -> None:
        self.everything = everything
        self.whole: Results = Results(options, everything, Selection(zone=zone), known)
        _ = self.whole.agents  # every page starts from these, so they are worked out before anyone waits
        self._narrower = lru_cache(_KEPT_RESULTS)(partial(Results, options, everything))
        self.curves_and_policy = lru_cache(_KEPT_CURVES)(partial(_curves_and_policy, options, everything))
        # The store's files also change when nothing was added, which is not worth telling a visitor.
        counts = pl.col("running", "llm_calls", "tool_calls", "comparable_tool_calls", "input_tokens", "success")
        self.fingerprint = everything.tasks.select("task_id", "ended_at", counts).hash_rows().sum()

    def results(self, selection: Selection) -> Results:
        return self.whole if selection == self.whole.selection else self._narrower(selection)


def _curves_and_policy(
    options: Options, everything: Tables, selection: Selection, model: str | None
) -> tuple[curves.TaskCurves, Policy] | None:
    """`selection` names an agent."""
    own = selection.apply(everything).where(pl.col("model").eq_missing(model), ~pl.col("running"))
    return curves.with_policy(own, options) if len(own.tasks) else None


class LiveAnalysis:
    """What `summarise` makes of each analysis is kept in the cache, for the next server to open on."""

    def __init__(
        self, store: Store, options: Options, zone: tzinfo, summarise: Callable[[Results], bytes] = lambda _: b""
    ) -> None:
        self._store, self._options, self._zone, self._summarise = store, options, zone, summarise
        self._summary_key = "summary", options, str(zone)
        self._lock = threading.Lock()
        self._last: Snapshot | None = None
        self._rested_at = 0.0
        self._start()

    def latest(self, patience_seconds: float = 0) -> Snapshot:
        """Starts a new analysis if one is due. If that outlasts `patience_seconds`, the one before is given."""
        with self._lock:
            if self._work.done() and time.monotonic() >= self._rested_at and self._is_stale():
                self._start()
            work, last = self._work, self._last
        return last if last and not wait([work], patience_seconds).done else work.result()

    def kept(self) -> bytes:
        """An earlier server's last summary under these settings. Empty once this one has an analysis of its own."""
        if self._work.done() or self._last or not self._store.exists():
            return b""
        return Cache(self._store).recall(self._summary_key).get("summary", b"")

    def current(self) -> Snapshot:
        """An analysis that includes all that is stored now, however long that takes."""
        wait([self._work])
        self._rested_at = 0
        self.latest()
        return self._work.result()

    def _is_stale(self) -> bool:
        if self._work.exception() or self._store.revision() != self._revision:
            return True
        is_old = time.monotonic() > self._started_at + _RUNNING_SECONDS
        return is_old and self._work.result().everything.tasks.select(MAY_GO_ON.any()).item()

    def _start(self) -> None:
        self._revision: Hashable = self._store.revision()
        self._started_at = time.monotonic()
        self._work: Future[Snapshot] = Future()
        # A daemon, unlike an executor's thread, does not hold up the end of the server.
        threading.Thread(target=self._analyse, args=(self._work,), name="sawtooth-analysis", daemon=True).start()

    def _analyse(self, work: Future[Snapshot]) -> None:
        try:
            whole = Selection(zone=self._zone)
            with Cache(self._store) as cache, kept.conclusions(cache, whole, self._options) as known:
                snapshot = Snapshot(loading.load(self._store, self._options), self._options, self._zone, known)
                cache.keep(self._summary_key, [("summary", self._summarise(snapshot.whole))])
        except FAULTS as error:
            self._rest(is_due_again=True)
            work.set_exception(error if isinstance(error, Exception) else RuntimeError(error))
        else:
            self._last = snapshot
            self._rest(is_due_again=self._store.revision() != self._revision)
            work.set_result(snapshot)

    def _rest(self, *, is_due_again: bool) -> None:
        now = time.monotonic()
        rest = _REST * (now - self._started_at) if is_due_again else 0
        self._rested_at = now + max(rest, _LEAST_REST_SECONDS)
