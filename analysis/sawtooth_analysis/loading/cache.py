"""Keep results beside the store. Each says what it came from, in its key or its rows, so none is ever invalidated.

An entry is a zip archive. It takes its name only once it is whole, and its checksums show damage.
"""

import os
import shutil
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self
from uuid import uuid4

import sawtooth_analysis
import sawtooth_ingest
from sawtooth_analysis import price_list
from sawtooth_ingest.store import Store
from sawtooth_ingest.version import code_version, digest

FOLDER = "store.cache"
_UNCACHED_SPANS = 10_000
_TIMES_THE_STORE = 2  # room for the entries of other settings and periods
_ABANDONED_SECONDS = 86_400


def is_worthwhile(spans: int) -> bool:
    """A small store is derived about as quickly as it would be read back."""
    return spans > _UNCACHED_SPANS


# Taken now, because a server goes on running the code that it imported.
_CODE_VERSION = code_version(sawtooth_analysis, sawtooth_ingest)


class Cache:
    """For one analysis of the store. Whatever goes wrong with its files only costs time.

    Where the store can be pruned, enter it before reading any span. It writes through a folder of drafts, which
    `clear` takes away too, so that an analysis under way cannot bring pruned tasks back.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._folder = store, store.folder / FOLDER
        self._drafts = self._folder / f"{uuid4().hex}.drafts"
        self._version = _CODE_VERSION, price_list.version()
        self._used: set[Path] = set()

    def __enter__(self) -> Self:
        if self._store.exists():
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, exist_ok=True)
                self._drafts.mkdir()
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._drafts, ignore_errors=True)

    def keep(self, key: object, members: Iterable[tuple[str, bytes]]) -> None:
        """A key is made of plain values, structs and dataclasses."""
        entry = self._entry(key)
        draft = self._drafts / entry.name
        with suppress(OSError):
            with zipfile.ZipFile(draft, "w") as archive:
                for name, value in members:
                    archive.writestr(name, value)
            draft.chmod(0o600)
            draft.replace(entry)

    def recall(self, key: object) -> dict[str, bytes]:
        """Empty unless the entry is there and whole. Damage to its directory can still hide some members."""
        entry = self._entry(key)
        try:
            with zipfile.ZipFile(entry) as archive:
                members = {name: archive.read(name) for name in archive.namelist()}
        except Exception:  # a damaged archive raises errors of many kinds
            return {}
        with suppress(OSError):
            os.utime(entry)
        return members

    def trim(self) -> None:
        """The entries that have gone unused for longest go first, and none that this analysis used."""
        room = _TIMES_THE_STORE * self._store.size_bytes()
        with suppress(OSError):
            states = {path: path.stat() for path in self._folder.iterdir()}
            for path in sorted(states, key=lambda path: -states[path].st_mtime_ns):
                if path.is_dir():
                    if states[path].st_mtime < time.time() - _ABANDONED_SECONDS:
                        shutil.rmtree(path)
                elif (room := room - states[path].st_size) < 0 and path not in self._used:
                    path.unlink()

    def _entry(self, key: object) -> Path:
        entry = self._folder / f"{digest([self._version, key])}.zip"
        self._used.add(entry)
        return entry


def clear(store: Store) -> None:
    shutil.rmtree(store.folder / FOLDER, ignore_errors=True)


@contextmanager
def cleared(store: Store) -> Iterator[None]:
    """For removing data: before, in case this process is killed, and after, for an analysis that began meanwhile."""
    clear(store)
    try:
        yield
    finally:
        clear(store)
