"""The optional `sawtooth.toml`."""

import os
import re
import tomllib
from datetime import UTC, datetime
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim, CronSimError
from msgspec.inspect import DictType, LiteralType, StructType, Type, UnionType, VarTupleType, type_info

from sawtooth_analysis.options import Options, Section
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.keep import Keep

DEFAULT_FILE = Path("sawtooth.toml")
DEFAULT_STORE = Path(".sawtooth")


ReportFormat = Literal["text", "json", "markdown", "html"]
SUFFIXES: dict[ReportFormat, tuple[str, ...]] = {
    "text": (".txt",),
    "json": (".json",),
    "markdown": (".md", ".markdown"),
    "html": (".html", ".htm"),
}
Severity = Literal["info", "warning", "critical"]

# No minutes: someone who writes 6m for six months would lose all but the last six minutes.
AGE = re.compile(r"[1-9]\d{0,3} ?[hdw]", re.IGNORECASE)
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # it becomes part of file names
_URL = re.compile(r"https?://[^\s/@?#]+(/[^\s?#]*)?")


class Schedule(Section, frozen=True, kw_only=True):
    """A report that the server makes by itself. docs/reports.md explains each key."""

    cron: str
    timezone: str | None = None
    period: str = "7d"
    agent: str | None = None
    output: str | None = None
    formats: tuple[ReportFormat, ...] = ("html",)
    notify: str | tuple[str, ...] = ()
    min_severity: Severity | None = None
    changes_only: bool = False

    def __post_init__(self) -> None:
        _check_age("period", self.period)
        try:
            next(CronSim(self.cron, datetime.now(time_zone(self.timezone) if self.timezone else UTC)))
        except (CronSimError, StopIteration) as error:
            raise InputError(
                f"{self.cron!r} is not a cron expression ({str(error).lower() or 'it never comes due'})."
                " Mondays at 08:30 are '30 8 * * MON'."
            ) from None


class Source(Section, frozen=True, kw_only=True):
    """A backend that traces are pulled from. docs/teams.md explains each key."""

    kind: Literal["phoenix", "mlflow", "langfuse"]
    url: str
    project: str | None = None
    since: str | None = None
    lookback: str = "7d"

    def __post_init__(self) -> None:
        if not _URL.fullmatch(self.url):  # not quoted, as it may hold a password
            raise InputError(
                "The url must be like http://localhost:6006, with no password or query. Keys come from the environment."
            )
        _check_age("lookback", self.lookback)
        if self.since is not None:
            _check_age("since", self.since)


class Settings(Options, frozen=True, kw_only=True):
    previews: bool = False
    keep_attributes: tuple[str, ...] = ()
    timezone: str = "UTC"
    retention: str | None = None
    schedules: dict[str, Schedule] = msgspec.field(default_factory=dict)
    sources: dict[str, Source] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        time_zone(self.timezone)
        if self.retention is not None:
            _check_age("retention", self.retention)
        for name in (*self.schedules, *self.sources):
            if not _NAME.fullmatch(name):
                raise InputError(f"{name!r} is the name of a section, and may hold only letters, digits, - and _.")

    @property
    def keep(self) -> Keep:
        return Keep(self.previews, self.keep_attributes, (self.task_by, self.outcomes.attribute), self.watch)

    @property
    def zone(self) -> ZoneInfo:
        return time_zone(self.timezone)


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{name!r} is not a time zone. Write it like UTC or Europe/Berlin.") from None


def _check_age(key: str, text: str) -> None:
    if not AGE.fullmatch(text):
        raise InputError(f"The {key} {text!r} is not a number of hours, days or weeks. Write it like 12h, 90d or 4w.")


def read_settings(path: str | PathLike[str] | None = None) -> Settings:
    """From `path`, else the file that SAWTOOTH_SETTINGS names, else `sawtooth.toml` if there is one."""
    named = path or os.environ.get("SAWTOOTH_SETTINGS")
    if not named and not DEFAULT_FILE.exists():
        return Settings()
    path = Path(named or DEFAULT_FILE)
    try:
        # Lines pasted from a web page or a chat bring spaces that TOML does not take for such.
        written = tomllib.loads(path.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " "))
        _check(written, type_info(Settings))
        return msgspec.convert(written, Settings)
    except OSError as error:
        raise InputError(f"The settings file {path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def _check(value: Any, kind: Type, path: tuple[str, ...] = ()) -> None:
    """Checks the innermost sections first, since msgspec's own errors leave out the names of agents and schedules."""
    match kind:
        case LiteralType(values) if value not in values:
            raise InputError(f"`{'.'.join(path)}` cannot be {value!r}. Write one of: {', '.join(map(str, values))}.")
        case VarTupleType(item_type=item) if isinstance(value, list):
            for inner in value:
                _check(inner, item, path)
        case UnionType(types):
            for member in types:
                _check(value, member, path)
        case DictType(value_type=section) if isinstance(value, dict):
            for name, inner in value.items():
                if not isinstance(inner, dict):
                    raise InputError(f"`{name}` belongs in a section with a name, such as [{path[-1]}.NAME].")
                _check(inner, section, (*path, name))
        case StructType(cls, fields) if isinstance(value, dict):
            where = f"in [{'.'.join(path)}]: " if path else ""
            known = {field.name: field.type for field in fields}
            for key, inner in value.items():
                if key not in known:
                    nearest = get_close_matches(key.lower(), known, n=1)
                    hint = f"Did you mean `{nearest[0]}`?" if nearest else f"The settings here are {', '.join(known)}."
                    if not nearest and len(path) == 2 and isinstance(inner, dict):
                        hint = f'A name with a dot needs quotes: [{path[0]}."{path[1]}.{key}"].'
                    raise InputError(f"{where}There is no setting `{key}`. {hint}")
                _check(inner, known[key], (*path, key))
            try:
                msgspec.convert(value, cls)
            except msgspec.ValidationError as error:
                raise InputError(where + str(error).replace("`$.", "`")) from None


def store_folder(path: str | PathLike[str] | None = None) -> Path:
    return Path(path or os.environ.get("SAWTOOTH_STORE") or DEFAULT_STORE)
