"""Load files, folders, buckets and standard input into the store."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from os import PathLike
from pathlib import Path, PurePath
from typing import BinaryIO

import pyarrow as pa

from sawtooth_ingest import workers
from sawtooth_ingest.decoding import FileResult, decode_files
from sawtooth_ingest.files import Opener, named, shown
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.schema import widen
from sawtooth_ingest.store import Store

BATCH_ROWS = 122_880  # a row group, which DuckDB writes straight to its file. Less goes through its log first.
BATCH_BYTES = 128 << 20  # captured prompts make rows far larger


class Loader:
    """Gathers rows across files, so that many small files cost few commits. Use it in a `with` block."""

    def __init__(self, store: Store, keep: Keep = Keep()) -> None:
        self.files: list[FileResult] = []
        self.passed_over: list[str] = []
        self.new_spans = 0
        self._store = store
        self._keep = keep
        self._waiting: list[pa.Table] = []
        self._waiting_rows = self._waiting_bytes = 0

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self._commit()

    def read(self, name: str, stream: BinaryIO) -> list[FileResult]:
        """A result for the file, or for each file that it holds."""
        return list(self._sift(self.read_unsifted([(name, lambda: nullcontext(stream))]), [name]))

    def read_path(self, path: str | Path) -> FileResult:
        [result] = self.read_files([str(path)])
        return result

    def read_files(
        self,
        names: Iterable[str],
        advance: Callable[[int], object] = lambda size: None,
        given: Sequence[str | PathLike[str]] = (),
    ) -> Iterator[FileResult]:
        """Reads names from `find_files`, and yields each result. `advance` is told of the bytes as they are read.

        `given` is what they were found in.
        """
        files = named(names, advance)
        return self._sift(self.read_unsifted(files), given or [name for name, _ in files])

    def _sift(self, results: Iterator[FileResult], given: Sequence[str | PathLike[str]]) -> Iterator[FileResult]:
        for result, is_stray in sift(results, given):
            if is_stray:
                self.passed_over.append(result.name)
            else:
                self.files.append(result)
                yield result

    def read_unsifted(self, files: list[tuple[str, Opener]]) -> Iterator[FileResult]:
        """Every result, with none passed over."""
        decoded = decode_files(files, self._keep, processes=workers.available())
        with closing(decoded):
            for rows, ended in decoded:
                self._waiting += [rows] if rows.num_rows else []
                self._waiting_rows += rows.num_rows
                self._waiting_bytes += rows.get_total_buffer_size()
                if self._waiting_rows >= BATCH_ROWS or self._waiting_bytes >= BATCH_BYTES:
                    self._commit()
                yield from ended

    def _commit(self) -> None:
        if self._waiting:
            rows = pa.concat_tables(self._waiting, promote_options="default").combine_chunks()
            self._waiting, self._waiting_rows, self._waiting_bytes = [], 0, 0
            self.new_spans += self._store.add(widen(rows))


def sift(results: Iterable[FileResult], given: Sequence[str | PathLike[str]]) -> Iterator[tuple[FileResult, bool]]:
    """Each result, and whether to pass it over.

    Agents keep all sorts of files beside their transcripts. In such a folder or archive, those are no fault,
    unless they may be traces that cannot be read.
    """
    places, with_transcripts = {PurePath(shown(place)) for place in given}, set[PurePath]()
    doubtful: list[tuple[FileResult, set[PurePath]]] = []
    for result in results:
        path = PurePath(result.name)
        holders = places.intersection(path.parents)
        with_transcripts |= holders if result.is_transcript else set()
        if result.is_harmless and holders and path not in places:
            doubtful.append((result, holders))
        else:
            yield result, False
    for result, holders in doubtful:
        yield result, not holders.isdisjoint(with_transcripts)
