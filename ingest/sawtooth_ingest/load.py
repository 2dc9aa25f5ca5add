"""Load files, folders, buckets and standard input into the store."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from sawtooth_ingest import workers
from sawtooth_ingest.decoding import Opener, decode_files
from sawtooth_ingest.files import STANDARD_INPUT, open_file
from sawtooth_ingest.schema import widen
from sawtooth_ingest.span import Problem
from sawtooth_ingest.store import Store

BATCH_ROWS = 122_880  # a row group, which DuckDB writes straight to its file. Less goes through its log first.
BATCH_BYTES = 128 << 20  # captured prompts make rows far larger
MAX_PROBLEMS = 20  # named for each file; the rest are counted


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
        self._waiting_rows = self._waiting_bytes = 0

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self._commit()

    def read(self, name: str, stream: BinaryIO) -> FileResult:
        [result] = self._read([name], [lambda: nullcontext(stream)])
        return result

    def read_path(self, path: str | Path) -> FileResult:
        [result] = self.read_files([str(path)])
        return result

    def read_files(
        self, names: Iterable[str], advance: Callable[[int], object] = lambda size: None
    ) -> Iterator[FileResult]:
        """Reads names from `find_files`, and yields each result. `advance` is told of the bytes as they are read."""
        names = list(names)
        shown = ["standard input" if name == STANDARD_INPUT else name for name in names]
        return self._read(shown, [partial(open_file, name, advance) for name in names])

    def _read(self, names: list[str], openers: list[Opener]) -> Iterator[FileResult]:
        results = [FileResult(name) for name in names]
        self.files += results
        decoded = decode_files(openers, previews=self._previews, watch=self._watch, processes=workers.available())
        with closing(decoded):
            for rows, findings in decoded:
                self._waiting += [rows] if rows.num_rows else []
                self._waiting_rows += rows.num_rows
                self._waiting_bytes += rows.get_total_buffer_size()
                if self._waiting_rows >= BATCH_ROWS or self._waiting_bytes >= BATCH_BYTES:
                    self._commit()
                for finding in findings:
                    result = results[finding.file]
                    result.spans += finding.spans
                    for problem in finding.problems:
                        result.note(problem)
                    if finding.is_last:
                        yield result

    def _commit(self) -> None:
        if self._waiting:
            rows = pa.concat_tables(self._waiting, promote_options="default").combine_chunks()
            self._waiting, self._waiting_rows, self._waiting_bytes = [], 0, 0
            self.new_spans += self._store.add(widen(rows))
