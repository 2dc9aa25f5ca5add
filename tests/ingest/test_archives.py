"""An archive is read as the folder that it holds."""

import gzip
import io
import json
import random
import sys
import tarfile
import zipfile
from types import SimpleNamespace

import pytest
import zstandard

import sawtooth
from format_samples import Pipe, read, sample, spans_of, strict_otlp
from sawtooth_ingest.formats import limits

LINE = strict_otlp() + b"\n"  # three spans
APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X"


def as_zip(files, method=zipfile.ZIP_DEFLATED):
    """A name without content is a folder."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name + "/" * (content is None), content or b"")
    return file.getvalue()


def as_tar(files, form=tarfile.PAX_FORMAT):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=form) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.type, info.size = (tarfile.DIRTYPE, 0) if content is None else (tarfile.REGTYPE, len(content))
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


PACKERS = {
    "zip": as_zip,
    "stored zip": lambda files: as_zip(files, zipfile.ZIP_STORED),
    "tar": as_tar,
    "GNU tar.gz": lambda files: gzip.compress(as_tar(files, tarfile.GNU_FORMAT)),
    "tar.zst": lambda files: zstandard.compress(as_tar(files)),
}
each_packer = pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
zip_and_tar = pytest.mark.parametrize("pack", [as_zip, as_tar])


def counts(content):
    return {result.name: result.spans for result in read(io.BytesIO(content), "a")[1]}


def said(content):
    return [message for result in read(io.BytesIO(content), "a")[1] for message in result.messages()]


@each_packer
@pytest.mark.parametrize("stream", [io.BytesIO, Pipe])
def test_members_of_any_format_are_read_under_their_paths(pack, stream):
    files = {
        "run/1.jsonl": LINE.decode().encode("utf-16"),
        "run/2.parquet": sample("phoenix.parquet"),
        f"run/é{'x' * 120}/3.pb.gz": gzip.compress(sample("otlp_logs.pb")),
    }
    spans, results = read(stream(pack({"run": None} | files)), "a")
    assert [(result.name, result.problems) for result in results] == [(f"a/{name}", []) for name in files]
    assert sorted(map(repr, spans)) == sorted(repr(span) for content in files.values() for span in spans_of(content))


@each_packer
def test_what_a_folder_passes_over_is_passed_over(pack):
    files = {"._run": APPLE_DOUBLE, "run": None, "run/.old/1": LINE, "run/._2": APPLE_DOUBLE, "run/2": LINE}
    files["run/README.md"] = b"Hi"
    assert counts(pack(files | {"__MACOSX/run/._2": APPLE_DOUBLE, "__MACOSX/other": b"?"})) == {"a/run/2": 3}


@zip_and_tar
@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        ("home/.claude/projects/ home/.claude/projects/.git/x home/.claude/projects/p/1", "home/.claude/projects/p/1"),
        (".claude/projects/p/1 .claude/projects/q/2 __MACOSX/._x", ".claude/projects/p/1 .claude/projects/q/2"),
        ("._.claude .claude/ .claude/projects/ .claude/projects/1", ".claude/projects/1"),
        (".claude/projects/ .claude/projects/1 .codex/sessions/ .codex/sessions/2", ".claude/projects/1 .codex/sessions/2"),
        ("./ ./.git/ ./.git/refs/ ./.git/refs/x ./1", "1"),
        ("../../1 /etc/2 run\\3", "1 etc/2 run/3"),
    ],
)  # fmt: skip
def test_the_way_to_the_packed_folder_may_be_hidden(pack, names, wanted):
    files = {name.rstrip("/"): None if name.endswith("/") else LINE for name in names.split()}
    assert counts(pack(files)) == {f"a/{name}": 3 for name in wanted.split()}


def test_a_zipped_store_and_links_are_passed_over():
    assert counts(as_zip({"1": LINE, "store/lock": b"", "store/store.duckdb": b"?"})) == {"a/1": 3}
    zipped, tarred = io.BytesIO(as_zip({"1": LINE})), io.BytesIO(as_tar({"1": LINE}))
    with zipfile.ZipFile(zipped, "a") as archive:
        link = zipfile.ZipInfo("link")
        link.external_attr = 0o120777 << 16
        archive.writestr(link, "1")
    with tarfile.open(fileobj=tarred, mode="a") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, "1"
        archive.addfile(link)
    assert counts(zipped.getvalue()) == counts(tarred.getvalue()) == {"a/1": 3}


def test_archives_may_be_nested_three_deep():
    three = as_zip({"b": gzip.compress(as_tar({"c": as_zip({"1": LINE}), "d": LINE}))})
    assert counts(three) == {"a/b/c/1": 3, "a/b/d": 3}
    assert said(as_tar({"z": three})) == ["a/z/b/c: archives are nested more than 3 deep here; unpack the outer ones first"]  # fmt: skip


@each_packer
def test_a_bad_member_is_named_and_costs_only_itself(pack):
    content = pack({"1": LINE + b"oops\n", "2": b"%PDF", "3": LINE})
    assert counts(content) == {"a/1": 3, "a/2": 0, "a/3": 3}
    assert [message.partition(":")[0] for message in said(content)] == ["a/1, line 2", "a/2"]


def encrypted():
    content = bytearray(as_zip({"1": LINE}))
    content[content.rindex(b"PK\x01\x02") + 8] |= 1
    return bytes(content)


REFUSED = {
    "empty": (as_zip({}), "a: the archive holds no trace files"),
    "only notes": (as_tar({"README.md": b"Hi"}), "a: the archive holds no trace files"),
    "workbook": (as_zip({"[Content_Types].xml": b"<", "xl/1.xml": LINE}), "a: this looks like a spreadsheet"),
    "encrypted": (encrypted(), "a/1: it is encrypted"),
    "bzip2": (as_zip({"1": LINE}, zipfile.ZIP_BZIP2), "a/1: it is compressed by another method"),
    "cut zip": (as_zip({"1": LINE})[:-30], "a: the archive is cut off"),
    "no zip": (b"PK\x03\x04" + LINE, "a: the archive is cut off"),
    "zip checksum": (as_zip({"1": LINE}, 0).replace(b"search", b"SEARCH"), "a/1: the archive is cut off or damaged"),
    "gzip checksum": (gzip.compress(as_tar({"1": LINE}))[:-8] + bytes(8), "a: the"),
    "joined tars": (as_tar({"1": LINE}) * 2, "a: the archive goes on after its end mark"),
    "long header": (as_tar({"x" * 2 * limits.MB: LINE}), "a: the archive is cut off or damaged"),
    "deep folders": (as_tar({"x/" * 5000 + "1": LINE}), "a: the archive has folders nested deeper"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_an_archive_that_cannot_be_read_says_why(fault):
    content, start = REFUSED[fault]
    assert any(message.startswith(start) for message in said(content)), said(content)


def test_a_tar_that_is_cut_anywhere_is_an_error_and_keeps_its_whole_members():
    whole = as_tar({"1": LINE, "2": LINE})
    second = whole.rindex(b"ustar") - 257
    for size in range(second, 2 * second + 1, 128):
        spans, results = read(io.BytesIO(whole[:size]))
        assert len(spans) >= 3
        assert "cut off" in results[-1].problems[0].message, size
        assert not results[-1].complete


@each_packer
def test_random_damage_never_raises_or_loses_a_span_in_silence(pack):
    chance, whole = random.Random(1), pack({"1": LINE, "2": LINE})
    for _ in range(60):
        content = bytearray(whole)
        content[chance.randrange(len(whole))] = chance.randrange(256)
        spans, results = read(io.BytesIO(content))
        assert len(spans) == 6 or any(result.problems for result in results)


@zip_and_tar
@pytest.mark.parametrize("filler", [b" " * 60_000, b'{"span_id": 1}\n' * 600], ids=["bytes", "records"])
def test_members_without_spans_share_one_limit(pack, filler, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BARREN_BYTES", 100_000)
    monkeypatch.setattr(limits, "MAX_BARREN_RECORDS", 1_000)
    content = pack({f"{n:02}": LINE if n in (3, 40) else filler for n in range(41)})
    assert counts(content) == {f"a/{n:02}": 3 * (n == 3) for n in range(8)} | {"a": 0}
    assert said(content)[-1].startswith("a: reading stopped here, after 2,000 records")


def test_a_bomb_of_many_members_is_not_expanded(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BARREN_BYTES", limits.MB)
    bomb, opened = as_zip(dict.fromkeys(map(str, range(100)), gzip.compress(b" " * 2 * limits.MB))), []
    real = zipfile.ZipFile.open
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *given: opened.append(1) or real(*given))
    assert "reading stopped" in said(bomb)[-1]
    assert len(opened) == 2


@pytest.mark.parametrize(
    "content",
    [
        as_zip(dict.fromkeys(map(str, range(11)))),
        as_tar({"b": as_tar(dict.fromkeys(map(str, range(11)))), "c": LINE}),
        as_tar({".skipped": bytes(200_000), "1": LINE}),
        as_zip(dict.fromkeys("bc", as_zip({".skipped": bytes(60_000), "1": LINE}, zipfile.ZIP_STORED))),
    ],
    ids=["entries", "nested entries", "skipped bytes", "copied bytes"],
)
def test_what_is_passed_over_has_limits_too(content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_ENTRIES", 10)
    monkeypatch.setattr(limits, "MAX_SPOOLED_BYTES", 100_000)
    [message] = said(content)
    assert message.startswith("a: reading stopped, as the archive has more than 10 entries")


@zip_and_tar
def test_the_command_reads_an_archive_by_name_in_a_folder_and_from_a_pipe(pack, command, tmp_path, monkeypatch):
    content = pack({"../1": LINE, "run/2": sample("otlp_logs.pb")})
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "download").write_bytes(content)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=Pipe(content)))
    for place, new in (("in/download", 5), ("in", 0), ("-", 0)):
        assert command("ingest", place) == (0, f"Read 5 spans from 2 files; {new} new in .sawtooth.\n", "")
    assert {path.name for path in tmp_path.iterdir()} == {"in", ".sawtooth"}


@zip_and_tar
def test_a_packed_folder_of_transcripts_may_hold_other_files(pack, command, tmp_path, monkeypatch):
    message = {"id": "m", "role": "assistant", "model": "claude-sonnet-4-5", "content": [], "usage": {"input_tokens": 9, "output_tokens": 1}}  # fmt: skip
    record = {"parentUuid": None, "type": "assistant", "uuid": "u", "sessionId": "s", "timestamp": "2026-06-01T00:00:00Z"}  # fmt: skip
    files = {"s.jsonl": json.dumps(record | {"message": message}).encode() + b"\n", "s/agent.meta.json": b'{"a": 1}'}
    content = pack({f"home/.claude/projects/shop/{name}": text for name, text in files.items()})
    (tmp_path / "projects").write_bytes(content)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=Pipe(content)))
    for place in ("projects", "-"):
        status, output, errors = command("ingest", place)
        assert (status, "Passed over 1 other file" in output, errors) == (0, True, "")
    assert sawtooth.load().tasks["input_tokens"].to_list() == [9]
