"""The optional `sawtooth.toml`."""

import os
import tomllib
from os import PathLike
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from sawtooth_analysis.options import Options
from sawtooth_ingest.errors import InputError

DEFAULT_FILE = Path("sawtooth.toml")
DEFAULT_STORE = Path(".sawtooth")


class Settings(Options, frozen=True, kw_only=True):
    previews: bool = True
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        super().__post_init__()
        time_zone(self.timezone)

    @property
    def zone(self) -> ZoneInfo:
        return time_zone(self.timezone)


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{name!r} is not a time zone. Write it like UTC or Europe/Berlin.") from None


def read_settings(path: str | PathLike[str] | None = None) -> Settings:
    """From `path`, else the file that SAWTOOTH_SETTINGS names, else `sawtooth.toml` if there is one."""
    named = path or os.environ.get("SAWTOOTH_SETTINGS")
    if not named and not DEFAULT_FILE.exists():
        return Settings()
    path = Path(named or DEFAULT_FILE)
    try:
        return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), Settings)
    except OSError as error:
        raise InputError(f"The settings file {path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        problem = str(error).replace("Object contains unknown field", "There is no setting").replace("`$.", "`")
        raise InputError(f"{path}: {problem}") from None


def store_folder(path: str | PathLike[str] | None = None) -> Path:
    return Path(path or os.environ.get("SAWTOOTH_STORE") or DEFAULT_STORE)
