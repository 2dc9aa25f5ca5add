"""Uploads of traces and outcomes, and what the page says of each file."""

import gzip
import io
import re
import zipfile

import pytest

from browsing import STEADY, add, add_edited, context_of, finished, text, trace_file, visit, without
from sawtooth_analysis import loading
from sawtooth_analysis.options import Options
from sawtooth_dashboard import app
from sawtooth_ingest.errors import StoreError
from sawtooth_ingest.load import Loader

pytestmark = pytest.mark.slow


def test_each_uploaded_file_gets_its_own_result_with_the_total_and_the_failures_first(store, tmp_path):
    good = trace_file(tmp_path, STEADY, 4).read_bytes()
    packed = gzip.compress(good)
    files = {
        "good.jsonl": good,
        "torn.jsonl": b'{"resourceSpans": [oops\n' + good,
        "half.jsonl": good[: len(good) * 5 // 8],
        "half.jsonl.gz": packed[: len(packed) * 5 // 8],
        "web.jsonl": re.sub(rb"gen_ai|chat|invoke_agent|execute_tool", b"web", good),
        "notes.txt": b"hello\n",
    }
    visitor = visit(app.build(context_of(store)), "data")
    visitor.file_uploader[0].set_value([(*file, "text/plain") for file in files.items()])
    said = text(finished(visitor))
    assert re.match(r"Read \d+ spans from 6 files; \d+ new. Not loaded: 1 Partly loaded: 3 No model calls: 1 Loa", said)
    assert re.findall(r"(Not loaded|Partly loaded|No model calls|Loaded) (\S+): \d", said) == [
        ("Not loaded", "notes.txt"),
        *(("Partly loaded", name) for name in ("torn.jsonl", "half.jsonl", "half.jsonl.gz")),
        ("No model calls", "web.jsonl"),
        ("Loaded", "good.jsonl"),
    ]
    assert re.search(r"torn.jsonl: (\d+) spans torn.jsonl, line 1.* good.jsonl: \1 spans", said)


def test_an_uploaded_archive_gets_a_result_for_each_member(store, tmp_path):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.write(trace_file(tmp_path, STEADY, 2), "week/good.jsonl")
        archive.writestr("week/notes.txt", "hello")
    visitor = visit(app.build(context_of(store)), "data")
    visitor.file_uploader[0].set_value(("runs.zip", packed.getvalue(), "application/zip"))
    assert re.search(r"Read (\d+) spans from 2 files.* Not loaded runs.zip/week/notes.txt.* Loaded runs.zip/week/good.jsonl: \1 spans", text(finished(visitor)))  # fmt: skip


def test_a_file_that_joins_another_in_the_box_does_not_load_that_one_again(store, tmp_path):
    first, second = ((f"{n}.jsonl", trace_file(tmp_path, STEADY, 1, seed=n).read_bytes(), "text/plain") for n in (1, 2))
    visitor = visit(app.build(context_of(store)), "data")
    box = visitor.file_uploader[0]
    with store.connect():  # the loads have to wait for this
        box.upload(*first).run()
        # AppTest refuses a file once the box is disabled, which a browser on a slow link learns late.
        visitor.file_uploader[0]._files = box.upload(*second)._files
        visitor.run()
    assert re.findall(r"(\d).jsonl: ", text(finished(visitor))) == ["1", "2"]


def test_a_trace_file_that_could_not_be_stored_leaves_its_box(store, tmp_path, monkeypatch):
    def refuse(*_):
        raise StoreError("The disk is full.")

    visitor = visit(app.build(context_of(store)), "data")
    monkeypatch.setattr(Loader, "read", refuse)
    visitor.file_uploader[0].set_value(("a.jsonl", trace_file(tmp_path, STEADY, 1).read_bytes(), "text/plain"))
    assert "Not loaded The disk is full." in text(finished(visitor))
    assert not visitor.file_uploader[0].value


def test_outcomes_under_another_column_load_once_it_is_named(store):
    add_edited(store, STEADY, 2, without("task.success"))
    task_id = loading.load(store, Options()).tasks["task_id"][0]
    visitor = visit(app.build(context_of(store)), "data")
    visitor.file_uploader[1].set_value(("marks.csv", f"task_id,won\n{task_id},true\n".encode(), "text/csv"))
    assert "Not loaded marks.csv" in text(finished(visitor))
    for column in ("lost", "success"):
        visitor.text_input[0].input(column)
        assert ("lost" in text(finished(visitor)).partition("Upload traces")[0]) == (column == "lost")
    visitor.text_input[0].input("won")
    assert "1 matched a task" in text(finished(visitor))
    assert "1 of 2 tasks lack outcomes" in text(visitor)
    assert "steady Simulated claude-sonnet-4-5 2 1 " in text(visitor)


def test_a_pass_mark_holds_for_one_file_and_an_outcome_can_be_removed(store):
    task_id = loading.load(add(store, STEADY, 1), Options()).tasks["task_id"][0]
    visitor = visit(app.build(context_of(store)), "data")

    def upload(score):
        visitor.file_uploader[1].set_value(("marks.csv", f"task_id,success\n{task_id},{score}".encode(), "text/csv"))
        return text(finished(visitor))

    visitor.number_input[0].set_value(7).run()
    assert "None reaches the pass mark marks.csv: Stored 1 outcome with a pass mark of 7" in upload(3)
    assert re.search("Loaded marks.csv: Stored 1 outcome: .* Of the 1 task, 1 passed", upload(1))
    visitor.text_input[1].input(task_id)
    visitor.button[0].click()
    assert "Removed 1 outcome." in text(finished(visitor))
