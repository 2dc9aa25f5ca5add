"""Which tasks a view covers."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo

import polars as pl

from sawtooth_analysis.tables import Tables
from sawtooth_ingest.errors import InputError

_AGE = re.compile(r"(\d{1,5}) ?([mhdw])")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_time(text: str, zone: tzinfo, now: datetime) -> datetime:
    """`7d` is that long before now, by the clock of `zone`. A date is the midnight with which it begins there."""
    try:
        if age := _AGE.fullmatch(text.strip().lower()):
            start = now.astimezone(zone if age[2] in "dw" else UTC)
            return (start - timedelta(**{_UNITS[age[2]]: int(age[1])})).astimezone(zone)
        time = datetime.fromisoformat(text.strip())
        return (time if time.tzinfo else time.replace(tzinfo=zone)).astimezone(zone)
    except (ValueError, OverflowError):
        raise InputError(
            f"{text!r} is not a time. Write an age such as 7d or 12h, or a date such as 2026-12-01 or 2026-12-01T09:30."
        ) from None


@dataclass(frozen=True)
class Selection:
    """A task belongs, whole, to the period of its last activity: from `since`, up to but not at `until`."""

    since: datetime | None = None
    until: datetime | None = None
    agent: str | None = None
    model: str | None = None
    version: str | None = None
    zone: tzinfo = UTC  # in which times are shown
    project: str | None = None
    with_running: bool = False  # also the tasks that have gone on past `until`, and still run

    def __post_init__(self) -> None:
        if self.since and self.until and self.since >= self.until:
            raise InputError(
                f"The period is empty: it runs from {self.since:%Y-%m-%d %H:%M} to {self.until:%Y-%m-%d %H:%M}."
                " A date means the start of that day, so end the period on the day after."
            )

    def apply(self, tables: Tables) -> Tables:
        return tables.where(*self.conditions())

    def conditions(self) -> list[pl.Expr]:
        named = {"agent": self.agent, "model": self.model, "version": self.version, "project": self.project}
        conditions = [pl.col(column) == value for column, value in named.items() if value is not None]
        if self.since:
            conditions.append(pl.col("ended_at") >= self.since.astimezone(UTC))
        if self.until:
            has_ended = pl.col("ended_at") < self.until.astimezone(UTC)
            conditions.append(has_ended | pl.col("running") if self.with_running else has_ended)
        return conditions

    def before(self, now: datetime) -> "Selection | None":
        """The period of the same length that ends where this one starts."""
        if self.since is None or (length := (self.until or now) - self.since) <= timedelta(0):
            return None
        earliest = datetime.fromtimestamp(0, UTC)
        if self.since <= earliest:
            return None
        since = self.since - min(length, self.since - earliest)
        return replace(self, since=since, until=self.since, with_running=False)

    def with_period_before(self, now: datetime) -> "Selection":
        return replace(self, since=(self.before(now) or self).since)

    def closed(self, now: datetime) -> "Selection":
        """A period that has a start but no end, ended now."""
        return replace(self, until=self.until or now) if self.since and self.since < now else self
