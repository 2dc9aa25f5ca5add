"""The small files that the server and cron jobs keep beside the store."""

import uuid
from pathlib import Path
from typing import TypeVar

import msgspec

Record = TypeVar("Record")


def save(path: Path, data: bytes) -> None:
    """Whole or not at all, so that neither a reader nor a crash meets half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def recall(path: Path, kind: type[Record]) -> Record | None:
    """None if the file is missing or damaged: starting afresh is better than never reporting again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        return None
