"""Files to rows, without a store.

This process splits the files into records. Those are gathered, across files, into jobs that any process can decode.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from sawtooth_ingest import workers
from sawtooth_ingest.archives import unpack
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.files import Opener
from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.decode import decode
from sawtooth_ingest.formats.reading import Reading
from sawtooth_ingest.formats.record import Batch, Record, Sessions
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.rows import narrow_rows
from sawtooth_ingest.span import Problem

JOB_BYTES = 1 << 20
JOBS_WITHOUT_WORKERS = 16  # these take about as long as workers take to start
MAX_PROBLEMS = 20  # named for each file; the rest are counted
_LARGE_JOB_BYTES = 32 << 20
_TRANSCRIPT_THINNESS = 3  # most of a transcript is text that is passed over
_SPANS_AT_ONCE = 10_000  # their columns take far more memory as lists than as rows
_PART_BYTES = 512  # the overhead of a part, which keeps a job of tiny ones short


@dataclass
class FileResult:
    name: str
    origin: str = ""  # the file as it was given, which may hold this one
    spans: int = 0
    problems: list[Problem] = field(default_factory=list)
    unnamed_problems: int = 0
    complete: bool = True  # everything in it could be read
    may_pass: bool = False  # another reading may give more
    is_harmless: bool = False  # no traces, and no sign that it should have had any
    sessions: Sessions | None = None
    calls: int = 0  # the spans that report a model call

    @property
    def is_transcript(self) -> bool:
        return self.sessions is not None

    def note(self, problems: list[Problem]) -> None:
        self.may_pass |= any(problem.may_pass for problem in problems)
        self.complete &= all(problem.is_warning for problem in problems)
        room = MAX_PROBLEMS - len(self.problems)
        self.problems += problems[:room]
        self.unnamed_problems += len(problems[room:])

    def messages(self) -> list[str]:
        lines = [f"{', '.join(filter(None, (self.name, p.place)))}: {p.message}" for p in self.problems]
        return lines + [f"{self.name}: and {self.unnamed_problems:,} more like these."] * bool(self.unnamed_problems)


@dataclass
class _Input:
    """A file as it was given, which may be an archive, and how much its latest members held without a span."""

    name: str
    barren_records: int = 0
    barren_bytes: int = 0

    @property
    def is_given_up(self) -> bool:
        shares = self.barren_records / limits.MAX_BARREN_RECORDS, self.barren_bytes / limits.MAX_BARREN_BYTES
        return max(shares) > limits.MAX_BARREN_MEMBERS


@dataclass
class _File:
    result: FileResult
    within: _Input
    reading: Reading = field(default_factory=Reading)
    expanded_bytes: int = 0


@dataclass
class _Job:
    parts: list[Record | Problem] = field(default_factory=list)
    size: int = 0  # in bytes of OTLP/JSON that are as much work
    held_bytes: int = 0


# The file of each part of a job. After a file's parts comes one more entry, marked as its end.
_Route = list[tuple[_File, bool]]


class _Decoded(NamedTuple):
    rows: pa.Table
    owners: npt.NDArray[np.int64]  # for each row, its span's position in the job
    batches: list[tuple[Batch, int]]  # for each part, its batch emptied of spans, and how many those were


def decode_files(
    files: Iterable[tuple[str, Opener]], keep: Keep, *, processes: int
) -> Generator[tuple[pa.Table, list[FileResult]], None, None]:
    """The narrow rows of each job, and the files that ended in it. They are the same with any number of workers."""
    routes: deque[_Route] = deque()
    jobs = _jobs(files, routes)
    work = partial(_decode_job, keep)
    if processes:
        ahead, is_more = _look_ahead(jobs)
        jobs, processes = chain(ahead, jobs), processes * is_more
    for decoded in workers.map_in_order(work, jobs, processes, _is_large) if processes else map(work, jobs):
        yield _judge(routes.popleft(), decoded)


def _is_large(job: _Job) -> bool:
    return job.held_bytes > _LARGE_JOB_BYTES


def _look_ahead(jobs: Iterator[_Job]) -> tuple[Iterator[_Job], bool]:
    """The first jobs, and whether the input may be long enough for workers."""
    ahead: list[_Job] = []
    for job in jobs:
        ahead.append(job)
        sizes = [each.size for each in ahead]
        if _is_large(job) or sum(sizes) - max(sizes) >= JOBS_WITHOUT_WORKERS * JOB_BYTES:
            return iter(ahead), True
    return iter(ahead), False


def _jobs(files: Iterable[tuple[str, Opener]], routes: deque[_Route]) -> Iterator[_Job]:
    job = _Job()
    routes.append([])
    for name, opener in files:
        for file, part, size in _parts(name, opener):
            routes[-1].append((file, part is None))
            job.parts += [] if part is None else [part]
            job.size += _PART_BYTES + size
            job.held_bytes += 0 if isinstance(part, Record) and part.file else size
            if job.size >= JOB_BYTES:
                routes.append([])
                yield job
                job = _Job()
    yield job


def _parts(name: str, opener: Opener) -> Iterator[tuple[_File, Record | Problem | None, int]]:
    """Each part with its file and size, and None at each file's end."""
    given = _Input(name)
    for member, source in unpack(name, opener):
        file, in_parts = _File(FileResult(member, name), given), 0
        if isinstance(source, InputError):
            file.reading.fail(source)
        else:
            for part in file.reading.parts(source, member):
                size = part.size() if isinstance(part, Record) else 0
                in_parts += size
                if isinstance(part, Record) and part.file:
                    in_parts, size = source.expanded_bytes, part.file.size // _TRANSCRIPT_THINNESS
                yield file, part, size
            file.expanded_bytes = source.expanded_bytes
        # Bytes that made no part fill a job too, or an archive of them would be expanded long before it is judged.
        yield file, None, max(0, file.expanded_bytes - in_parts)
        if given.is_given_up:
            return


def _decode_job(keep: Keep, job: _Job) -> _Decoded:
    spans, batches = [], []
    for batch in map(decode, job.parts):
        spans += batch.spans
        batches.append((batch, len(batch.spans)))
        batch.spans = []
    starts = range(0, len(spans) or 1, _SPANS_AT_ONCE)
    rows, owners = zip(*(narrow_rows(spans[at : at + _SPANS_AT_ONCE], keep) for at in starts), strict=True)
    positions = np.concatenate([own + at for own, at in zip(owners, starts, strict=True)])
    return _Decoded(pa.concat_tables(rows, promote_options="default"), positions, batches)


def _judge(route: _Route, decoded: _Decoded) -> tuple[pa.Table, list[FileResult]]:
    ended: list[FileResult] = []
    batches = iter(decoded.batches)
    counts: list[bool] = []  # for each span
    kinds = decoded.rows["kind"].to_numpy() if "kind" in decoded.rows.column_names else np.array([], object)
    callers = np.sort(decoded.owners[np.flatnonzero(kinds == "call")]).tolist()
    for file, is_end in route:
        if is_end:
            ended += () if file.within.is_given_up else _conclude(file)
            continue
        batch, spans = next(batches)
        is_wanted = not (file.reading.is_given_up or file.within.is_given_up)
        counts += [is_wanted] * spans
        if is_wanted:
            file.result.spans += spans
            file.result.calls += bisect_left(callers, len(counts)) - bisect_left(callers, len(counts) - spans)
            file.result.note(file.reading.judge(batch, spans > 0))
    return decoded.rows if all(counts) else decoded.rows.filter(np.array(counts)[decoded.owners]), ended


def _conclude(file: _File) -> Iterator[FileResult]:
    result, given = file.result, file.within
    result.note(file.reading.conclude())
    result.sessions = file.reading.sessions
    result.is_harmless = file.reading.is_harmless(result.name)
    yield result
    given.barren_records = 0 if result.spans else given.barren_records + file.reading.barren_records
    given.barren_bytes = 0 if result.spans else given.barren_bytes + file.expanded_bytes
    if given.is_given_up and result.name != given.name:
        yield FileResult(
            given.name, given.name, problems=[Problem(limits.barren(limits.MAX_BARREN_MEMBERS))], complete=False
        )
