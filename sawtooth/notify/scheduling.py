"""What the server does by the clock: pulls, scheduled reports, the watch for runaway tasks, and pruning."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
from cronsim import CronSim
from filelock import FileLock, Timeout

from sawtooth.notify import files
from sawtooth.notify.delivery import Recipients
from sawtooth.notify.edition import Edition
from sawtooth.notify.publishing import RenderedReport, publish
from sawtooth.notify.watching import Watch
from sawtooth.pull import Puller
from sawtooth.pull.api import PullError
from sawtooth.settings import Schedule, Settings, time_zone
from sawtooth_analysis.advice import health
from sawtooth_analysis.faults import FAULTS
from sawtooth_analysis.loading import load_selected
from sawtooth_analysis.loading.pruning import prune
from sawtooth_analysis.selection import Selection, parse_time
from sawtooth_analysis.tables import StaleSource
from sawtooth_ingest.errors import InputError, StoreError
from sawtooth_ingest.store import Store
from sawtooth_reports import wording
from sawtooth_reports.archive import JobState, Run

_PRUNING_CRON, _WATCH_CRON = "30 3 * * *", "* * * * *"
_PULL_CRON = "45 * * * * *"  # at that second of each minute, so that the watch soon sees what came
_SOONEST_RETRY, _LATEST_RETRY = timedelta(minutes=1), timedelta(hours=1)
_SECOND = timedelta(seconds=1)
_FINISH_SECONDS = 20  # for a run under way when the server stops; one cut short runs again at the next start

_log = logging.getLogger(__name__)


@dataclass
class Job:
    title: str
    cron: str
    zone: ZoneInfo
    work: Callable[[datetime], str]  # takes the time at which it came due, and says what it did, if anything
    record: Path  # of the time up to which it is done
    # Set to cut its work short. A job that has one starts at once, in a thread of its own.
    interrupt: threading.Event | None = None
    _wake_at: datetime | None = None

    def next_due(self, after: datetime) -> datetime:
        return next(CronSim(self.cron, after.astimezone(self.zone)))

    def tick(self, now: datetime) -> None:
        """Runs once if it has come due, however often. A failure is logged and tried again, ever more rarely."""
        if self._wake_at and now < self._wake_at:
            return
        due = next(CronSim(self.cron, (now + _SECOND).astimezone(self.zone), reverse=True)).astimezone(UTC)
        self._wake_at = self.next_due(now).astimezone(UTC)
        try:
            self._run_if_due(due, now)
        except FAULTS as error:
            self._wake_at = min(self._wake_at, now + min(max(now - due, _SOONEST_RETRY), _LATEST_RETRY))
            is_expected = isinstance(error, InputError | StoreError | OSError)
            _log.error("The %s failed, and will be tried again. %s", self.title, error, exc_info=not is_expected)
            self._note(Run(now, True, str(error) if is_expected else "An unexpected error. The server's log has it."))

    def state(self, now: datetime) -> JobState:
        last, news = (files.recall(self.record.with_suffix(suffix), Run) for suffix in (".last", ".news"))
        return JobState(self.title, last, self._wake_at or self.next_due(now), news)

    def _note(self, run: Run, suffix: str = ".last") -> None:
        with suppress(OSError):  # the log has it too
            files.save(self.record.with_suffix(suffix), msgspec.json.encode(run))

    def _run_if_due(self, due: datetime, now: datetime) -> None:
        # Two servers may share a store. The one without the lock leaves the run to the other.
        with suppress(Timeout), FileLock(self.record.with_suffix(".lock"), blocking=False):
            done = files.recall(self.record, datetime)
            if done is None and not self.interrupt:  # a new job has missed nothing
                files.save(self.record, msgspec.json.encode(now))
            elif done is None or done < due <= now:
                if said := self.work(due):
                    _log.info("Ran the %s. %s", self.title, said)
                    self._note(Run(now, False, said), ".news")
                self._note(Run(now, False, said or "There was nothing to report."))
                files.save(self.record, msgspec.json.encode(due))


def jobs(store: Store, settings: Settings) -> list[Job]:
    """Raises InputError for an address that cannot be used, so that it is not first noticed at night."""
    recipients = {name: _recipients(store, name, schedule) for name, schedule in settings.schedules.items()}
    pullers = [Puller(store, settings, name) for name in settings.sources]
    found = [_pulling(store, settings, puller) for puller in pullers]
    found += (_reporting(store, settings, name, own, pullers) for name, own in recipients.items())
    if audiences := [(settings.schedules[name].agent, own) for name, own in recipients.items() if own.channels]:
        watch, record = Watch(store, settings, audiences), store.folder / "jobs" / "runaways.json"
        found.append(Job("watch for runaway tasks", _WATCH_CRON, settings.zone, watch.run, record))
    if retention := settings.retention:

        def work(due: datetime) -> str:
            before = parse_time(retention, settings.zone, due)
            return wording.notes.pruned(prune(store, settings, before, datetime.now(UTC)))

        found.append(Job("pruning", _PRUNING_CRON, settings.zone, work, store.folder / "jobs" / "pruning.json"))
    return found


def _recipients(store: Store, name: str, schedule: Schedule) -> Recipients:
    addresses = [schedule.notify] if isinstance(schedule.notify, str) else schedule.notify
    try:
        return Recipients.of(addresses, store.folder, name, schedule.min_severity, schedule.changes_only)
    except InputError as error:
        raise InputError(f"In [schedules.{name}]: {error}") from None


def _pull(puller: Puller, settings: Settings, *, recheck: bool) -> str:
    pulled = puller.pull(recheck=recheck)
    for message in pulled.warnings(settings):
        _log.warning("%s", message)
    return pulled.summary() if pulled.new_spans or pulled.new_scores else ""


def _pulling(store: Store, settings: Settings, puller: Puller) -> Job:
    def work(_: datetime) -> str:
        return _pull(puller, settings, recheck=False)

    record = store.folder / "jobs" / f"pull-{puller.name}.json"
    return Job(f"pull of {puller.name!r}", _PULL_CRON, settings.zone, work, record, puller.stop)


def _refresh(pullers: Sequence[Puller], settings: Settings, zone: ZoneInfo) -> Iterator[StaleSource]:
    """Pulls each source, and gives those that failed. A report on older data is better than none."""
    for puller in pullers:
        try:
            _pull(puller, settings, recheck=True)
        except FAULTS as error:
            if puller.stop.is_set():  # the report is made at the next start
                raise
            _log.error("The pull of %r failed. %s", puller.name, error, exc_info=not isinstance(error, PullError))
            last = puller.bookmark().pulled_at
            reason = str(error) if isinstance(error, PullError) else "The server's log has the error."
            yield StaleSource(puller.name, last and last.astimezone(zone), reason)


def _reporting(store: Store, settings: Settings, name: str, recipients: Recipients, pullers: Sequence[Puller]) -> Job:
    schedule = settings.schedules[name]
    zone = time_zone(schedule.timezone or settings.timezone)
    copies = [(Path(schedule.output).expanduser(), format) for format in schedule.formats] if schedule.output else []

    record = store.folder / "jobs" / f"report-{name}.json"
    undelivered = record.with_suffix(".undelivered")

    def make(due: datetime) -> Edition:
        stale = list(_refresh(pullers, settings, zone))
        # The period ends when the run came due, so that a late run neither overlaps the next nor leaves a gap.
        since, now = parse_time(schedule.period, zone, due).astimezone(UTC), datetime.now(UTC)
        selection = Selection(since, due, schedule.agent, zone=zone, with_running=True)
        everything = load_selected(store, selection, settings, now, for_report=True)
        report = health.report(replace(everything, notes=(*stale, *everything.notes)), selection, settings, now)
        return RenderedReport(report, selection.apply(everything), name, due).edition(schedule.formats)

    def work(due: datetime) -> str:
        edition = files.recall(undelivered, Edition)
        if not (edition and edition.time == due and edition.contents.keys() >= set(schedule.formats)):
            edition = make(due)
            with suppress(OSError):  # a full disk must not keep it from being sent
                files.save(undelivered, msgspec.json.encode(edition))
        path = publish(edition, store.folder, recipients, copies)
        undelivered.unlink(missing_ok=True)
        return f"It is in {path}."

    return Job(f"report {name!r}", schedule.cron, zone, work, record)


@contextmanager
def running(jobs: Sequence[Job]) -> Iterator[None]:
    """Runs the jobs in the background. Polling the clock survives a suspend or a clock that is set."""
    stop = threading.Event()

    def keep_time(in_turn: Sequence[Job]) -> None:
        while not stop.wait(_SECOND.seconds):
            for job in in_turn:
                if not stop.is_set():
                    job.tick(datetime.now(UTC))

    groups = [[job for job in jobs if not job.interrupt], *([job] for job in jobs if job.interrupt)]
    threads = [threading.Thread(target=keep_time, args=[own], name="sawtooth-jobs", daemon=True) for own in groups]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        for event in (stop, *(job.interrupt for job in jobs if job.interrupt)):
            event.set()
        deadline = time.monotonic() + _FINISH_SECONDS
        for thread in threads:
            thread.join(deadline - time.monotonic())
