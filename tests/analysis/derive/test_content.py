"""What the analysis concludes from captured messages."""

import json
import random

import polars as pl
import pytest

from building import agent, alerts, analyse, chat, cuts, refused, tool, trace
from prompting import SUMMARY, SYSTEM, TASK, exchange, exchanges, growing, say, step
from sawtooth_analysis.advice.doctor import diagnose
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.whatif import whatif
from sawtooth_analysis.loading import load
from sawtooth_analysis.options import Options
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store
from sawtooth_reports import wording


def run(*prompts):
    return analyse(agent(*map(step, prompts)))


def watching(phrases, folder, *prompts):
    with Store(folder) as store:
        store.add(to_rows(trace(agent(*map(step, prompts))), keep=Keep(watch=phrases)))
        return load(store, Options(watch=phrases))


def losses(tables):
    return (
        tables.public("compactions").select("after_step", "kind", "instruction_kept", "identifiers_kept_share").rows()
    )


def gaps(tables):
    return set(tables.composition["content_gap"])


NOTICE = say("user", "[Earlier messages were truncated to fit the context window.]")
CLEARED = exchanges(1, 3, text="[cleared]")


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([TASK, *exchanges(4, 5)], ("truncate", True, 0.25)),
        (exchanges(4, 5), ("truncate", False, 0.25)),
        ([NOTICE, *exchanges(4, 5)], ("truncate", False, 0.25)),
        ([TASK, SUMMARY, *exchanges(4, 5)], ("summary", True, 0.5)),
        ([SUMMARY, *exchanges(4, 5)], ("summary", None, 0.5)),
        ([SUMMARY | {"role": "assistant"}, *exchange(5)], ("summary", None, 0.25)),
        ([SUMMARY | {"role": "system"}, *exchanges(4, 5)], ("summary", None, 0.5)),
        ([say("user", "Summary: ORD-1001")], ("summary", None, 0.25)),
        ([TASK, *CLEARED, *exchanges(4, 5)], ("clear", True, 0.25)),
    ],
)
def test_the_messages_tell_the_kind_and_what_was_lost(history, expected):
    tables = run(*growing(4), [SYSTEM, *history])
    assert losses(tables) == [(5, *expected)]
    assert ("dropped_instruction" in alerts(tables)) == (expected[1] is False)


def test_a_compaction_that_does_not_shrink_the_context_is_found():
    tables = run(*growing(4), [SYSTEM, TASK, SUMMARY, *exchanges(2, 4), *exchange(5, size=9_000)])
    assert cuts(tables) == [(5, "summary", "content")]
    assert tables.compactions["freed_tokens"][0] < 0


def test_a_sliding_window_is_one_compaction_and_drops_the_instruction_when_it_reaches_it():
    greeting = [say("user", "Hello"), say("assistant", "How can I help?")]
    history = [*greeting, TASK, *exchanges(1, 9)]
    tables = run(*([SYSTEM, *history[:end][-8:]] for end in range(3, 22, 2)))
    assert [row[:3] for row in losses(tables)] == [(3, "truncate", False)]


def test_the_instruction_is_gone_once_the_summary_that_replaced_it_is():
    summarised = [[SYSTEM, SUMMARY, *exchanges(4, n)] for n in (5, 6, 7)]
    trimmed = [[SYSTEM, SUMMARY, *exchanges(7, n)] for n in (8, 9)]
    tables = run(*growing(4), *summarised, *trimmed, [SYSTEM, *exchanges(9, 10)])
    assert [row[1:3] for row in losses(tables)] == [("summary", None), ("truncate", None), ("truncate", False)]


def with_thinking(prompt, n):
    thought = {"role": "assistant", "parts": [{"type": "reasoning", "content": "Hmm. " * 400}]}
    return [*prompt[:-2], thought, *prompt[-2:]] if n else prompt


def with_cache_marker(prompt, n):
    return [*prompt[:-1], prompt[-1] | {"parts": [prompt[-1]["parts"][0] | {"cache_control": {"type": "ephemeral"}}]}]


def with_clock(prompt, n):
    return [say("system", f"You handle refunds and follow the house rules. It is 10:{n:02}."), *prompt[1:]]


def with_reminder(prompt, n):
    return [*prompt, say("user", f"Remember that you have {20 - n} steps left, so keep to the plan you made.")]


def with_status_first(prompt, n):
    return [prompt[0], say("user", f"The queue now holds {20 - n} tickets, of which some are urgent."), *prompt[1:]]


def with_tagged_reminder(prompt, n):
    (part,) = prompt[-1]["parts"]
    key = "response" if n else "content"
    tagged = part | {key: f"{part[key]}\n<system-reminder>{'Plan ahead. ' * 500}</system-reminder>"}
    return [*prompt[:-1], prompt[-1] | {"parts": [tagged]}]


@pytest.mark.parametrize(
    "dress", [with_thinking, with_cache_marker, with_clock, with_reminder, with_status_first, with_tagged_reminder]
)
def test_what_comes_and_goes_at_every_step_is_no_compaction_and_hides_none(dress):
    prompts = [*growing(5), [SYSTEM, TASK, *exchanges(5, 6)]]
    tables = run(*(dress(prompt, n) for n, prompt in enumerate(prompts)))
    assert losses(tables) == [(6, "truncate", True, 0.2)]


def test_a_fall_that_dropped_thinking_explains_is_no_compaction():
    reply = [say("assistant", "Done."), say("user", "Thanks. And the rest?")]
    first, second = growing(1)
    steps = step(first, 2_000, out=9_000), step(second, 12_000, finish="stop"), step([*second, *reply], 3_100)
    assert cuts(analyse(agent(*steps))) == []


def test_starting_the_task_again_is_no_compaction():
    assert cuts(run(*growing(3, size=200), *growing(3, size=200))) == []


def test_loss_compounds_over_compactions():
    first = [[SYSTEM, TASK, SUMMARY, *exchanges(4, n)] for n in (5, 6)]
    second = [SYSTEM, TASK, say("user", "Summary: ORD-1005 is late, as ORD-1004 may be."), *exchanges(6, 7)]
    survival = run(*growing(4), *first, second).public("survival")
    shares = survival.select("identifiers_kept_share", "compounded_share", "first_identifiers_kept_share")
    assert shares.rows() == [(0.5, 0.5, 0.5), (0.75, 0.375, 0.25)]


def test_many_identifiers_are_sampled_fairly():
    def orders(n, count):
        return exchange(n, text=" ".join(str(100_000 * n + i) for i in range(count)))

    old, recent = orders(1, 15_000), orders(2, 5_000)
    tables = run([TASK], [TASK, *old], [TASK, *old, *recent], [TASK, *recent, *orders(3, 5_000)])
    assert losses(tables) == [(3, "truncate", True, pytest.approx(0.25, abs=0.05))]


def test_the_parts_of_the_context_add_up_to_the_reported_tokens():
    def prompt(last):
        return [say("system", "s" * 1_000), say("user", "u" * 500), say("user", "Summary: " + "m" * 491), *last]

    answer = [say("assistant", "a" * 489), *exchange(5, size=7_500)]  # the call is 10 bytes
    tables = analyse(agent(step([*prompt([])[:2], *exchanges(1, 4)]), step(prompt(answer), 5_000)))
    (row,) = tables.public("composition").filter(step=2).select(pl.selectors.ends_with("_tokens")).rows()
    assert row == (5_000, 500, 0, 250, 250, 3_750, 250, 0)


def test_a_watched_phrase_shows_the_step_at_which_it_left(tmp_path):
    watch = ("never  CONTACT the customer", "policy 7001", "blue moon")
    tables = watching(watch, tmp_path, *growing(4), [SYSTEM, SUMMARY, *exchanges(4, 5)])
    assert tables.public("watched").select("phrase", "first_step", "last_seen_step", "left_at_step").rows() == [
        ("blue moon", None, None, None),
        ("never  CONTACT the customer", 1, 5, 6),
        ("policy 7001", 1, 6, None),
    ]


def test_a_result_without_its_call_is_found_even_in_a_refused_request():
    broken = [SYSTEM, TASK, exchange(2)[1], *exchange(3)]
    refusal = refused("unexpected tool_use_id", more={"gen_ai.input.messages": json.dumps(broken)})
    tables = analyse(agent(*map(step, growing(2)), refusal))
    assert tables.public("orphaned_results").select("after_step", "step", "results", "failed").rows() == [
        (3, None, 1, True)
    ]


@pytest.mark.parametrize(
    ("capture", "why", "lack"),
    [
        (lambda prompt: json.dumps(prompt)[:300], "cut", "cut off"),
        (lambda prompt: "[REDACTED]", "redacted", "not redacted"),
        (lambda prompt: json.dumps(prompt[-1:]), "partial", "only the latest"),
        (lambda prompt: json.dumps(prompt[-4:]), "partial", "only the latest"),
        (lambda prompt: None, None, "captured messages"),
    ],
)
def test_content_that_is_not_whole_gives_null_and_doctor_says_why(capture, why, lack):
    prompts = [*growing(8), [SYSTEM, TASK, *exchanges(8, 9)]]
    steps = [chat(len(json.dumps(p)) // 4, more={"gen_ai.input.messages": capture(p)}) for p in prompts]
    tables = analyse(agent(*steps))
    assert losses(tables) == [(9, "unknown", None, None)]
    assert gaps(tables) == ({why} if why else set())
    assert tables.composition["user_tokens"].count() == len(tables.orphaned_results) == 0
    assert [gap.missing for gap in wording.doctor.gaps(diagnose(tables, Options()).agents[0]) if lack in gap.lack] == [
        10
    ]


def test_messages_that_the_provider_edits_say_nothing_of_what_was_lost():
    tables = analyse(agent(*map(step, growing(5), [1_000, 2_000, 3_000, 4_000, 1_500, 2_500])))
    assert losses(tables) == [(4, "unknown", None, None)]
    assert tables.composition["content_gap"].to_list() == [None] * 4 + ["provider"] * 2


def test_a_server_side_summary_is_one_compaction_though_the_messages_show_it_a_step_late():
    *before, compacting = growing(5)
    block = {"role": "assistant", "parts": [{"type": "compaction", "content": "ORD-1001 was late."}]}
    on_server = step(compacting, 300, more={"anthropic.usage.compaction.input_tokens": 5_000})
    tables = analyse(agent(*map(step, before), on_server, step([*compacting, block, *exchange(6)], 1_400)))
    assert losses(tables) == [(5, "summary", None, 0.25)]


def test_an_encrypted_summary_may_hold_anything(tmp_path):
    sealed = {"type": "compaction", "encrypted_content": "00ff" * 200}
    tables = watching(("never contact",), tmp_path, *growing(4), [SYSTEM, sealed, *exchange(5)])
    assert losses(tables) == [(5, "summary", None, None)]
    assert tables.watched["left_at_step"].to_list() == [None]


def test_old_tool_results_raise_an_alert_unless_they_are_cleared():
    assert "are 76% of the context" in alerts(run(*growing(21)))["stale_tool_output"].message  # 16 of 21
    clearing = [[SYSTEM, TASK, *exchanges(1, n - 3, text="[cleared]"), *exchanges(max(1, n - 2), n)] for n in range(22)]
    assert "stale_tool_output" not in alerts(run(*clearing))


def summarising(kept, *, success=True, rereads=False):
    """A task that reads 10 orders, keeps some in a summary, and reads 8 more."""
    summary = say("user", "Summary: " + " ".join(f"ORD-{1001 + n}" for n in range(kept)))
    later = [[SYSTEM, TASK, summary, *exchanges(11, n, size=400)] for n in range(11, 19)]
    pages = [n - 11 if rereads and 11 <= n < 15 else n for n in range(19)]
    steps = zip(map(step, [*growing(10, size=400), *later]), (tool("look", {"page": n}) for n in pages), strict=True)
    return agent(*(span for pair in steps for span in pair), more={"task.success": success})


def test_lost_identifiers_raise_an_alert_only_with_rework_or_failure():
    def reasons(*tasks):
        found = alerts(analyse(*tasks)).get("summary_drift")
        return found and found.reasons

    rng = random.Random(1)
    assert reasons(*(summarising(rng.randrange(5), success=n % 2 == 0) for n in range(16))) is None
    assert reasons(*(summarising(9, rereads=True) for _ in range(6))) is None
    assert reasons(*(summarising(1, rereads=True) for _ in range(6))) == ["rework"]
    assert reasons(*(summarising(kept, success=kept > 5) for kept in (1, 2, 8, 9) * 3)) == ["failure"]


def test_clearing_is_predicted_to_save_only_on_measured_tool_results():
    def saving(turn):
        prompts = [[SYSTEM, TASK, *(message for n in range(last) for message in turn(n))] for last in range(20)]
        tables = analyse(agent(*(span for prompt in prompts for span in (step(prompt), tool()))))
        (outlook,) = whatif(tables, Options(), 8_000, Change(keep_tool_results=1)).agents
        return 1 - outlook.prediction.cost_usd / outlook.actual_cost_usd

    assert saving(lambda n: exchange(n, size=8_000)) > 0.5
    assert saving(lambda n: [*exchange(n, size=20), say("user", str(n).ljust(8_000, "y"))]) == pytest.approx(
        0, abs=0.01
    )
