"""Files to rows, without a store.

This process splits the files into records. Those are gathered, across files, into jobs that any process can decode.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from sawtooth_ingest import workers
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import Reading
from sawtooth_ingest.formats.decode import decode
from sawtooth_ingest.formats.record import Batch, Record
from sawtooth_ingest.rows import narrow_rows
from sawtooth_ingest.span import Problem

Opener = Callable[[], AbstractContextManager[BinaryIO]]

JOB_BYTES = 1 << 20
JOBS_WITHOUT_WORKERS = 16  # these take about as long as workers take to start
_LARGE_JOB_BYTES = 32 << 20
_PART_BYTES = 512  # the overhead of a part, which keeps a job of tiny ones short


@dataclass
class Finding:
    """What some records of a file held, besides rows."""

    file: int  # its position among the files
    spans: int
    problems: list[Problem]
    is_last: bool = False


@dataclass
class _Job:
    parts: list[Record | Problem] = field(default_factory=list)
    size: int = 0


# For each part of a job, its file and the reading of it. After a file's parts comes an entry for its end.
_Route = list[tuple[int, Reading, bool]]


class _Decoded(NamedTuple):
    rows: pa.Table
    owners: npt.NDArray[np.int64]  # for each row, its span's position in the job
    batches: list[tuple[Batch, int]]  # for each part, its batch emptied of spans, and how many those were


def decode_files(
    files: Iterable[Opener], *, previews: bool, watch: Sequence[str], processes: int
) -> Generator[tuple[pa.Table, list[Finding]], None, None]:
    """The narrow rows and the findings of each job, in order. They are the same with any number of workers."""
    routes: deque[_Route] = deque()
    jobs = _jobs(files, routes)
    work = partial(_decode_job, previews, tuple(watch))
    if processes:
        ahead, is_more = _look_ahead(jobs)
        jobs, processes = chain(ahead, jobs), processes * is_more
    for decoded in workers.map_in_order(work, jobs, processes, _is_large) if processes else map(work, jobs):
        yield _judge(routes.popleft(), decoded)


def _is_large(job: _Job) -> bool:
    return job.size > _LARGE_JOB_BYTES


def _look_ahead(jobs: Iterator[_Job]) -> tuple[Iterator[_Job], bool]:
    """The first jobs, and whether the input may be long enough for workers."""
    ahead: list[_Job] = []
    for job in islice(jobs, JOBS_WITHOUT_WORKERS + 1):
        ahead.append(job)
        if _is_large(job):
            return iter(ahead), True
    return iter(ahead), len(ahead) > JOBS_WITHOUT_WORKERS


def _jobs(files: Iterable[Opener], routes: deque[_Route]) -> Iterator[_Job]:
    job = _Job()
    routes.append([])
    for number, opener in enumerate(files):
        reading = Reading()
        for part in _parts(reading, opener):
            routes[-1].append((number, reading, False))
            job.parts.append(part)
            job.size += _PART_BYTES + (part.size() if isinstance(part, Record) else 0)
            if job.size >= JOB_BYTES:
                routes.append([])
                yield job
                job = _Job()
        routes[-1].append((number, reading, True))
    yield job


def _parts(reading: Reading, opener: Opener) -> Iterator[Record | Problem]:
    try:
        with opener() as stream:
            yield from reading.parts(stream)
    except InputError as error:
        reading.fail(error)


def _decode_job(previews: bool, watch: Sequence[str], job: _Job) -> _Decoded:
    spans, batches = [], []
    for batch in map(decode, job.parts):
        spans += batch.spans
        batches.append((batch, len(batch.spans)))
        batch.spans = []
    return _Decoded(*narrow_rows(spans, previews, watch), batches)


def _judge(route: _Route, decoded: _Decoded) -> tuple[pa.Table, list[Finding]]:
    findings, batches = [], iter(decoded.batches)
    counts: list[bool] = []  # for each span
    for file, reading, is_end in route:
        if is_end:
            findings.append(Finding(file, 0, reading.conclude(), is_last=True))
            continue
        batch, spans = next(batches)
        counts += [not reading.is_given_up] * spans
        if not reading.is_given_up:
            findings.append(Finding(file, spans, reading.judge(batch, spans > 0)))
    return decoded.rows if all(counts) else decoded.rows.filter(np.array(counts)[decoded.owners]), findings
