"""The folder of past reports."""

from datetime import UTC, datetime
from pathlib import Path


def file_name(name: str, time: datetime, suffix: str) -> str:
    """In UTC, so that names sort by time and none repeats when the clocks go back."""
    return f"{time.astimezone(UTC):%Y-%m-%dT%H%M%SZ}-{name}{suffix}"


def past_reports(folder: Path) -> list[Path]:
    """The HTML reports, newest first. A folder that is not there yet has none."""
    return sorted(folder.glob("*.html"), reverse=True)
