"""Input is read, or the user is told that it was not."""

import bz2
import gzip
import lzma
import os
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

import sawtooth
from building import START, agent, analyse, as_otlp, chat, task, trace
from format_samples import SAMPLES, outcome, sample
from sawtooth_ingest import decoding
from sawtooth_ingest.formats import limits
from transcribing import Claude

LINES = "".join(as_otlp(span) + "\n" for span in trace(agent(chat(1_000)))).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("monday.7z", b"7z\xbc\xaf\x27\x1c"),
        ("monday.json", b"<!doctype html><html>Sign in</html>"),
        ("monday.jsonl", b"version https://git-lfs.github.com/spec/v1"),
        ("monday.jsonl", b"Access denied"),
        ("monday.jsonl", b'{"trace_id": "a", "of": "another format"}'),
        ("monday.csv", b"a,b\n1,2\n"),
        ("monday.pb", bytes(range(256))),
        ("traces.json", b'{"error": "rate limit"}'),
    ],
)
def test_an_unreadable_trace_file_beside_a_transcript_is_an_error(command, name, content):
    Claude().steps(1_000).write(Path("in/a.jsonl"))
    Path("in", name).write_bytes(content)
    status, _, errors = command("report", "in")
    assert (status, name in errors) == (2, True)


def test_an_agents_own_files_are_passed_over_with_a_word(command):
    Claude().steps(1_000).write(Path("in/a.jsonl"))
    Path("in/sessions-index.json").write_text('{"entries": [{"sessionId": "s1"}]}')
    Path("in/notes.txt").write_text("Remember the milk.")
    status, _, errors = command("report", "in")
    assert (status, "Passed over 2 other files" in errors) == (0, True)


@pytest.mark.parametrize("unit", [10**3, 10**6, 10**9])
def test_times_in_a_coarser_unit_are_read_as_such(unit):
    spans = [
        replace(span, start_ns=span.start_ns // unit, end_ns=span.end_ns // unit) for span in trace(agent(chat(1_000)))
    ]
    found = task(analyse(spans))
    assert (found["started_at"], round((found["ended_at"] - START).total_seconds())) == (START, 1)


@pytest.mark.parametrize(("compress", "tar"), [(lzma.compress, "xztar"), (bz2.compress, "bztar")])
def test_xz_and_bzip2_are_read_alone_and_around_a_tar(command, compress, tar):
    Path("in").mkdir()
    first, second = LINES.splitlines(keepends=True)
    Path("in/appended").write_bytes(compress(first) + compress(second))
    for path in ("in/appended", shutil.make_archive("packed", tar, "in")):
        assert command("ingest", path)[1].startswith("Read 2 spans")


@pytest.mark.parametrize("compress", [lzma.compress, bz2.compress, gzip.compress])
def test_cut_or_damaged_compression_is_told(command, compress):
    packed = compress(LINES)
    for faulty in (packed[:40], packed[:30] + bytes(20) + packed[50:], packed + b"x" * 20 + packed):
        Path("faulty").write_bytes(faulty)
        assert command("ingest", "faulty")[0] == 2


@pytest.mark.parametrize("line", [b'{"span":1}\n', b'{"sessionId":["a trace"]}\n', b"[[1]]\n", b'{"a":1\n'])
def test_records_without_a_sign_of_a_span_are_searched_and_not_decoded(tmp_path, monkeypatch, line):
    decoded, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda record: decoded.append(record) or decode(record))
    (path := tmp_path / "in.jsonl").write_bytes(line * 20_000)
    with pytest.raises(sawtooth.InputError, match="JSON without spans"):
        sawtooth.ingest(path, store=tmp_path / "store")
    assert len(decoded) < 200

    path.write_bytes(line * 500 + LINES)
    with pytest.raises(sawtooth.InputError, match="skipped"):
        sawtooth.ingest(path, store=tmp_path / "store")
    assert len(sawtooth.load(tmp_path / "store").tasks) == 1

    monkeypatch.setattr(limits, "MAX_SIGNLESS_BYTES", 10_000)
    path.write_bytes(line * 20_000 + LINES)
    with pytest.raises(sawtooth.InputError, match="reading stopped here"):
        sawtooth.ingest(path, store=tmp_path / "store")


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.glob("*.json*")))
def test_every_json_format_is_found_after_a_long_run_of_other_records(name):
    content = sample(name)
    assert outcome(b'{"a":1}\n' * 200 + content)[0] == outcome(content)[0]


def test_metrics_after_the_last_span_are_no_fault():
    assert outcome(LINES + b'{"resourceMetrics":[]}\n' * 200)[1] == []


def test_a_linked_folder_is_read_once_and_a_broken_link_is_an_error(command):
    Path("in").mkdir()
    Path("elsewhere").mkdir()
    Path("elsewhere/monday.jsonl").write_bytes(LINES)
    for name, to in (("june", "../elsewhere"), ("latest", "june"), ("loop", ".")):
        Path("in", name).symlink_to(to)
    assert command("ingest", "in")[1].startswith("Read 2 spans from 1 file")
    Path("in/tuesday.jsonl").symlink_to("unmounted/tuesday.jsonl")
    status, _, errors = command("report", "in")
    assert (status, "tuesday.jsonl: cannot be opened" in errors) == (2, True)


def test_a_folder_that_cannot_be_listed_is_an_error(command, monkeypatch):
    def scandir(path, scandir=os.scandir):  # permissions would not stop root
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    Path("in/closed").mkdir(parents=True)
    Path("in/monday.jsonl").write_bytes(LINES)
    monkeypatch.setattr(os, "scandir", scandir)
    status, _, errors = command("report", "in")
    assert (status, "closed: cannot be opened" in errors) == (2, True)
