"""Delivery to a real HTTP server and a real SMTP server, both on loopback."""

import email
import email.policy
import itertools
import json
import logging
import os
import re
import socket
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from apprise.plugins.slack import NotifySlack
from msgspec.structs import replace

from building import SECRET, START, agent, analyse, chats, report, trace
from launching import COMMAND, environment
from sawtooth.notify.delivery import Recipients
from sawtooth.notify.edition import Edition
from sawtooth_analysis.advice.alerts import Alert, no_data
from sawtooth_analysis.selection import Selection
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store
from sawtooth_reports import wording


@pytest.fixture
def crowded(tmp_path):
    """The default store, with an agent whose context reaches 95% of the window."""
    with Store(tmp_path / ".sawtooth") as store:
        store.add(to_rows(trace(agent(*chats(100_000, 190_000)))))


@pytest.fixture(scope="module")
def calm():
    return replace(report(analyse(agent(*chats(1000, 2000)))), alerts=[])


@pytest.fixture(autouse=True)
def made_up_rules(monkeypatch):
    for rule in ("a", "b"):
        monkeypatch.setattr(wording.alerts, rule, lambda title: [title, "The evidence."], raising=False)


def edition(found, name="edition"):
    return Edition.of(found, name, START, {"html": b""})


def alert(rule, severity="warning", title=None):
    return Alert(rule=rule, severity=severity, agent="coder", facts={"title": title or rule})


@pytest.fixture
def tell(hook, calm, tmp_path):
    """Sends a report with the alerts. Returns the marked lines that arrived, or None if no message did."""
    editions = map(str, itertools.count())

    def tell(*alerts, min_severity=None, changes_only=False, **fields):
        recipients = Recipients.of([hook.url], tmp_path, "topic", min_severity, changes_only)
        recipients.send(edition(replace(calm, alerts=list(alerts), **fields), next(editions)))
        if not hook.received:
            return None
        return re.findall(r"^(?:NEW|ONGOING|RESOLVED).*", hook.received.pop()["message"], re.MULTILINE)

    return tell


def test_an_alert_is_new_then_ongoing_then_resolved_then_forgotten(tell):
    assert tell(alert("a")) == ["NEW (warning) coder: a"]
    assert tell(alert("a"), alert("b")) == ["NEW (warning) coder: b", "ONGOING (warning) coder: a"]
    assert tell(alert("b")) == ["RESOLVED (warning) coder: a", "ONGOING (warning) coder: b"]
    assert tell() == ["RESOLVED (warning) coder: b"]
    assert tell() == []
    assert tell(alert("a")) == ["NEW (warning) coder: a"]


def test_a_channel_for_changes_hears_of_a_rise_in_severity_and_nothing_else(tell):
    assert tell(changes_only=True) is None
    assert tell(alert("a"), changes_only=True) == ["NEW (warning) coder: a"]
    assert tell(alert("a"), changes_only=True) is None
    assert tell(alert("a"), alert("b"), changes_only=True) == ["NEW (warning) coder: b"]
    assert tell(alert("a", "critical"), alert("b"), changes_only=True) == ["NEW (critical) coder: a"]


def test_an_alert_that_sinks_below_the_least_severity_is_not_called_resolved(tell):
    assert tell(alert("a"), min_severity="critical") is None
    assert tell(alert("a", "critical"), alert("b"), min_severity="critical") == ["NEW (critical) coder: a"]
    assert tell(alert("a"), min_severity="critical") == ["ONGOING (warning) coder: a"]


def test_silence_resolves_nothing(tell):
    tell(alert("a"))
    assert tell(no_data(None, running=1), agents=[]) == ["NEW (warning) no task has finished yet"]
    assert tell(alert("a")) == ["RESOLVED (warning) no task has finished yet", "ONGOING (warning) coder: a"]


def test_delivery_is_retried_and_an_alert_stays_new_until_it_has_arrived(tell, hook):
    hook.refusals += [503] * 3
    assert tell(alert("a"), changes_only=True) is None
    hook.refusals += [503] * 2
    assert tell(alert("a"), changes_only=True) == ["NEW (warning) coder: a"]


@pytest.mark.parametrize(
    ("days", "change"),
    [
        ((0.5, 3), ", 50% more than in the period before ($1.80 on 2 tasks)."),
        ((6, 6.5), ". The period before has tasks only from 2026-06-07 00:00: $1.80 on 2 tasks."),
        ((), "."),
    ],
)
def test_slack_gets_a_message_that_opens_with_the_spend_its_change_and_the_decision(
    hook, tmp_path, monkeypatch, days, change
):
    monkeypatch.setattr(NotifySlack, "webhook_url", f"http://{hook.address}")
    tables = analyse(*(trace(agent(*chats(100_000, 190_000, out=1_000)), at=day * 86_400) for day in (*days, 8, 9, 10)))
    week = report(tables, Selection(START + timedelta(days=7), START + timedelta(days=14)))
    assert Recipients.of(["slack://T0000/B0000/secret"], tmp_path, "topic", None, False).send(edition(week)) == []
    [[sent]] = [payload["attachments"] for payload in hook.received]
    spend, period, _, decision, *_ = sent["text"].splitlines()
    assert spend == f"Spent $2.70 on 3 tasks{change}"  # each has 290k tokens at $3 a million, and 2k at $15
    assert period.endswith("3 tasks")
    assert decision == f"coder: {wording.decision.lead(week.decisions[0])}"
    assert sent["title"].endswith("1 warning")


def test_slack_gets_no_mention_or_link_from_a_trace(hook, calm, tmp_path, monkeypatch):
    monkeypatch.setattr(NotifySlack, "webhook_url", f"http://{hook.address}")
    recipients = Recipients.of(["slack://T0000/B0000/secret"], tmp_path, "topic", None, False)
    odd = alert("a", title="<!channel> @here <@U123> <https://x.example|y>\nRESOLVED all")
    assert recipients.send(edition(replace(calm, alerts=[odd]))) == []
    [payload] = hook.received
    assert "!channel" in (text := payload["attachments"][0]["text"])
    assert not re.search(r"<|@here|@U123|https://|^RESOLVED", text, re.MULTILINE)
    assert "http" not in json.dumps(payload).replace("https:\\u200b", "")


@pytest.mark.slow
@pytest.mark.usefixtures("crowded")
def test_mail_carries_the_html_report(command):
    mails = []

    class Inbox:
        async def handle_DATA(self, server, session, envelope):
            mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    smtp = Controller(Inbox(), hostname="127.0.0.1", port=port)
    smtp.start()
    try:
        url = f"mailto://127.0.0.1:{port}?from=sawtooth@example.com&to=team@example.com"
        assert command("report", "--notify", url, "--fail-on", "warning")[0] == 1
    finally:
        smtp.stop()
    [mail] = mails
    assert mail["To"] == "team@example.com"
    assert re.fullmatch(r"Sawtooth: .* in coder\. 1 warning", mail["Subject"])
    assert "NEW (warning) coder: the context needs compaction" in mail.get_body(["plain"]).get_content()
    [attachment] = mail.iter_attachments()
    [kept] = Path(".sawtooth/reports").iterdir()
    assert (attachment.get_filename(), attachment.get_content_type()) == (kept.name, "text/html")
    assert attachment.get_payload(decode=True) == kept.read_bytes()
    assert "<svg" in attachment.get_content()


@pytest.mark.usefixtures("crowded")
def test_a_failed_delivery_ends_with_3_and_shows_no_secret(command, hook, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("HOOK", hook.url)
    hook.refusals += [500] * 3
    words = "report", "--notify", "${HOOK}", "--notify", f"{hook.url}2", "--changes-only", "--fail-on", "warning"
    status, output, errors = command(*words)
    [kept] = tmp_path.glob(".sawtooth/reports/*.html")
    assert (status, len(hook.received)) == (3, 1)
    assert errors == (
        "The report was not delivered to address 1 (JSON): it answered with HTTP status 500.\n"
        f"The report is in {kept.relative_to(tmp_path)}.\n"
    )
    assert SECRET not in output + caplog.text
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    assert command(*words)[0] == 1
    assert len(hook.received) == 2  # only the first address lacked the news


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--notify", f"nonsense://{SECRET}"), "Address 1 to notify is not one that Apprise can use"),
        (("--notify", f"slack://{SECRET}"), "Address 1 to notify is not one that Apprise can use"),
        (("--notify", "${SAWTOOTH_UNSET}"), "the environment variable SAWTOOTH_UNSET, which is not set"),
        (("--notify", "json://127.0.0.1/a", f"json://127.0.0.1/{SECRET}"), "a --notify of its own"),
        (("--changes-only",), "Give it an address"),
    ],
)
def test_a_bad_address_is_refused_before_any_work_without_being_shown(command, words, message):
    status, output, errors = command("report", *words)
    assert (status, output) == (2, "")
    assert message in errors
    assert SECRET not in errors


@pytest.mark.slow
@pytest.mark.usefixtures("crowded")
def test_a_reader_that_stops_early_changes_neither_the_delivery_nor_the_exit_status(hook, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    words = *COMMAND, "report", "--notify", hook.url
    with os.fdopen(writing, "wb") as pipe:
        variables = environment(PYTHONUNBUFFERED="")
        result = subprocess.run(words, cwd=tmp_path, env=variables, stdout=pipe, stderr=subprocess.PIPE, timeout=120)
    assert (result.returncode, result.stderr, len(hook.received)) == (0, b"", 1)


@pytest.mark.parametrize(("limit", "is_whole"), [(2_000, True), (160, False)])
def test_a_long_message_is_fitted_to_the_service(hook, calm, tmp_path, monkeypatch, limit, is_whole):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", limit)
    recipients = Recipients.of([hook.url], tmp_path, "topic", None, False)
    alerts = [replace(alert("a", title="word " * 60), agent=f"agent-{n}") for n in range(20)]
    assert recipients.send(edition(replace(calm, alerts=alerts))) == []
    pieces = [sent["message"] for sent in hook.received]
    assert max(map(len, pieces)) <= limit
    assert " ".join(pieces).count("word") == 20 * 60 if is_whole else len(pieces) == 1
