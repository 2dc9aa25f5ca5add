import pytest

from building import agent, analyse, chat, chats, curve, cuts, node, refused, task
from sawtooth_ingest.span import Event

TOO_LONG = "prompt is too long: 206808 tokens > 200000 maximum"


def marker(*children, kind="summary", **fields):
    return node("compact", {"gen_ai.operation.name": "compact", "sawtooth.compaction.kind": kind}, *children, **fields)


def summariser(context, **settings):
    return chat(context, out=2_000, finish="stop", **settings)


def test_a_drop_alone_is_a_compaction_of_unknown_kind():
    tables = analyse(agent(*chats(5_000, 100_000, 20_000, 22_000)))
    (found,) = tables.public("compactions").iter_rows(named=True)
    assert (found["after_step"], found["kind"], found["evidence"]) == (2, "unknown", "drop")
    assert (found["tokens_before"], found["tokens_after"], found["cost_usd"]) == (100_000, 20_000, None)
    assert found["next_span_id"] == tables.steps["span_id"][2]


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(chats(100_000, 90_000), id="a tenth"),
        pytest.param(chats(1_700, 600), id="short prompts"),
        pytest.param([chat(100_000, out=24_000, finish="stop"), chat(78_000)], id="thinking dropped at a new turn"),
        pytest.param([chat(100_000), chat(77_000, model="claude-opus-4-5")], id="another tokeniser"),
        pytest.param([chat(100_000, read=98_000), chat(101_000, read=0)], id="a cache miss"),
        pytest.param([chat(100_000, read=98_000), chat(92_000, read=0, wait=900)], id="a small fall after a pause"),
    ],
)
def test_what_is_no_compaction(steps):
    assert cuts(analyse(agent(*steps))) == []


@pytest.mark.parametrize(("finish", "found"), [("tool_calls", [(1, "unknown", "drop")]), ("stop", [])])
def test_a_fall_must_be_larger_at_a_new_turn(finish, found):
    assert cuts(analyse(agent(chat(100_000, finish=finish), chat(83_000)))) == found


def test_a_small_drop_counts_when_the_cache_is_lost_with_it():
    assert cuts(analyse(agent(chat(100_000, read=98_000), chat(92_000, read=3_000)))) == [(1, "unknown", "drop")]


def test_a_marker_counts_even_when_the_context_does_not_shrink():
    assert cuts(analyse(agent(chat(13_000), marker(kind="clear"), chat(13_900)))) == [(1, "clear", "marker")]


def test_marker_summariser_overflow_and_drop_are_one_compaction():
    tables = analyse(agent(chat(190_000), refused(TOO_LONG), marker(summariser(150_000)), chat(20_000)))
    assert (cuts(tables), task(tables)["overflow_errors"], task(tables)["llm_calls"]) == (
        [(1, "summary", "marker")],
        1,
        3,
    )


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(summariser(90_014), id="reads the whole context"),
        pytest.param(summariser(60_000), id="reads part"),
        pytest.param(summariser(4_000), id="reads less than is kept"),
        pytest.param(summariser(85_000, model="claude-haiku-4-5"), id="on another model"),
        pytest.param(agent(summariser(85_000), name="condenser"), id="as an agent"),
    ],
)
def test_an_unmarked_summariser_is_found_and_kept_off_the_curve(call):
    tables = analyse(agent(*chats(5_000, 80_000, 90_000), call, *chats(12_000, 14_000)))
    assert (curve(tables), cuts(tables)) == ([5_000, 80_000, 90_000, 12_000, 14_000], [(3, "summary", "summariser")])


def test_the_long_answer_that_ends_a_turn_is_no_summariser():
    same = {"gen_ai.conversation.id": "c"}
    tables = analyse(
        agent(*chats(5_000, 80_000), summariser(90_000), more=same), agent(*chats(12_000, 14_000), more=same)
    )
    assert (curve(tables), cuts(tables)) == ([5_000, 80_000, 90_000, 12_000, 14_000], [(3, "unknown", "drop")])


def test_a_shorter_retry_after_an_overflow_is_a_compaction():
    assert cuts(analyse(agent(chat(180_000), refused(TOO_LONG), chat(185_000)))) == [(1, "unknown", "overflow")]


@pytest.mark.parametrize(("next_size", "overflows"), [(40_000, 1), (191_000, 0)])
def test_a_bad_request_without_a_reason_was_an_overflow_if_the_context_is_then_cut(next_size, overflows):
    bad = refused("", more={"error.type": "invalid_request_error"})
    assert task(analyse(agent(chat(190_000), bad, chat(next_size))))["overflow_errors"] == overflows


def test_a_flag_that_stays_true_is_one_compaction():
    flagged = chats(49_000, 50_000, 51_000, 9_000, more={"gen_ai.conversation.compacted": True})
    assert cuts(analyse(agent(chat(48_000), *flagged))) == [(1, "unknown", "marker"), (4, "unknown", "drop")]


@pytest.mark.parametrize(("success", "found"), [(True, [(1, "summary", "marker")]), (False, [])])
def test_start_and_end_events_are_one_compaction(success, found):
    name = "github.copilot.session.compaction_"
    events = [Event(name + "start", 0, {}), Event(name + "complete", 0, {"github.copilot.success": success})]
    tables = analyse(agent(chat(90_000), node("work", events=events), chat(91_000)))
    assert (cuts(tables), len(tables.failed_compactions)) == (found, 1 - success)


def test_a_summariser_that_fails_and_then_works_is_one_compaction_and_one_failure():
    tables = analyse(agent(chat(190_000), marker(refused(TOO_LONG), summariser(170_000)), chat(20_000)))
    assert (len(cuts(tables)), tables.failed_compactions["error_kind"].to_list()) == (1, ["overflow"])


def test_a_compaction_folded_into_its_requests_input_is_not_counted_again_a_step_later():
    block = {"gen_ai.output.messages": '[{"role": "assistant", "parts": [{"type": "compaction"}]}]'}
    tables = analyse(agent(chat(140_000), chat(155_000, more=block), chat(6_000)))
    assert (cuts(tables), curve(tables)) == ([(1, "summary", "marker")], [140_000, None, 6_000])


def test_a_drop_behind_steps_without_usage_is_placed_before_the_first_small_one():
    assert cuts(analyse(agent(*chats(50_000, None, None, 9_000)))) == [(3, "unknown", "drop")]


def test_a_refusal_and_a_marker_around_a_step_without_usage_are_one_compaction():
    tables = analyse(agent(*chats(4_000, 80_000), refused(TOO_LONG), chat(None), marker(), chat(9_000)))
    assert cuts(tables) == [(3, "summary", "marker")]


def test_a_marker_during_the_first_step_is_no_second_compaction():
    assert len(cuts(analyse(agent(chat(90_000, marker()), *chats(11_000, 12_000))))) == 1


def test_a_compaction_before_the_first_step_counts_with_or_without_its_summariser():
    tables = analyse(*(agent(marker(*within), *chats(9_000, 11_000)) for within in ((), [summariser(90_000)])))
    assert cuts(tables) == [(0, "summary", "marker")] * 2


@pytest.mark.parametrize("read", [3_000, None])
def test_a_run_of_small_edits_is_one_compaction(read):
    plateau = chats(40_000, 41_000, 33_000, 34_000, 35_000, 28_000, read=read)
    assert cuts(analyse(agent(chat(70_000, read=read and 68_000), *plateau))) == [(1, "unknown", "drop")]


def test_a_compaction_costs_its_summariser_and_the_rewrite_and_is_paid_back_by_what_it_frees():
    steps = (
        chat(100_000, read=98_000),
        marker(summariser(100_000, read=100_000)),
        chat(20_000, read=4_000, write=16_000),
    )
    (found,) = analyse(agent(*steps)).compactions.iter_rows(named=True)
    summary, rewrite = 100_000 * 0.3e-6 + 2_000 * 15e-6, 16_000 * (3.75e-6 - 0.3e-6)
    assert found["cost_usd"] == pytest.approx(summary + rewrite)
    assert found["payback_steps"] == pytest.approx((summary + rewrite) / (80_000 * 0.3e-6))
    assert found["pause_seconds"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("finish", ["tool_calls", None])
@pytest.mark.parametrize("sizes", [(100_000, 130_000, 150_000), (50_000, 60_000), (50_000,)])
def test_the_last_step_can_follow_a_compaction(sizes, finish):
    tables = analyse(agent(*chats(*sizes, finish=finish), chat(9_000, finish=finish and "stop")))
    assert (curve(tables), cuts(tables)) == ([*sizes, 9_000], [(len(sizes), "unknown", "drop")])


def test_an_unmarked_summary_that_frees_little_is_found():
    tables = analyse(agent(*chats(95_000, 99_000), summariser(100_000), *chats(89_000, 91_000)))
    assert (curve(tables), cuts(tables)) == ([95_000, 99_000, 89_000, 91_000], [(2, "summary", "summariser")])


def test_a_failure_just_before_an_unmarked_summariser_was_its_first_attempt():
    tables = analyse(agent(*chats(5_000, 90_000), refused("500 oops"), summariser(91_000), *chats(9_000, 11_000)))
    assert (len(cuts(tables)), tables.failed_compactions["error"].to_list()) == (1, ["500 oops"])
