"""The folder of past reports, and the state of the jobs that fill it."""

import glob
from datetime import UTC, datetime
from pathlib import Path

import msgspec

KEPT_REPORTS = 100  # under each name
_ANY_TIME = "????-??-??T??????Z"


class Run(msgspec.Struct, frozen=True):
    at: datetime
    failed: bool
    message: str


class JobState(msgspec.Struct, frozen=True):
    title: str
    last: Run | None
    next_at: datetime
    news: Run | None = None  # the last run that had something to say

    @property
    def has_failed(self) -> bool:
        return self.last is not None and self.last.failed


def file_name(name: str, time: datetime, suffix: str) -> str:
    """In UTC, so that names sort by time and none repeats when the clocks go back."""
    return f"{time.astimezone(UTC):%Y-%m-%dT%H%M%SZ}-{name}{suffix}"


def past_reports(folder: Path) -> list[Path]:
    """The HTML reports, newest first. A folder that is not there yet has none."""
    return sorted(folder.glob("*.html"), reverse=True)


def delete_old(folder: Path, name: str) -> None:
    own = (path for path in past_reports(folder) if path.match(f"{_ANY_TIME}-{glob.escape(name)}.html"))
    for path in list(own)[KEPT_REPORTS:]:
        path.unlink(missing_ok=True)
