import csv
import gzip
import io
import json
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.outcomes import read_outcomes
from sawtooth_ingest.outcomes import rows as outcome_rows
from sawtooth_ingest.schema import OUTCOMES

CLEAN = "task_id,success\n007,true\nab,false\n"
EXPECTED = [("task_id", "007", True), ("task_id", "ab", False)]
RECORDS = [{"task_id": "007", "success": True}, {"task_id": "ab", "success": False}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


def read(content, **options):
    return read_outcomes(io.BytesIO(content.encode() if isinstance(content, str) else content), **options)


def rows(content, **options):
    return [tuple(row.values()) for row in read(content, **options).table.to_pylist()]


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252 notes": "task_id,note,success\n007,café,true\nab,,false\n".encode("cp1252"),
    "title": '[Draft] "Success, by task;;\n\ntask_id;success\n007;true\nab;false\n',
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows and columns": ",,\n,task_id,success\n\n,007,true\n,,\n,ab,false,\n  \n",
    "case and spaces": ' Task ID , SUCCESS\n 007 , Yes \n"AB", "No"\n',
    "joined files": "task_id,success\n007,true\n\ufefftask_id,success\nab,false\n007,1\n",
    "transcripts": 'taskId,log,success\n007,"' + "a, b\n" * 50_000 + '",pass\nab,,fail\n',
    "code fence": f"```csv\n{CLEAN}```\n",
    "json lines": LINES,
    "json lines under a comment": f"# run 4\n\n{LINES}",
    "json array": json.dumps(RECORDS, indent=2),
    "json with other spellings": '{"taskId": "007", "Success": 1.0}\n{"Task ID": "AB", "success": "FAIL"}',
    "parquet": parquet(TaskId=["007", "AB"], note=[[1], []], success=[True, False]),
    "parquet with other types": parquet(task_id=[b"007", b"ab"], success=[Decimal("1.00"), Decimal(0)]),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(form):
    result = read(SAVED_AS[form])
    assert (result.table.schema, result.skipped_rows) == (OUTCOMES, [])
    assert rows(SAVED_AS[form]) == EXPECTED


@pytest.mark.parametrize(
    ("yes", "no"),
    [("PASS", "Failed"), ("y", "n"), ("1", "0"), ("1.0", "0.0"), ("1,0", "0,0"), ("WAHR", "FALSCH")],
)
def test_pass_and_fail_have_many_spellings(yes, no):
    assert rows(f"task_id;success\n007;{yes}\nab;{no}\n") == EXPECTED


def test_each_row_uses_the_first_of_task_trace_and_conversation_id_that_it_has():
    text = f"conversation_id,trace_id,task_id,success\nc,f,0xT,1\nc,0x{TRACE_ID.upper()},,1\nC,,,0\n"
    assert rows(text) == [
        ("task_id", "0xt", True),
        ("trace_id", TRACE_ID, True),
        ("conversation_id", "c", False),
    ]


@pytest.mark.parametrize(
    ("content", "id_"),
    [
        ('{"task_id": 12345678901234567890123, "success": true}', "12345678901234567890123"),
        (parquet(task_id=[12.0], success=[1]), "12"),
        (parquet(trace_id=[bytes.fromhex(TRACE_ID)], success=[1]), TRACE_ID),
        ("trace_id,success\n1e31,1\n", "1e31"),
    ],
    ids=["long number", "float", "binary", "hex like a number"],
)
def test_ids_become_text_without_losing_digits(content, id_):
    assert rows(content)[0][1] == id_


def test_a_score_passes_at_or_above_the_mark():
    text = "task_id;Judge score\na;0,8\nb;0.79\nc;1\nd;1e-05\ne;pass\nf;4,250\n"
    passes = [row[2] for row in rows(text, column="judge_score", pass_mark=0.8)]
    assert passes == [True, False, True, False, True, True]


def test_with_a_pass_mark_one_is_a_score():
    assert rows("task_id,success\na,1\n", pass_mark=4) == [("task_id", "a", False)]


@pytest.mark.parametrize(
    ("content", "places"),
    [
        ("Run 4\ntask_id,success\na,\nb,N/A\nc\nd,1\nTotal,12\n", ["line 3", "line 4", "line 5", "line 7"]),
        (
            '{"task_id":"a"}\n{"task_id":"b","success":null}\n{"task_id":"d","success":1}',
            ["line 1", "line 2"],
        ),
        (parquet(task_id=["a", "b", "d"], success=[None, float("nan"), 1.0]), ["row 1", "row 2"]),
    ],
    ids=["csv", "json", "parquet"],
)
def test_blank_outcomes_and_totals_are_skipped_and_named(content, places):
    assert rows(content) == [("task_id", "d", True)]
    assert read(content).skipped_rows == places


@pytest.mark.parametrize("last", [",2", "Sum,2", "SUMME:,2", "Mean,0.67"])
def test_a_sheets_sum_row_is_skipped_with_or_without_a_label(last):
    content = f"task_id,success\na,1\nb,0\ncount,TRUE\n{last}\n"
    assert [id_ for _, id_, _ in rows(content)] == ["a", "b", "count"]
    assert read(content).skipped_rows == ["line 5"]


REFUSED = {
    "a number without an id that is no sum": ("task_id,success\na,1\nb,1\n,7\n", "line 4: .*has no id"),
    "score": ("task_id,success\na,1\nb,0.8\n", r"line 3: .*'0\.8'.*pass mark"),
    "unknown word": ('task_id,log,success\na,"x\ny",1\nb,,maybe\n', "line 4: .*'maybe'.*true or false"),
    "rounded id": ("trace_id,success\n1.2E+31,1\n", r"line 2: .*'1\.2E\+31'.*column as text"),
    "rounded id with a comma": ("trace_id;success\n1,23457E+31;1\n", "line 2: .*lost digits"),
    "rounded id in parquet": (parquet(task_id=[2.0**53], success=[1]), "row 1: .*lost digits"),
    "contradiction": ("task_id,success\nA,1\nb,1\na,0\n", "line 4: task_id 'a' fails here.*line 2"),
    "no outcome column": ("Run 4\ntask_id;result\na;1\n", "line 2: .*'success'.*'result'.*outcome column"),
    "no outcome key": ('{"task_id": "a", "result": 1}', "line 1: .*'result'.*outcome column"),
    "no outcome field": (parquet(task_id=["a"], result=[1]), "'result'.*outcome column"),
    "no id column": ("id,success\na,1\n", "line 1: .*no id column.*'id'.*task_id"),
    "no id": ("task_id,success\n,1\n", "line 2: .*has no id"),
    "several ids": ('{"task_id": ["a", "b"], "success": 1}', "line 1: .*Give one id"),
    "two outcome columns": ("task_id,success,Success\na,1,0\n", "line 1: two columns.*'Success'"),
    "undecodable id": ("task_id,success\ncafé,1\n".encode("cp1252"), "line 2: .*UTF-8"),
    "unquoted decimal comma": ("task_id,success\na,0,75\n", "line 2: 'a,0,75' has 3 cells"),
    "open quote": ('task_id,success,note\na,1,"x\nb,0,y\n', "line 2: a double quote"),
    "cut json line": (LINES + '{"task_id": "c", "succ', "line 3: the JSON cannot be read"),
    "cut json array": (json.dumps(RECORDS)[:-1], "not closed"),
    "deep json": ('{"a":' * 100_000, "line 1: the JSON cannot be read"),
    "json that is no object": (LINES + "12\n", "line 3: '12' is not a JSON object"),
    "cut parquet": (SAVED_AS["parquet"][:-20], "Parquet file cannot be read"),
    "workbook": (b"PK\x03\x04\x14\x00", "xlsx.*as CSV"),
    "gzip": (gzip.compress(CLEAN.encode()), "Unpack"),
    "empty": ("\n", "empty"),
    "header alone": ("task_id,success\n", "no rows"),
    "header out of reach": ("\n" * 200 + CLEAN, "no id column"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_fault_is_named_with_its_line_and_fix(fault):
    content, message = REFUSED[fault]
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("text", "pass_mark", "message"),
    [
        ("task_id,success,note\na,0,75,\n", 0.5, "line 2: .*4 cells"),
        ("task_id;success\na;1,200\n", 500, r"line 2: .*could be 1\.2 or 1200"),
        ("task_id,success\na,1%\n", None, "line 2: .*'1%'.*pass mark"),
        (CLEAN, float("nan"), "pass mark is nan"),
    ],
)
def test_an_ambiguous_score_is_not_guessed(text, pass_mark, message):
    with pytest.raises(InputError, match=message):
        read(text, pass_mark=pass_mark)


@pytest.mark.parametrize("form", ["clean", "json lines", "parquet"])
@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 20), ("MAX_ROWS", 1)])
def test_a_file_past_a_limit_is_refused(monkeypatch, form, limit, value):
    monkeypatch.setattr(outcome_rows, limit, value)
    with pytest.raises(InputError, match="split it"):
        read(SAVED_AS[form])


def test_whatever_a_csv_writer_wrote_is_read_back():
    random = Random(1)
    for _ in range(200):
        names = random.sample(["task_id", "success", "note"], 3)
        records = [
            {
                "task_id": f"{number:04}",
                "success": random.random() < 0.5,
                "note": "".join(random.choices('a ,;\t|"\n{é', k=8)),
            }
            for number in range(5)
        ]
        file = io.StringIO()
        writer = csv.DictWriter(file, names, delimiter=random.choice(",;\t|"))
        writer.writeheader()
        writer.writerows(records)
        assert rows(file.getvalue()) == [("task_id", each["task_id"], each["success"]) for each in records]


@pytest.mark.parametrize("form", ["title", "json array", "parquet"])
def test_a_damaged_file_is_read_or_refused_but_never_crashes(form):
    random = Random(1)
    whole = SAVED_AS[form] if form == "parquet" else SAVED_AS[form].encode()
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[random.randrange(len(whole))] = random.randrange(256)
        with suppress(InputError):
            assert read(bytes(damaged)).table.schema == OUTCOMES


def test_the_sample_outcomes_are_read():
    path = Path(__file__).parents[2] / "sample_traces" / "files" / "simulated-outcomes.csv"
    passes = [row[2] for row in rows(path.read_bytes())]
    assert (len(passes), sum(passes)) == (15, path.read_text().count(",pass"))


@pytest.mark.parametrize("pass_mark", [0.855, 85.5])
def test_percentages_are_read_on_the_scale_of_the_pass_mark(pass_mark):
    content = "task_id;success\na;85%\nb;85,5\u00a0%\nc;100%\nd;0.9%\n"
    assert [passed for *_, passed in rows(content, pass_mark=pass_mark)] == [False, True, True, False]
