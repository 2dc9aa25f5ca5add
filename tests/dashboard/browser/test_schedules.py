"""What the Data page says of the server's jobs."""

import re
import shutil
from datetime import timedelta
from random import Random

from browser.driving import IN_BROWSER, go, said
from building import START, sawing, trace
from sawtooth.notify.scheduling import jobs
from sawtooth.settings import Schedule, Settings
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store

pytestmark = IN_BROWSER


def test_a_schedule_names_its_time_zone(scratch_tab):
    go(scratch_tab, "/data", re.compile(r"Next run \d+-02-29 08:00 \(UTC\)"))


def test_the_watch_names_the_runaway_tasks_that_it_told_of(scratch, scratch_tab, hook, tmp_path):
    """The watch runs here, on a clock of the test's own, and the server gets its record."""
    random = Random(1)
    healthy = [span for hour in range(8) for span in trace(sawing(random, 100_000), at=3_600 * hour)]
    thrashing = trace(sawing(random, *[26_000] * 8), at=3_600 * 8)
    with Store(tmp_path) as store:
        store.add(to_rows([*healthy, *thrashing]))
        watch = jobs(store, Settings(schedules={"leap": Schedule(cron="0 8 29 2 *", notify=hook.url)}))[-1]
        for minutes in (0, 1, 2):  # it first runs when it next comes due, and then has nothing new
            watch.tick(START + timedelta(hours=10, minutes=minutes))
    for suffix in (".last", ".news"):
        shutil.copy(watch.record.with_suffix(suffix), scratch.store_folder / "jobs")
    go(scratch_tab, "/data", "Ran The watch for runaway tasks")
    assert f"(UTC): Told of runaway tasks: {thrashing[0].trace_id}." in said(scratch_tab)
