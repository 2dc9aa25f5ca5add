"""A store in the cache folder that holds just what the transcripts do now, so that only changes are read.

An index says which spans came from which file. The spans of a file that has changed or gone are taken out. Then that
file is read again, and so is any that holds a copy of them.
"""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import msgspec
from filelock import FileLock

import sawtooth
import sawtooth_ingest
from sawtooth import local
from sawtooth.local import cache
from sawtooth.query import Query
from sawtooth_analysis.loading.cache import Cache
from sawtooth_analysis.tables import Tables
from sawtooth_ingest.decoding import FileResult
from sawtooth_ingest.errors import StoreError
from sawtooth_ingest.files import named
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.load import Loader, sift
from sawtooth_ingest.store import Store
from sawtooth_ingest.version import code_version, digest

# Is given the bytes that there are to read, and gives a function to be told of them as they are.
Progress = Callable[[int], AbstractContextManager[Callable[[int], object]]]

WAIT_SECONDS = 30.0  # for another run, whose work then serves this one too
_STORE = "store"


class _File(msgspec.Struct):
    state: local.State
    results: list[FileResult] = []  # one, or one for each session of a database

    def spans(self) -> list[tuple[str, list[str]]]:
        return [item for result in self.results if result.sessions for item in result.sessions.span_ids.items()]

    def projects(self) -> dict[str, str | None]:
        return dict(item for result in self.results if result.sessions for item in result.sessions.projects.items())


class _Index(msgspec.Struct):
    reader: str  # the code and the settings
    store: str  # the state of its files
    files: dict[str, _File]


def analyse(
    query: Query, states: dict[str, local.State], progress: Progress, *, for_report: bool = False
) -> tuple[Tables, cache.Reading]:
    """The tables of these transcripts. Whatever goes wrong with the cache only costs time."""

    def through(folder: Path) -> tuple[Tables, cache.Reading]:
        # Should the folder be deleted meanwhile, the store would start again empty. This file would then be gone too.
        (witness := folder / "witness").write_text(run := uuid4().hex)
        with Store(folder / _STORE) as store:
            files = update(store, folder / "index", states, query.settings.keep, progress)
            tables = replace(query, store=store).load(for_report=for_report)
        if witness.read_text() != run:
            raise StoreError(f"The folder {folder} was replaced while it was in use.")
        return tables.closed(), _reading(files)

    folder = cache.folder()
    with suppress(OSError, StoreError):
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        with FileLock(folder / "lock", timeout=WAIT_SECONDS):
            try:
                return through(folder)
            except (OSError, StoreError):
                (folder / "index").unlink(missing_ok=True)
                raise
    with TemporaryDirectory() as temporary:
        return through(Path(temporary))


def results_cache() -> Cache:
    return Cache(Store(cache.folder() / _STORE))


def update(store: Store, path: Path, states: dict[str, local.State], keep: Keep, progress: Progress) -> list[_File]:
    reader = digest([code_version(sawtooth, sawtooth_ingest), keep])
    index = cache.read(path, _Index)
    known = index.files if index and (index.reader, index.store) == (reader, digest(store.file_states())) else {}
    stale = _stale(known, states)
    if known and not stale and known.keys() == states.keys():
        return [known[name] for name in states]

    path.unlink(missing_ok=True)  # until the store agrees with it again
    # Only a transcript's spans are listed, so those of any other file cannot be taken out.
    if not known or any(result.spans and not result.sessions for name in stale for result in known[name].results):
        known, stale = {}, set()
        with suppress(FileNotFoundError):
            shutil.rmtree(store.folder)
    doomed: dict[str, set[str]] = {}
    for trace_id, span_ids in (item for name in stale for item in known[name].spans()):
        doomed.setdefault(trace_id, set()).update(span_ids)
    store.take_out(doomed)

    def is_intact(name: str) -> bool:
        shared = (doomed[trace_id].intersection(ids) for trace_id, ids in known[name].spans() if trace_id in doomed)
        return name not in stale and not any(shared)

    wanted = {name: _File(state) for name, state in states.items() if not (name in known and is_intact(name))}
    with progress(sum(file.state[0] for file in wanted.values())) as advance, Loader(store, keep) as loader:
        for result in loader.read_unsifted(named(wanted, advance)):
            wanted[result.origin].results.append(result)
    store.close()
    files = {name: wanted.get(name) or known[name] for name in states}
    cache.write(path, _Index(reader, digest(store.file_states()), files))
    return list(files.values())


def _stale(known: dict[str, _File], states: dict[str, local.State]) -> set[str]:
    moved = cache.moved(_projects(list(known.values())))
    return {
        name
        for name, file in known.items()
        if file.state != states.get(name)
        or not moved.isdisjoint(file.projects())
        or any(result.may_pass for result in file.results)
    }


def _projects(files: list[_File]) -> dict[str, str | None]:
    return dict(item for file in files for item in file.projects().items())


def _reading(files: list[_File]) -> cache.Reading:
    results = [result for file in files for result in file.results]
    sifted = list(sift(results, [folder.path for folder in local.folders()]))
    read = [result for result, is_stray in sifted if not is_stray]
    warnings = [message for result in read for message in result.messages()]
    strays = [result.name for result, is_stray in sifted if is_stray]
    unread = sum(not result.complete for result in read)
    return cache.Reading(warnings, strays, unread, _projects(files), any(result.may_pass for result in results))
