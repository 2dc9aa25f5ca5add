"""Scheduled reports and retention: by a clock that the tests turn, and once in a real server."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from building import SECRET, START, agent, chats, trace
from launching import started
from sawtooth.notify.scheduling import Job, jobs
from sawtooth.settings import read_settings
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store
from sawtooth_reports import archive
from sawtooth_reports.archive import JobState, Run
from storing import query

BERLIN = ZoneInfo("Europe/Berlin")
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)


@pytest.fixture
def runs():
    return []


@pytest.fixture
def job(tmp_path, runs):
    """Each call is a fresh start of the server."""
    return lambda cron, zone=UTC, work=runs.append: Job("job", cron, zone, work, tmp_path / "job.json")


@pytest.fixture
def settings(tmp_path):
    def read(text):
        (tmp_path / "sawtooth.toml").write_text(text)
        return read_settings(tmp_path / "sawtooth.toml")

    return read


def live(job, start, length, step=MINUTE):
    for number in range(length // step + 1):
        job.tick(start + number * step)


def test_a_job_runs_when_it_comes_due_and_not_at_its_first_start(job, runs):
    live(job("0 8 * * *"), START + 9 * HOUR, 2 * DAY)
    assert runs == [START + DAY + 8 * HOUR, START + 2 * DAY + 8 * HOUR]


def test_runs_missed_while_the_server_was_down_are_made_up_once(job, runs):
    job("0 8 * * *").tick(START)
    for _ in range(2):
        live(job("0 8 * * *"), START + 5 * DAY, HOUR)
    assert runs == [START + 4 * DAY + 8 * HOUR]


def test_two_servers_on_one_store_run_a_job_once(job, runs):
    other = job("0 8 * * *")
    first = job("0 8 * * *", work=lambda due: (other.tick(due), runs.append(due)))
    first.tick(START)
    first.tick(START + 8 * HOUR)
    other.tick(START + 9 * HOUR)
    assert runs == [START + 8 * HOUR]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("cron", "day", "hours", "expected"),
    [
        ("30 2 * * *", (3, 28), 71, ["28 02:30 CET", "29 03:00 CEST", "30 02:30 CEST"]),
        ("30 2 * * *", (10, 24), 71, ["24 02:30 CEST", "25 02:30 CEST", "26 02:30 CET"]),
        ("30 * * * *", (10, 25), 3, ["25 02:30 CEST", "25 02:30 CET", "25 03:30 CET"]),
    ],
    ids=["a skipped time runs at once", "a repeated time runs once", "an hourly job runs every hour"],
)
def test_when_the_clocks_change(job, runs, restarts, cron, day, hours, expected):
    start, steady = datetime(2026, *day, tzinfo=UTC), job(cron, BERLIN)
    for step in range(hours * 4 + 1):
        (job(cron, BERLIN) if restarts else steady).tick(start + 15 * step * MINUTE)
    assert [f"{time.astimezone(BERLIN):%d %H:%M %Z}" for time in runs] == expected


def test_a_run_that_fails_is_tried_again_ever_more_rarely_and_later_runs_go_ahead(job, runs, caplog):
    def work(due):
        runs.append(due)
        if due.day == 1:
            raise ZeroDivisionError
        return "Done."

    daily = job("0 8 * * *", work=work)
    live(daily, START, 8 * HOUR + 8 * MINUTE)
    assert len(runs) == 5  # at once, and 1, 2, 4 and 8 minutes late
    assert "The job failed" in caplog.text
    failed = daily.state(START + 8 * HOUR + 9 * MINUTE)
    assert (failed.has_failed, failed.next_at) == (True, START + 8 * HOUR + 16 * MINUTE)
    live(daily, START + DAY + 8 * HOUR, 2 * HOUR)
    restarted = job("0 8 * * *").state(START + DAY + 10 * HOUR)
    done = Run(START + DAY + 8 * HOUR, False, "Done.")
    assert restarted == JobState("job", done, START + 2 * DAY + 8 * HOUR, news=done)
    assert runs[5:] == [START + DAY + 8 * HOUR]


def test_only_the_latest_reports_of_one_name_are_kept(tmp_path):
    names = [archive.file_name("daily", START + day * DAY, ".html") for day in range(archive.KEPT_REPORTS + 2)]
    others = [archive.file_name("shop-daily", START, ".html"), "mine-daily.html"]
    for name in names + others:
        (tmp_path / name).touch()
    archive.delete_old(tmp_path, "daily")
    assert {path.name for path in tmp_path.iterdir()} == {*names[2:], *others}


def test_a_report_covers_its_period_and_a_retry_reaches_only_who_missed_it(tmp_path, settings, hook):
    with Store(tmp_path / "store") as store:
        for hours in (5, 7, 29, 31):  # the period is hours 6 to 30
            store.add(to_rows(trace(agent(*chats(1000, 2000)), at=hours * 3600)))
        text = f"""
            [schedules.daily]
            cron = "0 8 * * *"
            timezone = "Europe/Berlin"
            period = "1d"
            output = '{tmp_path / "out"}'
            formats = ["json", "markdown"]
            notify = ["{hook.url}1", "{hook.url}2"]
        """
        daily, _ = jobs(store, settings(text))
        daily.tick(START + DAY)
        hook.refusals += [503] * 3
        daily.tick(START + DAY + 9 * HOUR)
        assert len(hook.received) == 1
        live(daily, START + DAY + 10 * HOUR, 2 * HOUR)
        assert len(hook.received) == 2
    name = "2026-06-02T060000Z-daily"
    assert {path.name for path in (tmp_path / "out").iterdir()} == {f"{name}.json", f"{name}.md"}
    assert [path.name for path in (tmp_path / "store" / "reports").iterdir()] == [f"{name}.html"]
    report = json.loads((tmp_path / "out" / f"{name}.json").read_text())
    assert (report["since"], report["until"]) == ("2026-06-01T08:00:00+02:00", "2026-06-02T08:00:00+02:00")
    assert report["tasks"] == 2


def test_retention_prunes_every_night(tmp_path, settings):
    with Store(tmp_path / "store") as store:
        for days in (0, 5):
            store.add(to_rows(trace(agent(*chats(1000, 2000)), at=days * 86_400)))
        [pruning] = jobs(store, settings("retention = '7d'"))
        live(pruning, START + 7 * DAY, 4 * HOUR, HOUR)
        assert query(store, "SELECT count(*) FROM spans") == [(3,)]


@pytest.mark.slow
def test_the_server_makes_up_a_missed_report_and_outlives_a_failing_one(tmp_path, settings, hook):
    text = "".join(
        f"[schedules.{name}]\ncron = '0 8 1 1 *'\nnotify = '${{HOOK}}?retry=0'\n" for name in ("refused", "accepted")
    )
    settings(text)
    (tmp_path / ".sawtooth" / "jobs").mkdir(parents=True)
    for name in ("refused", "accepted"):
        (tmp_path / ".sawtooth" / "jobs" / f"report-{name}.json").write_text('"2020-06-01T00:00:00Z"')
    hook.refusals.append(500)
    with started(tmp_path, "serve", HOOK=hook.url) as server:
        server.wait_for("Ran the report 'accepted'")
        assert server.stop() == 0
    assert "The report 'refused' failed" in server.said()
    assert SECRET not in server.said()
    assert [message["title"] for message in hook.received] == ["Sawtooth: No data, so nothing can be called healthy"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[schedules.weekly]\ncron = '0 8 * * 1'\nnotfy = []", "in [schedules.weekly]: There is no setting `notfy`. Did you mean `notify`?"),
        ("[agents.shop.prices]\ninptu = 1", "in [agents.shop.prices]: There is no setting `inptu`. Did you mean `input`?"),
        ("[schedule.weekly]", "There is no setting `schedule`. Did you mean `schedules`?"),
        ("[outcomes]\nzzz = 1", "The settings here are attribute, "),
        ("[schedules.weekly]", "in [schedules.weekly]: Object missing required field `cron`"),
        ("[schedules.weekly]\ncron = '0 25 * * *'", "is not a cron expression (bad hour)"),
        ("[schedules.weekly]\ncron = '0 8 * * 1'\ntimezone = 'Berlin'", "'Berlin' is not a time zone"),
        ("[schedules.weekly]\ncron = '0 8 * * 1'\nperiod = 'week'", "The period 'week' is not"),
        ("[schedules.'../up']\ncron = '0 8 * * 1'", "may hold only letters"),
        ("retention = '6m'", "The retention '6m' is not a number of hours, days or weeks"),
    ],
)  # fmt: skip
def test_a_mistake_in_the_settings_is_named_with_its_section(settings, text, message):
    with pytest.raises(InputError) as raised:
        settings(text)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ('[schedules.w]\ncron = "0 8 * * *"\nformats = ["html", "md"]', "one of: html, json, markdown, text."),
        ('[schedules.w]\ncron = "0 8 * * *"\nmin_severity = "warn"', "one of: critical, info, warning."),
        ('[schedules]\ncron = "0 8 * * *"', "`cron` belongs in a section with a name, such as [schedules.NAME]."),
        ('[models.gpt-4.1]\nwindow = "1m"', 'needs quotes: [models."gpt-4.1"].'),
    ],
)
def test_a_mistake_in_a_section_says_what_to_write(tmp_path, written, advice):
    (tmp_path / "sawtooth.toml").write_text(written)
    with pytest.raises(InputError) as raised:
        read_settings(tmp_path / "sawtooth.toml")
    assert str(raised.value).endswith(advice)
