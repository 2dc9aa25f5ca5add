"""One health report, in any format, kept on disk and sent to its recipients."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from sawtooth.notify import files
from sawtooth.notify.edition import Edition
from sawtooth.settings import ReportFormat
from sawtooth_analysis.advice.health import Report
from sawtooth_analysis.tables import Tables
from sawtooth_reports import archive, text
from sawtooth_reports.documents import render
from sawtooth_reports.escape import printable
from sawtooth_reports.wording.json import as_json

if TYPE_CHECKING:
    from sawtooth.notify.delivery import Recipients


Copies = Iterable[tuple[Path, ReportFormat]]


class PublishingError(OSError):
    """A report was not saved, or did not reach everyone. The message holds no secret."""


def archive_of(store_folder: Path) -> Path:
    return store_folder / "reports"


@dataclass(frozen=True)
class RenderedReport:
    report: Report
    tables: Tables  # of the report's period
    name: str
    time: datetime
    detail: bool = False
    _contents: dict[ReportFormat, bytes] = field(default_factory=dict)

    def content(self, format: ReportFormat) -> bytes:
        if format == "json":
            return as_json(self.report)
        if format not in self._contents:
            if format == "text":
                written = text.report(self.report, detail=self.detail)
            else:
                written = render(self.report, self.tables, format, detail=self.detail)
            self._contents[format] = printable(written).encode(errors="replace")
        return self._contents[format]

    def edition(self, formats: Iterable[ReportFormat] = ()) -> Edition:
        wanted: tuple[ReportFormat, ...] = ("html", *formats)
        return Edition.of(self.report, self.name, self.time, {format: self.content(format) for format in wanted})


def publish(edition: Edition, store_folder: Path, recipients: Recipients, copies: Copies = ()) -> Path:
    """Saves it among the past reports and as each of `copies`, then sends it. No failure stops the rest."""
    failures, saved = [], []
    kept: tuple[Path, ReportFormat] = (archive_of(store_folder), "html")
    for folder, format in (kept, *copies):
        path = folder / edition.file_name(format)
        try:
            files.save(path, edition.contents[format])
            saved.append(path)
        except OSError as error:
            failures.append(f"The report cannot be saved in {folder}: {error.strerror}.")
    failures += recipients.send(edition)
    with suppress(OSError):  # a folder that cannot be written to is among the failures already
        archive.delete_old(kept[0], edition.name)
    if failures:
        raise PublishingError("\n".join(failures + [f"The report is in {path}." for path in saved[:1]]))
    return saved[0]
