"""A fall is a compaction only if no earlier prompt explains the step after it."""

import polars as pl
import pytest

from building import NOW, agent, analyse, chat, chats, curve, cuts, log, node, task, trace
from prompting import SUMMARY, SYSTEM, TASK, exchange, exchanges, say, step
from sawtooth_analysis.loading import load
from sawtooth_analysis.options import Options
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store

OPENING, PREFIX = 14_000, 13_000
CACHES = {"exact": lambda size: size - 3, "blocks": lambda size: size // 128 * 128}
COLD = {"expired": lambda size: 0, "uncounted": lambda size: None}
MARKER = node("compact", {"gen_ai.operation.name": "compact", "sawtooth.compaction.kind": "summary"})


def turn(*sizes, after=0, cache=CACHES["exact"], **settings):
    """The steps of one user turn. The first reads `after` tokens from the cache, and each other the one before."""
    reads = [cache(size) if size else cache(3) for size in (after, *sizes)]
    finishes = ["tool_calls"] * (len(sizes) - 1) + ["stop"]
    return [chat(s, read=r, finish=f, **settings) for s, r, f in zip(sizes, reads, finishes, strict=False)]


def three_turns(cache=CACHES["exact"]):
    """Steps 1 to 3, 4 to 6, and 7 to 9."""
    return [
        *turn(OPENING, 25_000, 36_000, cache=cache),
        *turn(36_200, 50_000, 64_000, after=36_000, cache=cache),
        *turn(64_300, 80_000, 95_000, after=64_000, cache=cache),
    ]


def jumps(tables):
    """The steps that do not extend the one before, and what they do extend."""
    later = tables.steps.filter(pl.col("step") > 1, pl.col("extends_step").ne_missing(pl.col("step") - 1))
    return dict(later.select("step", "extends_step").rows())


def analyse_with(folder, root, **columns):
    """As transcripts give them: with stored columns that no attribute fills, a value for each span below the root."""
    rows = pl.DataFrame(to_rows(trace(root))).sort("start_ns")
    filled = rows.with_columns(pl.Series(name, [None, *values], pl.String) for name, values in columns.items())
    with Store(folder) as store:
        store.add(filled.to_arrow().cast(to_rows(trace(root)).schema))
        return load(store, Options(), now=NOW)


@pytest.mark.parametrize("cache", [*CACHES.values(), *COLD.values()], ids=[*CACHES, *COLD])
def test_a_rewind_of_two_turns_extends_the_turn_before_them(cache):
    tables = analyse(agent(*three_turns(cache), *turn(36_350, 41_000, after=36_000, cache=cache)))
    assert (cuts(tables), jumps(tables), task(tables)["steps"]) == ([], {10: 3}, 11)


def test_a_rewind_with_a_long_new_message_misses_nothing_in_the_cache():
    tables = analyse(agent(*three_turns(), *turn(44_000, 46_000, after=36_000)))
    assert (cuts(tables), jumps(tables), tables.steps["missed_tokens"].sum()) == ([], {10: 3}, 0)


def test_a_rewind_to_before_a_compaction_leaves_that_compaction_standing():
    after = [*turn(18_000, 22_000, after=PREFIX), *turn(64_400, 70_000, after=64_000)]
    tables = analyse(agent(*three_turns(), MARKER, *after))
    assert (cuts(tables), jumps(tables)) == ([(9, "summary", "marker")], {12: 6})


def test_two_terminals_on_one_session_each_extend_their_own_prompts():
    second, first = turn(64_500, 70_000, after=64_000), turn(95_300, 99_000, after=95_000)
    tables = analyse(agent(*three_turns(), second[0], first[0], second[1], first[1]))
    assert (cuts(tables), jumps(tables)) == ([], {10: 6, 11: 9, 12: 10, 13: 11})


def test_clearing_that_keeps_an_early_prompt_in_the_cache_is_no_rewind():
    assert cuts(analyse(agent(*three_turns()[:-1], chat(55_000, read=36_000)))) == [(8, "unknown", "drop")]


def test_a_recorded_parent_outranks_the_cache_and_misses_are_judged_against_it(tmp_path):
    root = agent(*three_turns(), chat(45_000, read=PREFIX))
    ids = [f"r{n}" for n in range(1, 11)]
    tables = analyse_with(tmp_path, root, response_id=ids, previous_response_id=[None, *ids[:8], "r3"])
    assert (cuts(tables), jumps(tables), tables.steps["missed_tokens"][-1]) == ([], {10: 3}, 36_000 - PREFIX)


def test_a_step_recorded_to_follow_the_last_is_no_rewind_whatever_it_reads(tmp_path):
    root = agent(*three_turns(), chat(36_350, read=36_000))
    ids = [f"r{n}" for n in range(1, 11)]
    tables = analyse_with(tmp_path, root, response_id=ids, previous_response_id=[None, *ids[:9]])
    assert (cuts(tables), jumps(tables)) == ([(9, "unknown", "drop")], {})


def test_the_providers_reason_names_the_cause_of_a_miss(tmp_path):
    root = agent(*chats(20_000, 21_000, 22_000, 23_000, read=0))
    tables = analyse_with(tmp_path, root, miss_reason=[None, "tools_changed", "system_changed", "unavailable"])
    assert tables.steps["miss_cause"].to_list() == [None, "tool change", "system prompt change", "unexplained"]


def test_the_messages_show_a_rewind_to_either_side_of_a_summary():
    first = [SYSTEM, TASK, *exchanges(1, 2)]
    second = [*first, say("assistant", "Done."), say("user", "Now the rest.")]
    summarised = [SYSTEM, SUMMARY, *exchange(9)]
    again = [*second[:-1], say("user", "Only the large ones.")]
    prompts = [first, second, [*second, *exchange(3, size=20_000)], again, summarised, second]
    tables = analyse(agent(*map(step, prompts)))
    assert (cuts(tables), jumps(tables)) == ([(4, "summary", "content")], {4: 1, 6: 2})


@pytest.mark.parametrize("read", [PREFIX, 0, None])
def test_a_new_turn_at_the_size_of_the_opening_is_a_fresh_start(read):
    tables = analyse(agent(*three_turns(), chat(OPENING + 150, read=read)))
    assert (cuts(tables), jumps(tables), tables.steps["missed_tokens"][-1]) == ([], {10: None}, 0)


def test_within_a_turn_a_fall_to_the_opening_is_a_compaction():
    assert cuts(analyse(agent(*chats(OPENING, 90_000, OPENING + 150)))) == [(2, "unknown", "drop")]


def test_a_logged_clear_is_a_fresh_start_at_any_size():
    def record(name, at, **attributes):
        return log(f"gemini_cli.{name}", {"session.id": "s"} | attributes, at)

    calls = [record("api_response", 60 * n, input_token_count=size) for n, size in enumerate((9_000, 70_000, 20_000))]
    for command, found in (("clear", ([], {3: None})), ("help", ([(2, "unknown", "drop")], {}))):
        tables = analyse([*calls, record("slash_command", 90, command=command)])
        assert (cuts(tables), jumps(tables)) == found


def test_a_fall_from_the_usual_trigger_is_a_compaction_wherever_it_lands():
    sizes = [(150_000, 25_000), (151_000, 22_000), (149_000, OPENING + 100), (90_000, OPENING + 100)]
    tables = analyse(*(agent(*turn(OPENING, peak), *turn(floor, after=PREFIX)) for peak, floor in sizes))
    assert tables.tasks["compactions"].to_list() == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("size", "read", "compactions"),
    [
        pytest.param(OPENING + 100, PREFIX, 0, id="fresh start"),
        pytest.param(100_400, 100_000, 0, id="rewind to before the trace"),
        pytest.param(30_000, PREFIX, 1, id="summary"),
    ],
)
def test_the_opening_of_a_resumed_task_is_the_agents_in_any_partition_or_period(tmp_path, size, read, compactions):
    roots = [*(agent(*turn(OPENING + n, 20_000)) for n in range(3)), agent(*turn(149_000, 152_000), chat(size, read=read))]  # fmt: skip
    with Store(tmp_path) as store:
        store.add(to_rows(span for day, root in enumerate(roots) for span in trace(root, day * 86_400)))
        whole = load(store, Options(), now=NOW).tasks
        alone = load(store, Options(), now=NOW, period=(whole["started_at"][-1], None), partition_spans=1).tasks
    assert (whole["compactions"].to_list(), alone["compactions"].to_list()) == ([0, 0, 0, compactions], [compactions])


@pytest.mark.parametrize("stated", [{"gen_ai.usage.reasoning.output_tokens": 19_500}, {}], ids=["stated", "unstated"])
@pytest.mark.parametrize("cache", [CACHES["blocks"], *COLD.values()], ids=["blocks", *COLD])
def test_thinking_that_leaves_at_a_new_turn_is_no_cut(stated, cache):
    thinking = turn(OPENING, 36_000, 58_000, 80_000, cache=cache, out=20_000, more=stated)
    tables = analyse(agent(*thinking, *turn(22_000, 24_000, after=OPENING, cache=cache)))
    assert (cuts(tables), jumps(tables), task(tables)["steps"]) == ([], {}, 6)


def test_long_output_that_is_not_thinking_explains_no_fall():
    writing = turn(OPENING, 36_000, 58_000, 80_000, out=20_000, more={"gen_ai.usage.reasoning.output_tokens": 100})
    assert len(cuts(analyse(agent(*writing, *turn(22_000, after=PREFIX))))) == 1


def test_images_that_leave_with_every_turn_are_no_compactions():
    turns = [turn(OPENING, 45_000), turn(30_000, 62_000, after=OPENING), turn(47_000, 79_000, after=30_000)]
    assert cuts(analyse(agent(*(call for calls in turns for call in calls)))) == []


@pytest.mark.parametrize("counts_cache", [True, False])
@pytest.mark.parametrize("passes", [2, 3])
def test_a_count_that_sums_passes_is_billed_but_is_no_context(passes, counts_cache):
    sizes = [OPENING, 100_000, passes * 102_000, 105_000, 108_000, passes * 110_000, 113_000]
    reads = [0, OPENING, passes * 100_000, 103_000, 105_000, passes * 108_000, 111_000]
    calls = [chat(size, read=read if counts_cache else None) for size, read in zip(sizes, reads, strict=True)]
    tables = analyse(agent(*calls))
    assert (cuts(tables), curve(tables)) == ([], [OPENING, 100_000, None, 105_000, 108_000, None, 113_000])
    assert (task(tables)["peak_context_tokens"], task(tables)["input_tokens"]) == (113_000, sum(sizes))


def test_two_steps_in_a_row_may_sum_passes():
    sizes = [(OPENING, 0), (100_000, OPENING), (204_000, 201_000), (210_000, 207_000), (108_000, 106_000)]
    tables = analyse(agent(*(chat(size, read=read) for size, read in sizes)))
    assert (cuts(tables), curve(tables)) == ([], [OPENING, 100_000, None, None, 108_000])


def test_a_last_step_that_reads_its_history_twice_does_not_set_the_peak():
    tables = analyse(agent(chat(OPENING), chat(100_000, read=OPENING), chat(204_000, read=201_000)))
    assert task(tables)["peak_context_tokens"] == 100_000


def test_a_large_result_that_is_then_summarised_is_a_context():
    tables = analyse(agent(chat(OPENING), chat(50_000), chat(102_000, read=50_000), chat(52_000, read=PREFIX)))
    assert (len(cuts(tables)), task(tables)["peak_context_tokens"]) == (1, 102_000)


@pytest.mark.parametrize(("read", "stated_after"), [(79_872, None), (None, 81_000)])
def test_a_summary_that_was_discarded_is_a_failure(read, stated_after):
    sizes = {"sawtooth.compaction.tokens_before": 80_000, "sawtooth.compaction.tokens_after": stated_after}
    marker = node("compact", MARKER.attributes | (sizes if stated_after else {}))
    tables = analyse(agent(chat(OPENING), chat(80_000), marker, chat(80_400, read=read), chat(82_000)))
    assert (cuts(tables), tables.failed_compactions["after_step"].to_list()) == ([], [2])


@pytest.mark.parametrize("read", [150_000, None])
def test_a_marker_and_the_fall_a_step_later_are_one_compaction(read):
    tables = analyse(agent(*chats(OPENING, 150_000), MARKER, chat(152_000, read=read), chat(30_000)))
    assert (cuts(tables), len(tables.failed_compactions)) == ([(3, "summary", "marker")], 0)
    assert tables.compactions.select("tokens_before", "tokens_after").row(0) == (152_000, 30_000)


@pytest.mark.parametrize("finish", ["tool_calls", "stop"])
@pytest.mark.parametrize(("read", "found"), [(PREFIX, 1), (0, 0), (None, 0)])
def test_a_small_fall_counts_with_the_cache_back_at_the_opening(finish, read, found):
    tables = analyse(agent(chat(OPENING), chat(100_000, read=OPENING, finish=finish), chat(91_000, read=read)))
    assert len(cuts(tables)) == found


def test_a_compaction_says_whether_it_came_after_a_pause_or_at_a_new_turn():
    tables = analyse(agent(*chats(OPENING, 90_000), MARKER, *turn(20_000, 90_000), chat(60_000, wait=36_000)))
    found = tables.compactions.select(pl.col("idle_seconds").round(), "new_turn").rows()
    assert found == [(0, False), (36_000, True)]


def test_codex_states_its_trigger_and_window_as_a_conversation_starts():
    def record(name, at, **attributes):
        return log(f"codex.{name}", {"conversation.id": "c"} | attributes, at)

    starts = [{"auto_compact_token_limit": 45_000}, {"auto_compact_token_limit": 99_000, "context_window": 100_000}, {}]
    records = [record("conversation_starts", 60 * n, **stated) for n, stated in enumerate(starts)]
    records += [record("sse_event", 60 * n + 9, input_token_count=9_000 + n) for n in range(3)]
    found = analyse(records).calls.select("trigger_tokens", "window_tokens").rows()
    assert found == [(45_000, None), (90_000, 95_000), (None, None)]
