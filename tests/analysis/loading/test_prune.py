"""Pruning removes whole tasks, and nothing else that is still of use."""

from datetime import timedelta

import pytest
from msgspec.structs import replace
from polars.testing import assert_frame_equal

import sawtooth
from building import NOW, START, START_NS, agent, chat, log, node, tool, trace
from sawtooth_analysis.loading import load
from sawtooth_analysis.loading.pruning import prune
from sawtooth_analysis.options import Options
from sawtooth_ingest.clocks import EARLIEST
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store
from sawtooth_reports import wording
from sawtooth_samples import Agent, run, write
from storing import query
from transcribing import Claude

pytestmark = pytest.mark.slow

DAY = 86_400
CUT = START + timedelta(days=10)


@pytest.fixture(params=[1, 1_000], ids=["in parts", "at once"])
def left(tmp_path, request):
    """Prunes the `old` and `kept` spans at CUT, checks that just the latter stay, and returns the summary."""

    def check(old, kept, now=NOW, before=CUT, **options):
        with Store(tmp_path) as store:
            store.add(to_rows([*old, *kept]))
            summary = prune(store, Options(**options), before, now, partition_spans=request.param)
            assert set(query(store, "SELECT trace_id, span_id FROM spans")) == {(s.trace_id, s.span_id) for s in kept}
            return wording.notes.pruned(summary)

    return check


def turn(conversation, day, key="gen_ai.conversation.id"):
    return trace(agent(chat(1000), tool(), more={key: conversation}), at=day * DAY)


def logged_call(conversation, day):
    return log("call", chat(500).attributes | {"gen_ai.conversation.id": conversation}, at=day * DAY)


def test_a_conversation_goes_or_stays_with_all_its_traces(left):
    summary = left(old=turn("over", 1) + turn("over", 2), kept=turn("resumed", 1) + turn("resumed", 11))
    assert summary.startswith("Removed 1 of 2 tasks, and 6 spans in all, that ended before 2026-06-11 00:00 (UTC).")


def test_tasks_are_grouped_as_the_settings_say(left):
    left(old=turn("a", 1, "ticket"), kept=turn("b", 2, "ticket") + turn("b", 11, "ticket"), task_by="ticket")


def test_logs_outside_any_trace_follow_their_task(left):
    left(
        old=[logged_call("over", 1), *turn("over", 2), logged_call("only logs", 3)],
        kept=[
            logged_call("resumed", 1),
            *turn("resumed", 11),
            *turn("logged later", 2),
            logged_call("logged later", 12),
        ],
    )


def test_twins_and_reexports_follow_their_task(left):
    def thrice(conversation):
        call = chat(1000, more={"gen_ai.response.id": f"reply-{conversation}"})
        original = trace(agent(call, more={"gen_ai.conversation.id": conversation}), at=DAY)
        reexport = [replace(span, trace_id="f" + span.trace_id[1:]) for span in original]
        return original + reexport + trace(call, at=DAY, scope="gateway")

    summary = left(old=thrice("over"), kept=thrice("resumed") + turn("resumed", 11))
    assert summary.startswith("Removed 1 of 2 tasks, and 5 spans")


def test_old_traces_and_logs_that_are_no_task_go_too(left):
    old = [*trace(node("GET /health"), at=DAY), log("started", {}, at=DAY)]
    assert left(old, kept=trace(node("GET /health"), at=11 * DAY)).startswith("Removed 0 of 0 tasks, and 2 spans")


def test_a_running_task_stays_and_an_abandoned_one_goes(left):
    now = START + timedelta(days=5, minutes=10)
    left(
        old=turn("abandoned", 4)[1:] + turn("finished", 5),
        kept=turn("running", 5)[1:],
        now=now,
        before=now - timedelta(seconds=1),
    )


def test_a_task_dated_by_a_wrong_clock_stays_until_it_is_asked_for(left):
    undated = [
        replace(span, start_ns=span.start_ns - START_NS + 1, end_ns=span.end_ns - START_NS) for span in turn("a", 0)
    ]
    left(old=turn("old", 1), kept=undated)
    left(old=undated, kept=[], before=EARLIEST)


def test_a_replay_of_a_pruned_response_does_not_begin_to_count(left):
    replies = [chat(size, more={"gen_ai.response.id": f"response-{size}"}) for size in (1_000, 2_000)]
    root, *replayed, own = trace(agent(*replies, chat(3_000)), at=11 * DAY)
    left(old=trace(agent(*replies), at=DAY) + replayed, kept=[root, own])


def resumed(original, session, day):
    copy = Claude(session, at=day * DAY)
    copy.entries[:0] = [entry | {"sessionId": session} for entry in original.entries]
    return copy.steps(9_000, 9_500)


def test_a_session_resumed_under_a_new_id_keeps_its_own_figures(command, tmp_path):
    def tasks():
        return sawtooth.load().tasks.select("task_id", "llm_calls", "cost_usd", "started_at").rows()

    original = Claude("a").steps(5_000, 6_000, 7_000)
    for session in (original, resumed(original, "b", 11), resumed(original, "c", 12)):
        session.write(tmp_path / f"in/{session.session}.jsonl")
    command("ingest", "in")
    whole = tasks()
    assert [calls for _, calls, *_ in whole] == [3, 2, 2]
    command("prune", "--older-than", "2026-06-10")
    assert tasks() == whole[1:]

    command("ingest", "in/b.jsonl", resumed(original, "d", 13).write(tmp_path / "d.jsonl"))
    assert (tasks()[:2], tasks()[2][1]) == (whole[1:], 2)
    command("ingest", "in")
    assert tasks()[:3] == whole


@pytest.mark.parametrize("time", ["2062-01-01", "0d", ""])
def test_a_time_that_cannot_be_meant_removes_nothing(command, tmp_path, time):
    (tmp_path / "sawtooth.toml").write_text("retention = '1h'")
    command("ingest", Claude().steps(5_000).write(tmp_path / "a.jsonl"))
    assert command("prune", "--older-than", time)[0] == 2
    assert len(sawtooth.load().tasks) == 1


def test_an_empty_store_has_nothing_to_prune(left):
    assert left([], []).startswith("Nothing ended before")


def test_the_command_gives_the_space_back_and_leaves_the_other_tasks_as_they_were(command, tmp_path):
    simulated = Agent("simulated")
    write(tmp_path / "a.binpb", simulated, run(simulated, tasks=100, seed=1, start=START, days=10))
    command("ingest", "a.binpb")
    with Store(tmp_path / ".sawtooth") as store:
        before, size = load(store, Options()).public("tasks"), store.size_bytes()
        assert command("prune", "--older-than", "2026-06-10", "--dry-run")[1].startswith("Would remove")
        assert len(load(store, Options()).tasks) == 100
        assert command("prune", "--older-than", "2026-06-10")[0] == 0
        kept = before.filter(before["ended_at"] >= START + timedelta(days=9))
        assert 0 < len(kept) < 15
        assert_frame_equal(load(store, Options()).public("tasks"), kept)
        assert store.size_bytes() < size

    (tmp_path / "sawtooth.toml").write_text("retention = '1h'")
    assert command("prune")[1].startswith(f"Removed {len(kept)} of {len(kept)} tasks")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "Say what to remove"),
        (("--older-than", "6m"), "could mean minutes or months"),
        (("--older-than", "90"), "is not a time"),
        (("--older-than", "90d"), "There is no store"),
    ],
)
def test_a_doubtful_request_removes_nothing(command, words, message):
    status, _, errors = command("prune", *words)
    assert status == 2
    assert message in errors
