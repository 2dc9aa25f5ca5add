"""What a task's page shows of captured messages, notes and missing sizes."""

import json

import pytest

from browsing import STEADY, context_of, finished, text, trace_file, visit
from building import agent, chat, node, refused, trace
from prompting import SUMMARY, SYSTEM, TASK, exchange, exchanges, growing, step
from sawtooth_analysis import loading
from sawtooth_analysis.advice.views import timeline
from sawtooth_analysis.options import Options
from sawtooth_dashboard import app
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.rows import to_rows

pytestmark = pytest.mark.slow

RULE = "never contact the customer"


def page(store, *children, loaded=(), watch=()):
    store.add(to_rows(trace(agent(*children)), Keep(watch=tuple(loaded))))
    task_id = loading.load(store, Options()).tasks["task_id"][0]
    return text(visit(app.build(context_of(store, watch=watch)), "tasks", task=task_id))


def test_each_compaction_shows_what_it_kept_and_how_that_compounds(store):
    prompts = [
        *growing(4),
        [SYSTEM, TASK, *exchanges(3, 5)],  # 2 of 4 orders
        [SYSTEM, TASK, *exchanges(3, 6)],
        [SYSTEM, *exchanges(6, 7)],  # 1 of 4, and none of the first
    ]
    said = page(store, *map(step, prompts))
    assert "5 truncate Kept 50% 50% 50% 7 truncate Gone 25% 12% 0%" in said


def test_a_summary_is_not_said_to_have_lost_the_instruction(store):
    assert "5 summary Perhaps in the summary 25%" in page(store, *map(step, [*growing(4), [SYSTEM, SUMMARY]]))


def test_each_watched_phrase_has_its_fate(store):
    loaded = (RULE, "policy 7001", "<b>absent</b>")
    prompts = [*growing(4), [SYSTEM, *exchanges(4, 5)]]
    said = page(store, *map(step, prompts), loaded=loaded, watch=(*loaded, "added later"))
    assert f"{RULE} Left at step 6 seen from step 1 to 5 policy 7001 Stayed seen from step 1 to 6" in said
    assert "<b>absent</b> Never seen added later Unknown: load the traces again" in said


def test_a_refused_request_shows_its_result_without_a_call(store):
    broken = json.dumps([SYSTEM, TASK, exchange(2)[1], *exchange(3)])
    said = page(store, *map(step, growing(2)), refused("bad id", more={"gen_ai.input.messages": broken}))
    assert "Results without a call 3 Failed 1" in said


def test_a_task_without_content_says_so_in_one_line(store):
    said = page(store, chat(1_000), chat(2_000))
    assert "The messages were not captured" in said
    assert "What fills the context" not in said
    assert "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT" in said


def test_steps_without_a_size_or_content_are_counted(store):
    said = page(store, *map(step, growing(1)), chat(None), chat(3_000))
    assert "1 of 4 steps give no size" in said
    assert "without 1 call of unknown size" in said
    assert "2 of 4 steps are blank: the messages were not captured" in said


def test_notes_are_counted_and_placed_after_their_step(store):
    notes = [node("note", {"gen_ai.operation.name": "create_memory"}) for _ in range(2)]
    said = page(store, chat(1_000), chat(2_000), *notes)
    assert "Notes written 2" in said
    assert "The agent then wrote 2 notes" in said
    assert timeline.events(loading.load(store, Options()), "main").rows() == [(2, "note written", 2)]


def test_an_upload_is_searched_for_watched_phrases(store, tmp_path):
    messages = {"key": "gen_ai.input.messages", "value": {"stringValue": json.dumps([TASK])}}
    usage = '{"key":"gen_ai.usage.input_tokens"'
    path = trace_file(tmp_path, STEADY, 1, edit=lambda text: text.replace(usage, f"{json.dumps(messages)},{usage}", 1))
    visitor = visit(app.build(context_of(store, watch=(RULE,))), "data")
    visitor.file_uploader[0].set_value(("one.jsonl", path.read_bytes(), "text/plain"))
    finished(visitor)
    assert loading.load(store, Options(watch=(RULE,))).watched.select("phrase", "first_step").rows() == [(RULE, 1)]
