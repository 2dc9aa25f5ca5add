"""The store's DuckDB file: creating, opening and rewriting it, each safe against a crash at any moment."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from sawtooth_ingest.errors import StoreError
from sawtooth_ingest.schema import FILE_NAME
from sawtooth_ingest.store import migrations
from sawtooth_ingest.store.folder import make_private, protect
from sawtooth_ingest.store.lock import POLL_SECONDS, FairLock

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    # DuckDB would otherwise download an extension when a query names one of its functions.
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    # Pinned, so that upgrading DuckDB does not change the format of new stores.
    "storage_compatibility_version": "v2.0.0",
}


class Database:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.path = folder / FILE_NAME
        self._draft = folder / "store.draft"
        self.lock = FairLock(folder)

    def is_read_only(self) -> bool:
        return self.path.exists() and not all(os.access(path, os.W_OK) for path in (self._folder, self.path))

    def file_states(self) -> tuple[tuple[int, int] | None, ...]:
        """Every commit changes the size or the time of the file or of its write-ahead log."""
        return _file_state(self.path), _file_state(_log_of(self.path))

    def guard_log(self) -> None:
        """DuckDB creates its write-ahead log for anyone to read. It gets the permissions of the store's file."""
        with suppress(OSError):
            shutil.copymode(self.path, _log_of(self.path))

    @contextmanager
    def open(self, deadline: float) -> Iterator[DuckDBPyConnection]:
        """Raises TimeoutError if another process still has the file at the deadline."""
        if self.is_read_only():
            # Our lock cannot be taken here, but DuckDB's own still keeps a writer and a reader apart.
            with _connect(self.path, deadline, read_only=True) as connection:
                if self._check_format(connection) < migrations.current_format():
                    raise StoreError(
                        f"The store in {self._folder} has an older format and is read-only, so it cannot be "
                        "upgraded. Copy it to a folder that you can write to."
                    )
                yield connection
        else:
            with self._locked(deadline), self._open_for_writing(deadline) as connection:
                yield connection

    @contextmanager
    def rewrite(self, deadline: float) -> Iterator[DuckDBPyConnection]:
        """Opens the file for the caller alone, then packs it: DuckDB never shrinks a file with holes."""
        with (
            self._locked(deadline),
            self._replacement() as packed,
            self._open_for_writing(deadline) as connection,
        ):
            yield connection
            connection.execute("CHECKPOINT")  # empties the log, which would not fit the new file
            quoted = str(packed).replace("'", "''")
            connection.execute(f"ATTACH '{quoted}' AS packed")
            connection.execute(f"COPY FROM DATABASE {self.path.stem} TO packed; CHECKPOINT packed")

    @contextmanager
    def _locked(self, deadline: float) -> Iterator[None]:
        if self._folder.is_file():
            raise StoreError(f"{self._folder} is a file, but a store is a folder. Name a folder instead.")
        self._folder.mkdir(parents=True, exist_ok=True)
        with self.lock.hold(deadline):
            _delete(self._draft)  # left by a crash
            if not self.path.exists():
                protect(self._folder)
                with self._replacement() as new, _connect(new, deadline) as connection:
                    migrations.create_tables(connection)
                    connection.execute("CHECKPOINT")
            yield

    @contextmanager
    def _open_for_writing(self, deadline: float) -> Iterator[DuckDBPyConnection]:
        if _log_of(self.path).exists():  # opening for writing folds the log into the file, which may not be ours
            with _connect(self.path, deadline, read_only=True) as connection:
                self._check_format(connection)
        with _connect(self.path, deadline) as connection:
            if (version := self._check_format(connection)) < migrations.current_format():
                protect(self._folder)
                migrations.migrate(connection, version)
            yield connection

    def _check_format(self, connection: DuckDBPyConnection) -> int:
        try:
            version = migrations.stored_format(connection)
        except duckdb.CatalogException:
            raise StoreError(f"{self.path} is not a Sawtooth store. Name another folder.") from None
        if version > migrations.current_format():
            raise StoreError(
                f"The store in {self._folder} has format {version}, and this release of Sawtooth reads up to "
                f"format {migrations.current_format()}. It was left untouched. Upgrade Sawtooth to open it."
            )
        return version

    @contextmanager
    def _replacement(self) -> Iterator[Path]:
        """A path at which to build a file that then takes the store's place in one step."""
        try:
            yield self._draft
            if self.path.exists():
                shutil.copymode(self.path, self._draft)
            else:
                make_private(self._draft)
            _log_of(self.path).unlink(missing_ok=True)
            self._draft.replace(self.path)
        finally:
            _delete(self._draft)


def _connect(path: Path, deadline: float, *, read_only: bool = False) -> DuckDBPyConnection:
    while True:
        try:
            return duckdb.connect(path, read_only=read_only, config=_SETTINGS)
        except duckdb.IOException as error:
            # Held by a program that does not know our lock, such as DuckDB's shell.
            if not any(words in str(error) for words in ("Could not set lock", "File is already open in")):
                raise
            if time.monotonic() > deadline:
                raise TimeoutError from error
            time.sleep(POLL_SECONDS)


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")


def _delete(path: Path) -> None:
    path.unlink(missing_ok=True)
    _log_of(path).unlink(missing_ok=True)


def _file_state(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
