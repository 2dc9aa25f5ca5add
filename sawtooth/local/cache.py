"""The folder in which `--local` keeps what it read, and the notes that it leaves there."""

import zlib
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import msgspec
from platformdirs import user_cache_path

from sawtooth import local
from sawtooth_ingest.projects import repository
from sawtooth_ingest.version import digest

Note = TypeVar("Note")


class Reading(msgspec.Struct):
    """How the reading of the transcripts went."""

    warnings: list[str]
    passed_over: list[str]
    unread: int  # files that could not be read in full
    projects: dict[str, str | None]  # by working folder
    may_pass: bool  # a fault that may be gone by the next run

    def holds(self) -> bool:
        """Whether the same files would be read the same way now."""
        return not self.may_pass and not moved(self.projects)


def moved(projects: dict[str, str | None]) -> set[str]:
    """The working folders that now belong to another project, as when a worktree has been removed."""
    return {folder for folder, project in projects.items() if repository(folder, may_look=True) != project}


def folder() -> Path:
    """One for each set of places that the agents keep their transcripts in."""
    places = [str(place.path.absolute()) for place in local.folders()]
    return user_cache_path("sawtooth", appauthor=False) / digest(places)


def write(path: Path, note: msgspec.Struct) -> None:
    """In one step, and compressed, which adds a checksum."""
    draft = path.with_name(f"{path.name}.{uuid4().hex}")
    try:
        draft.touch(0o600)
        draft.write_bytes(zlib.compress(msgspec.json.encode(note), 1))
        draft.replace(path)
    except UnicodeError:
        path.unlink(missing_ok=True)  # a file's name is no text
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path, kind: type[Note]) -> Note | None:
    try:
        return msgspec.json.decode(zlib.decompress(path.read_bytes()), type=kind)
    except (OSError, zlib.error, msgspec.DecodeError):
        return None
