"""Send reports through Apprise, and remember what each channel has been told.

An address can hold a secret in any of its parts, so none of it is ever shown, logged or stored.
"""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import apprise
import msgspec
from apprise.attachment.memory import AttachMemory
from apprise.plugins.email import NotifyEmail

from sawtooth.notify import files
from sawtooth.notify.changes import find_changes, is_about
from sawtooth.notify.edition import Edition
from sawtooth_analysis.advice.alerts import SEVERITIES, Severity
from sawtooth_analysis.advice.alerts.runaway import runaway_alerts, severity_of
from sawtooth_analysis.advice.runaways import Runaway
from sawtooth_ingest.errors import InputError
from sawtooth_reports.message import urgent_message
from sawtooth_reports.outline import worst
from sawtooth_reports.wording.alerts import WordedAlert

RETRIES, RETRY_SECONDS = 2, 2.0  # an address can set its own, with ?retry=5&wait=10
_REMEMBERED_TASKS = 10_000
_SPLIT_CHARS = 1_000  # a service that takes fewer, such as SMS, would get dozens of pieces
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HTTP_STATUS = re.compile(r"\berror=(\d{3})\b")
_TYPES = {
    None: apprise.NotifyType.SUCCESS,
    "info": apprise.NotifyType.INFO,
    "warning": apprise.NotifyType.WARNING,
    "critical": apprise.NotifyType.FAILURE,
}

logging.getLogger(apprise.LOGGER_NAME).propagate = False  # its messages quote parts of addresses


class _Sent(msgspec.Struct):
    file_name: str = msgspec.field(default="", name="edition")
    alerts: list[WordedAlert] = []
    was_stale: bool = False


@dataclass(frozen=True)
class Channel:
    label: str
    service: apprise.NotifyBase = field(repr=False)
    memory: Path
    task_memory: Path  # of the runaway tasks, for all topics together

    def unheard(self, tasks: Iterable[Runaway]) -> list[Runaway]:
        """A task that was told as ended is news again if it turns out to go on."""
        told = set(files.recall(self.task_memory, list[str]) or ())
        return [task for task in tasks if not any(told.intersection(_marks(task, name)) for name in task.names)]

    def remember_tasks(self, tasks: Iterable[Runaway]) -> None:
        if new := [_marks(task, task.task_id)[0] for task in tasks]:
            told = files.recall(self.task_memory, list[str]) or []
            files.save(self.task_memory, msgspec.json.encode([*told, *new][-_REMEMBERED_TASKS:]))

    def notify(
        self, title: str, body: str, severity: Severity | None, attachment: AttachMemory | None = None
    ) -> str | None:
        """Returns what went wrong."""
        result = apprise.Apprise(self.service).notify(
            body,
            title,
            _TYPES[severity],
            body_format=apprise.NotifyFormat.TEXT,
            attach=attachment if isinstance(self.service, NotifyEmail) else None,
        )
        return None if result else _reason(result)


@dataclass(frozen=True)
class Recipients:
    channels: list[Channel]
    min_severity: Severity | None
    changes_only: bool

    @classmethod
    def of(
        cls, addresses: Sequence[str], store_folder: Path, topic: str, min_severity: Severity | None, changes_only: bool
    ) -> Self:
        """A channel's memory is kept apart for each `topic`. Checks the addresses, and sends nothing."""
        channels = []
        for number, address in enumerate(addresses, 1):
            url = _VARIABLE.sub(_from_environment, address).strip()
            service = _service(url, number)
            keys = (hashlib.sha256(f"{of} {url}".encode(errors="replace")).hexdigest()[:16] for of in (topic, "/tasks"))
            label = f"address {number} ({service.service_name})"
            channels.append(Channel(label, service, *(store_folder / "notified" / f"{key}.json" for key in keys)))
        return cls(channels, min_severity, changes_only)

    def send(self, edition: Edition) -> list[str]:
        """Returns what went wrong. A channel that already has this report does not get it again."""
        failures = []
        for channel in self.channels:
            try:
                if reason := self._send(channel, edition):
                    failures.append(f"The report was not delivered to {channel.label}: {reason}.")
            except OSError as error:
                failures.append(f"What {channel.label} was told cannot be kept in {channel.memory}: {error.strerror}.")
        return failures

    def tell(self, tasks: Sequence[Runaway]) -> tuple[set[str], list[str]]:
        """Sends each channel the runaway tasks that it has not heard of. Returns their ids, and what went wrong."""
        sent, failures = set[str](), []
        least = SEVERITIES.index(self.min_severity or "info")
        for channel in self.channels:
            new = [task for task in channel.unheard(tasks) if SEVERITIES.index(severity_of(task)) >= least]
            if not new:
                continue
            alerts = list(runaway_alerts(new))
            if reason := channel.notify(*urgent_message(alerts), worst(alerts)):
                failures.append(f"The alert was not delivered to {channel.label}: {reason}.")
            else:
                channel.remember_tasks(new)
                sent.update(task.task_id for task in new)
        return sent, failures

    def _send(self, channel: Channel, edition: Edition) -> str | None:
        sent, message = files.recall(channel.memory, _Sent) or _Sent(), edition.message
        if sent.file_name == (file_name := edition.file_name("html")):
            return None
        unheard = channel.unheard(edition.runaways)
        changes = find_changes(message, sent.alerts, self.min_severity, unheard)
        is_news = changes.new or changes.resolved or (message.is_stale and not sent.was_stale)
        if is_news or (not self.changes_only and (changes.ongoing or not self.min_severity)):
            ongoing = [] if self.changes_only else changes.ongoing
            alerts = {"NEW": changes.new, "RESOLVED": changes.resolved, "ONGOING": ongoing}
            body = message.body(alerts, with_decisions=not self.changes_only)
            attachment = AttachMemory(edition.contents["html"], file_name, "text/html")  # type: ignore[no-untyped-call]
            if reason := channel.notify(message.title, body, message.severity, attachment):
                return reason
            channel.remember_tasks(task for task in unheard if any(is_about(alert, task) for alert in changes.new))
        files.save(channel.memory, msgspec.json.encode(_Sent(file_name, changes.open, message.is_stale)))
        return None


def _marks(task: Runaway, name: str) -> list[str]:
    """Any of these in a channel's memory means that it has heard. The first is the one to write."""
    return [name] if task.running else [f"ended {name}", name]


def is_address(text: str) -> bool:
    return "://" in text and apprise.Apprise.instantiate(_VARIABLE.sub(_from_environment, text)) is not None


def _from_environment(variable: re.Match[str]) -> str:
    if not (value := os.environ.get(variable[1])):
        raise InputError(f"An address to notify needs the environment variable {variable[1]}, which is not set.")
    return value


def _service(url: str, number: int) -> apprise.NotifyBase:
    asset = apprise.AppriseAsset(
        app_id="Sawtooth",
        app_desc="Sawtooth",
        default_service_retry=RETRIES,
        default_service_wait=RETRY_SECONDS,
        image_url_mask="",  # Apprise's icons would be fetched from the web
        image_url_logo="",
    )
    if (service := apprise.Apprise.instantiate(url, asset=asset)) is None:
        raise InputError(
            f"Address {number} to notify is not one that Apprise can use. Write a webhook as jsons://host/path, e-mail"
            " as mailtos://user:password@host?to=you@example.com, and Slack as the URL of its incoming webhook."
        )
    # By default Apprise sends a long message as it is, and the service refuses it.
    has_limit = service.body_maxlen != apprise.NotifyBase.body_maxlen  # e-mail and plain webhooks state none
    if has_limit and service.overflow_mode == apprise.OverflowMode.UPSTREAM and "overflow=" not in url:
        service.overflow_mode = (
            apprise.OverflowMode.SPLIT if service.body_maxlen >= _SPLIT_CHARS else apprise.OverflowMode.TRUNCATE
        )
    return service


def _reason(result: apprise.AppriseResult) -> str:
    """Takes from Apprise's log only what cannot be a secret."""
    log = " ".join(entry.message for entry in result.logs())
    if statuses := _HTTP_STATUS.findall(log):
        return f"it answered with HTTP status {statuses[-1]}"
    return "the connection failed or the server refused it" if "connection" in log.lower() else "the service failed"
