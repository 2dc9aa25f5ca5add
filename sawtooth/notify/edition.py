"""A report as it was made, which can be kept until everybody has it."""

from datetime import datetime
from typing import Self, cast

import msgspec

from sawtooth.settings import SUFFIXES, ReportFormat
from sawtooth_analysis.advice.alerts.runaway import RUNAWAY_TASK
from sawtooth_analysis.advice.health import Report
from sawtooth_analysis.advice.runaways import Runaway
from sawtooth_reports import archive
from sawtooth_reports.message import Message, message


class Edition(msgspec.Struct, frozen=True):
    name: str
    time: datetime
    contents: dict[ReportFormat, bytes]
    message: Message
    runaways: list[Runaway]

    @classmethod
    def of(cls, report: Report, name: str, time: datetime, contents: dict[ReportFormat, bytes]) -> Self:
        found = (cast(list[Runaway], alert.facts["tasks"]) for alert in report.alerts if alert.rule == RUNAWAY_TASK)
        return cls(name, time, contents, message(report), [task for tasks in found for task in tasks])

    def file_name(self, format: ReportFormat) -> str:
        return archive.file_name(self.name, self.time, SUFFIXES[format][0])
