"""Fetches new traces and scores from the backends in the settings.

Spans are stored before the bookmark that passes them, and the store drops copies. So a pull can be killed at any time.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import msgspec
from filelock import FileLock, Timeout

from sawtooth.notify import files
from sawtooth.pull import langfuse, mlflow, phoenix
from sawtooth.pull.api import Api, PullError
from sawtooth.pull.backend import OVERLAP, Bookmark, Sweep
from sawtooth.settings import Settings
from sawtooth_analysis.selection import parse_time
from sawtooth_ingest.formats.layouts import evaluations
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.span import Span
from sawtooth_ingest.store import Store
from sawtooth_reports.words import counted

CHECKPOINT_SECONDS = 2.0
WAIT_SECONDS = 300.0  # for another pull of the same source
_RECHECK_EVERY = timedelta(hours=1)
_NAMED = 10
_BACKENDS = {"phoenix": phoenix, "mlflow": mlflow, "langfuse": langfuse}


@dataclass
class Pulled:
    spans: int = 0
    new_spans: int = 0
    new_scores: int = 0
    score_names: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)

    def summary(self) -> str:
        return f"{counted(self.new_spans, 'new span')} and {counted(self.new_scores, 'new score')}."

    def warnings(self, settings: Settings) -> Iterator[str]:
        yield from self.problems[:_NAMED]
        if rest := self.problems[_NAMED:]:
            yield f"And {counted(len(rest), 'more problem')}."
        if self.new_scores and settings.outcomes.evaluation is None:
            names = ", ".join(sorted(self.score_names)[:_NAMED])
            yield f"To judge success by a score, set `evaluation` under [outcomes] to one of: {names}."


class Puller:
    """Of one source."""

    def __init__(self, store: Store, settings: Settings, name: str) -> None:
        self.name, self.stop = name, threading.Event()
        self._store, self._settings, self._source = store, settings, settings.sources[name]
        self._backend = _BACKENDS[self._source.kind]
        self._api = Api(self._source.url, self._backend.credentials(), self._backend.VARIABLES)
        self._path = store.folder / "sources" / f"{name}.json"

    def bookmark(self) -> Bookmark:
        """That of another address, project or start says nothing about this one."""
        source = self._source
        key = [source.kind, source.url, source.project, source.since]
        found = files.recall(self._path, Bookmark) if self._store.exists() else None
        return found if found and found.source == key else Bookmark(key)

    def pull(self, *, recheck: bool = True, advance: Callable[[Pulled], object] = lambda _: None) -> Pulled:
        """`recheck` looks back for late scores and spans. Without it, that is done once an hour."""
        pulled = Pulled()
        with self._alone():
            mark = self.bookmark()
            if mark.began_at:  # what came while the last pull lay unfinished needs a sweep of its own
                self._sweep(mark, pulled, advance, recheck=False)
            is_due = not mark.rechecked_at or datetime.now(UTC) - mark.rechecked_at > _RECHECK_EVERY
            self._sweep(mark, pulled, advance, recheck=recheck or is_due)
        return pulled

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._store.exists():
            self._path.unlink(missing_ok=True)
        with self._store.connect():  # makes the folder, and keeps it private
            pass
        try:
            with FileLock(self._path.with_suffix(".lock"), timeout=WAIT_SECONDS):
                yield
        except Timeout:
            raise PullError("Another pull of it is still under way.") from None

    def _sweep(self, mark: Bookmark, pulled: Pulled, advance: Callable[[Pulled], object], *, recheck: bool) -> None:
        began = mark.began_at = mark.began_at or datetime.now(UTC)
        waiting: list[Span] = []
        saved_at = time.monotonic()
        try:
            for batch in self._backend.pages(self._plan(mark, began, recheck)):
                waiting += self._take(batch, mark, pulled)
                if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                    self._save(waiting, mark, pulled)
                    saved_at = time.monotonic()
                advance(pulled)
                if self.stop.is_set():
                    raise PullError("The server was stopped.")
        except PullError as error:
            if error.status in (400, 422):  # the cursor may have expired
                mark.cursor = None
            self._save(waiting, mark, pulled)
            raise
        # By the data's own times, so that a clock that is behind ours loses nothing.
        mark.reached = min(datetime.fromtimestamp(mark.newest_ns / 1e9, UTC), began) if mark.newest_ns else None
        if recheck or not mark.rechecked:
            mark.rechecked, mark.rechecked_at = mark.reached, began
        mark.pulled_at, mark.began_at = began, None
        self._save(waiting, mark, pulled)

    def _plan(self, mark: Bookmark, now: datetime, recheck: bool) -> Sweep:
        settings, source = self._settings, self._source
        limits = (parse_time(text, settings.zone, now) for text in (source.since, settings.retention) if text)
        first = max(limits, default=None)
        since = mark.reached and mark.reached - OVERLAP
        back = mark.rechecked and parse_time(source.lookback, UTC, mark.rechecked)
        if first:
            since, back = max(since or first, first), back and max(back, first)
        return Sweep(self._api, self._store, source.project, mark, first, since, back if recheck else None)

    def _take(self, batch: Batch, mark: Bookmark, pulled: Pulled) -> list[Span]:
        pulled.problems += (f"{self.name}, {problem.place}: {problem.message}." for problem in batch.problems)
        # An agent that no span names goes by its service, which backends do not keep.
        named = {"service.name": self._source.project or self.name}
        for span in batch.spans:
            if span.is_log:
                pulled.score_names.add(span.attributes[evaluations.NAME])
            else:
                span.resource = named | span.resource if span.resource else named
                mark.newest_ns = max(mark.newest_ns, span.end_ns)
                pulled.spans += 1
        return batch.spans

    def _save(self, waiting: list[Span], mark: Bookmark, pulled: Pulled) -> None:
        if spans := [span for span in waiting if not span.is_log]:
            pulled.new_spans += self._store.add(to_rows(spans, self._settings.keep))
        if scores := [span for span in waiting if span.is_log]:
            pulled.new_scores += self._store.add(to_rows(scores, self._settings.keep))
        waiting.clear()
        files.save(self._path, msgspec.json.encode(mark))
