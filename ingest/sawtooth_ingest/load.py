"""Load files, folders and standard input into the store."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from sawtooth_ingest import formats
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.span import Problem
from sawtooth_ingest.store import Store

STANDARD_INPUT = Path("-")
BATCH_ROWS = 20_000
MAX_PROBLEMS = 20  # named for each file; the rest are counted
# A folder of traces often holds notes and outcomes too. A file named by the user is always read.
_NOT_TRACES = frozenset((".md", ".toml", ".yaml", ".yml", ".py", ".pyc", ".png", ".html", ".duckdb", ".lock"))


@dataclass
class FileResult:
    name: str
    spans: int = 0
    problems: list[Problem] = field(default_factory=list)
    unnamed_problems: int = 0
    complete: bool = True  # everything in it could be read

    def note(self, problem: Problem) -> None:
        self.complete &= problem.is_warning
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(problem)
        else:
            self.unnamed_problems += 1

    def messages(self) -> list[str]:
        lines = [f"{', '.join(filter(None, (self.name, p.place)))}: {p.message}" for p in self.problems]
        return lines + [f"{self.name}: and {self.unnamed_problems:,} more like these."] * bool(self.unnamed_problems)


class Loader:
    """Gathers rows across files, so that many small files cost few commits. Use it in a `with` block."""

    def __init__(self, store: Store, *, previews: bool = True, watch: Sequence[str] = ()) -> None:
        self.files: list[FileResult] = []
        self.new_spans = 0
        self._store = store
        self._previews, self._watch = previews, watch
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self._commit()

    def read(self, name: str, stream: BinaryIO) -> FileResult:
        result = FileResult(name)
        self.files.append(result)
        for item in formats.read(stream):
            if isinstance(item, Problem):
                result.note(item)
                continue
            result.spans += len(item)
            self._waiting.append(to_rows(item, previews=self._previews, watch=self._watch))
            self._waiting_rows += len(item)
            if self._waiting_rows >= BATCH_ROWS:
                self._commit()
        return result

    def read_path(self, path: Path, watch: Callable[[BinaryIO], BinaryIO] = lambda stream: stream) -> FileResult:
        """`watch` may wrap the open file, to show progress."""
        if path == STANDARD_INPUT:
            return self.read("standard input", watch(sys.stdin.buffer))
        try:
            stream = path.open("rb")
        except OSError as error:
            self.files.append(FileResult(str(path)))
            self.files[-1].note(Problem(f"cannot be opened: {error.strerror}."))
            return self.files[-1]
        with stream:
            return self.read(str(path), watch(stream))

    def _commit(self) -> None:
        if self._waiting:
            self.new_spans += self._store.add(pa.concat_tables(self._waiting).combine_chunks())
        self._waiting, self._waiting_rows = [], 0


def find_files(paths: Iterable[Path]) -> list[Path]:
    """The files that the paths name, with folders searched at every depth."""
    return list(dict.fromkeys(file for path in paths for file in _files(path)))


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        found = sorted(
            file
            for file in path.rglob("*")
            if file.is_file()
            and file.suffix.lower() not in _NOT_TRACES
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        )
        if not found:
            raise InputError(f"The folder {path} holds no trace files.")
        yield from found
    elif path == STANDARD_INPUT or path.exists():
        yield path
    else:
        raise InputError(f"There is no file or folder {path}.")
