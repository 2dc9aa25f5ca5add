"""Loading with worker processes gives what loading without them does, and leaves no process behind."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import psutil
import pyarrow as pa
import pytest

from sawtooth_ingest import decoding, workers
from sawtooth_ingest.files import find_files, named
from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.transcripts import ClaudeCode
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.load import Loader
from sawtooth_ingest.schema import widen
from sawtooth_ingest.store import Store
from transcribing import Claude

pytestmark = pytest.mark.filterwarnings("error:A worker process has ended")
needs_cores = pytest.mark.skipif(not workers.available(), reason="one core has no use for workers")


def line(number, padding=0):
    span = {
        "traceId": f"{number:032x}",
        "spanId": f"{number:016x}",
        "startTimeUnixNano": 10**18,
        "traceState": "x" * padding,
    }
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}) + "\n"


def decoded(folder, processes):
    files = named(find_files([folder]))
    tables, results = zip(*decoding.decode_files(files, Keep(previews=True), processes=processes), strict=True)
    return pa.concat_tables(map(widen, tables)), [result for some in results for result in some]


def process_id(_):
    return os.getpid()


def end_if_worker(job):
    parent, number = job
    if number == 3 and os.getpid() != parent:
        os._exit(1)
    return number


@pytest.mark.slow
def test_rows_and_problems_are_the_same_with_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "JOB_BYTES", 3_000)
    monkeypatch.setattr(limits, "MAX_BARREN_RECORDS", 5)
    broken = '{"resourceSpans": [}\n'
    (tmp_path / "a").write_text("".join(broken if n in (7, 61) else line(n) for n in range(1, 101)))
    (tmp_path / "b").write_text("")
    (tmp_path / "c").write_text(line(101) + "{}\n" * 6 + "".join(map(line, range(102, 200))))
    (tmp_path / "d").write_text(line(200) + line(201)[:60])

    rows, results = decoded(tmp_path, 2)

    assert (rows, results) == decoded(tmp_path, 0)
    assert [int(span, 16) for span in rows["span_id"].to_pylist()] == [*sorted({*range(1, 102)} - {7, 61}), 200]
    places = [(file, problem.place) for file, result in enumerate(results) for problem in result.problems]
    assert places == [(0, "line 7"), (0, "line 61"), (1, ""), (2, "line 7"), (3, "line 2")]


@pytest.mark.slow
def test_workers_read_transcripts_for_themselves(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "JOB_BYTES", 300)
    for number in range(8):
        path = Claude(f"s{number}").steps(1_000, 2_000).write(tmp_path / f"{number}.jsonl")
    (tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(b"{broken\n" + path.read_bytes())[:-4])
    rows, results = decoded(tmp_path, 0)
    assert (len(rows), [problem.place for problem in results[-1].problems]) == (36, ["line 1", "after line 1"])

    monkeypatch.delattr(ClaudeCode, "read")  # in this process only
    assert decoded(tmp_path, 2) == (rows, results)


def test_a_small_input_starts_no_worker(tmp_path, monkeypatch):
    monkeypatch.delattr(workers, "map_in_order")
    (tmp_path / "a").write_text("".join(line(n, 100_000) for n in range(1, 101)))
    with Store(tmp_path / "store") as store, Loader(store) as loader:
        assert loader.read_path(tmp_path / "a").spans == 100


@pytest.mark.slow
def test_only_a_large_job_stays_in_this_process():
    where = workers.map_in_order(process_id, range(6), 2, lambda job: job == 4)
    assert [pid == os.getpid() for pid in where] == [False, False, False, False, True, False]


@pytest.mark.slow
def test_the_jobs_of_a_worker_that_dies_are_still_done():
    jobs = [(os.getpid(), number) for number in range(20)]
    with pytest.warns(UserWarning, match="worker process has ended"):
        assert list(workers.map_in_order(end_if_worker, jobs, 2, lambda job: False)) == list(range(20))


@pytest.mark.slow
@needs_cores
def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "a").write_text("".join(line(n, 1_000_000) for n in range(1, 41)))
    (tmp_path / "script.py").write_text("import sawtooth\nprint('began')\nprint(sawtooth.ingest('a', store='store'))")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("began\n40\n", "")


@pytest.mark.slow
@needs_cores
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_their_parent(tmp_path, stop):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE
        return False

    command = [sys.executable, "-m", "sawtooth", "ingest", "-", "--store", tmp_path]
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=heed_interrupts) as parent:
        parent.stdin.write("".join(line(n, 1_000_000) for n in range(1, 41)).encode())
        parent.stdin.flush()
        children = psutil.Process(parent.pid).children()
        parent.send_signal(stop)
        parent.stdin.close()
        assert b"Traceback" not in parent.stderr.read()
    deadline = time.monotonic() + 30
    while any(map(is_alive, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(children) >= workers.available()  # the pool has processes of its own too
    assert not any(map(is_alive, children))
