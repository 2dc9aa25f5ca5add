"""OpenClaw's SQLite database, read as a folder with one transcript for each session."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats.containers.source import Source, unwrapped

FILE_NAME = "openclaw-agent.sqlite"
SQLITE = re.compile(rb"SQLite format 3\0")


def log_of(database: Path) -> Path:
    return database.with_name(f"{database.name}-wal")


def sessions(database: Path | None) -> Iterator[tuple[str, Source]]:
    """Each session's id and its entries as JSON Lines. `database` is None for a file that is not on this disk."""
    if database is None:
        raise InputError(
            "OpenClaw's database is read only from a folder on disk, as its latest entries lie in a file beside it"
        )
    try:
        with closing(_connect(database.resolve())) as connection:
            for (session,) in connection.execute("SELECT DISTINCT session_id FROM transcript_events").fetchall():
                yield session, Source(_entries(connection, session))
            if cold := _count_cold(connection):
                raise InputError(f"its sessions in cold storage ({cold:,}) are not read; opening one restores it")
    except sqlite3.Error as error:
        raise _unreadable(error) from error


def _connect(database: Path) -> sqlite3.Connection:
    # Where OpenClaw has no log open, even a read-only connection would create one in its folder.
    mode = "mode=ro" if log_of(database).exists() else "immutable=1"
    connection = sqlite3.connect(f"{database.as_uri()}?{mode}", uri=True)
    connection.row_factory, connection.text_factory = sqlite3.Row, lambda text: text.decode(errors="replace")
    return connection


def _entries(connection: sqlite3.Connection, session: str) -> Iterator[bytes]:
    """A long entry is stored compressed, in a column of its own."""
    try:
        for row in connection.execute("SELECT * FROM transcript_events WHERE session_id = ? ORDER BY seq", [session]):
            if row["event_json"] is None:
                yield from unwrapped(Source(iter([row["event_zstd"]]))).rest()
            else:
                yield row["event_json"].encode()
            yield b"\n"
    except (sqlite3.Error, IndexError) as error:
        raise _unreadable(error) from error


def _count_cold(connection: sqlite3.Connection) -> int:
    table = "session_transcript_cold_archives"
    exists = connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone()
    return int(connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]) if exists else 0


def _unreadable(error: Exception) -> InputError:
    return InputError(f"OpenClaw's database is damaged, or in a form that this release does not know ({error})")
