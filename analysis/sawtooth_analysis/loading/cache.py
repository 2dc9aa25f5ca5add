"""Keep what `derive` gave beside the store, under a digest of all that it was given, so nothing is ever invalidated.

An entry is a zip archive of Parquet files. It takes its name only once it is whole, and its checksums show damage.
"""

import os
import shutil
import sys
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields
from hashlib import blake2b
from io import BytesIO
from pathlib import Path
from typing import Self
from uuid import uuid4

import msgspec
import polars as pl

import sawtooth_analysis
import sawtooth_ingest
from sawtooth_analysis import prices
from sawtooth_analysis.derive import Part
from sawtooth_analysis.derive.outcomes import Stated
from sawtooth_analysis.tables import Tables
from sawtooth_ingest.store import Store

FOLDER = "store.cache"
_TIMES_THE_STORE = 2  # room for the entries of other settings and periods
_ABANDONED_SECONDS = 86_400
_FRAMES = {"tables": [field.name for field in fields(Tables) if field.type is pl.DataFrame], "stated": Stated._fields}


def _digest(value: object) -> str:
    return blake2b(repr(msgspec.to_builtins(value, enc_hook=_summary)).encode(), digest_size=16).hexdigest()


def _summary(frame: pl.DataFrame) -> tuple[str, str]:
    """The order of the rows is left out: the store promises none, and `derive` depends on none."""
    return str(frame.schema), blake2b(frame.hash_rows().sort().to_numpy().tobytes()).hexdigest()


def code_version() -> str:
    """The source itself, since an editable install keeps its number, and the version of every library."""
    packages = (Path(package.__path__[0]) for package in (sawtooth_analysis, sawtooth_ingest))
    sources = [blake2b(path.read_bytes()).hexdigest() for folder in packages for path in sorted(folder.rglob("*.py"))]
    libraries = dict.fromkeys(name for folder in sys.path for name in sorted(Path(folder).glob("*.dist-info")))
    return _digest([sys.version, sources, [path.name for path in libraries]])


# Taken now, because a server goes on running the code that it imported.
_CODE_VERSION = code_version()


class Cache:
    """For one analysis of the store. Whatever goes wrong with its files only costs time.

    Enter it before reading any span. It writes through a folder of drafts, which `clear` takes away too, so that an
    analysis under way cannot bring pruned tasks back.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._folder = store, store.folder / FOLDER
        self._drafts = self._folder / f"{uuid4().hex}.drafts"
        self._version = _CODE_VERSION, _digest(prices.price_list())
        self._used: set[Path] = set()

    def __enter__(self) -> Self:
        if self._store.exists():
            with suppress(OSError):
                self._drafts.mkdir(parents=True)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._drafts, ignore_errors=True)

    def call(self, derive: Callable[..., Part], *arguments: object) -> Part:
        """The arguments are frames, plain values, or structs and dataclasses of those."""
        entry = self._entry(arguments)
        self._used.add(entry)
        if part := _unpack(_read(entry)):
            return part
        part = derive(*arguments)
        self._write(entry, _pack(part))
        return part

    def keep(self, key: object, value: bytes) -> None:
        self._write(self._entry(key), [("value", value)])

    def recall(self, key: object) -> bytes:
        return _read(self._entry(key)).get("value", b"") if self._store.exists() else b""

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
        return self._folder / f"{_digest([self._version, key])}.zip"

    def _write(self, entry: Path, members: Iterable[tuple[str, bytes]]) -> None:
        draft = self._drafts / entry.name
        with suppress(OSError):
            with zipfile.ZipFile(draft, "w") as archive:
                for name, value in members:
                    archive.writestr(name, value)
            draft.replace(entry)


def clear(store: Store) -> None:
    shutil.rmtree(store.folder / FOLDER, ignore_errors=True)


def _read(entry: Path) -> dict[str, bytes]:
    """Empty unless the entry is there and whole."""
    try:
        with zipfile.ZipFile(entry) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
    except Exception:  # a damaged archive raises errors of many kinds
        return {}
    with suppress(OSError):
        os.utime(entry)
    return members


def _pack(part: Part) -> Iterator[tuple[str, bytes]]:
    yield "spans", b"%d" % part.spans
    for folder, names in _FRAMES.items():
        for name in names:
            packed = BytesIO()
            getattr(getattr(part, folder), name).write_parquet(packed, compression_level=1, statistics=False)
            yield f"{folder}/{name}.parquet", packed.getvalue()


def _unpack(members: dict[str, bytes]) -> Part | None:
    try:
        tables, stated = (
            {name: pl.read_parquet(members[f"{folder}/{name}.parquet"]) for name in names}
            for folder, names in _FRAMES.items()
        )
        return Part(Tables(**tables, notes=()), Stated(**stated), int(members["spans"]))
    except KeyError:  # it is missing, or damage to its directory hides some members
        return None
