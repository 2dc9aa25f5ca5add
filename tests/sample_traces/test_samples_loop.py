"""The simulated agent's loop: its context, cache, compactions and outcomes."""

from dataclasses import replace
from random import Random
from statistics import correlation, mean

import pytest

from sawtooth_ingest.errors import InputError
from sawtooth_samples import EXACT, Agent, Call, Tactics, ToolCall
from sawtooth_samples.history import History
from simulating import EVENTFUL, exact_task, tasks_of, total, usage


@pytest.mark.parametrize(("steps", "tokens"), [(40, 1_466_000), (80, 5_652_000)])
def test_input_grows_with_the_square_of_the_steps(steps, tokens):
    task = exact_task(steps=steps)
    assert (task.steps, task.input_tokens, task.growth_tokens) == (steps, tokens, 1_700 * (steps - 1))


def test_a_trigger_on_the_next_request_keeps_every_step_below_it():
    task = exact_task(steps=7, trigger_tokens=10_000)
    assert task.main.contexts == [3_500, 5_200, 6_900, 8_600, 5_500, 7_200, 8_900]
    [compaction] = task.main.compactions
    assert (compaction.after_step, compaction.tokens_before, compaction.tokens_after) == (4, 10_300, 5_500)
    assert task.growth_tokens == 6 * 1_700


def test_a_trigger_on_the_last_usage_lets_one_step_pass_it():
    task = exact_task(steps=7, trigger_tokens=10_000, trigger_checks="last_usage")
    assert task.main.contexts == [3_500, 5_200, 6_900, 8_600, 10_300, 5_500, 7_200]


def test_only_the_fixed_prompt_stays_cached_after_a_compaction():
    assert [usage(call) for call in exact_task(steps=3, trigger_tokens=6_000).calls] == [
        (3_500, 0, 3_500),
        (5_200, 3_500, 1_700),
        (7_200, 5_200, 0),  # the summariser: 6,900 of history and 300 of request
        (5_500, 3_500, 2_000),
    ]


def test_a_summariser_with_its_own_prompt_misses_the_cache():
    task = exact_task(steps=3, trigger_tokens=6_000, summariser_hits_cache=False)
    assert usage(task.calls[2]) == (7_200, 0, 0)


@pytest.mark.parametrize(
    ("settings", "second_step"),
    [
        ({"idle_rate": 1}, (5_200, 0, 5_200)),
        ({"idle_rate": 1, "cache_seconds": 3_600}, (5_200, 3_500, 1_700)),
        ({"cache_seconds": 0}, (5_200, 0, 0)),
        ({"prompt_tokens": 1_000}, (2_700, 0, 2_700)),
        ({"provider": "openai"}, (5_200, 27 * 128, 0)),
    ],
)
def test_the_cache_has_a_lifetime_a_shortest_prefix_and_blocks(settings, second_step):
    assert usage(exact_task(steps=2, **settings).calls[1]) == second_step


def test_rereading_adds_steps_that_repeat_tool_calls():
    task = exact_task(steps=15, trigger_tokens=20_000, rereads=2)
    assert (task.compactions, task.steps, task.repeated_tool_calls) == (1, 17, 2)
    assert task.final_context_tokens == 5_500 + (2 + 4) * 1_700


def test_a_trigger_below_the_floor_still_ends():
    task = exact_task(steps=10, trigger_tokens=1, rereads=3)
    assert task.main.finished
    assert task.compactions == task.steps - 1


def test_an_agent_that_never_compacts_gives_up_at_the_window():
    task = exact_task(window_tokens=12_000, success_rate=0.999999)
    assert (task.peak_context_tokens, task.overflow_errors, task.success) == (12_000, 1, False)


@pytest.mark.parametrize(("checks", "overflows"), [("next_request", 1), ("last_usage", 2)])
def test_a_summariser_that_overflows_tries_again_with_less(checks, overflows):
    task = exact_task(steps=6, window_tokens=11_000, trigger_tokens=10_800, trigger_checks=checks)
    refused, retried = task.main.compactions[0].attempts
    assert (refused.reason, refused.tokens, usage(retried)) == ("overflow", 12_300, (9_900, 3_500, 0))
    assert task.overflow_errors == overflows


def history_of(turns, *, pin=False):
    """A prompt of 1,000 tokens, then turns of 100 + 900 tokens with a fact each."""
    history = History(1_000, pin=pin)
    for key in map(str, range(turns)):
        history.add_reply(100)
        history.add_result(key, 900, frozenset([key]))
    return history


def test_clearing_leaves_the_calls_and_spoils_the_cache_from_the_first_result_that_it_changes():
    history = history_of(5)
    assert history.clear(keep=3) == 1_000 + 100
    assert (history.tokens, history.facts) == (1_000 + 2 * 120 + 3 * 1_000, {"2", "3", "4"})
    assert (history.shows_call("0"), history.shows_result("0"), history.has_instruction) == (True, False, True)
    assert history.clear(keep=1) == 1_000 + 2 * 120 + 100


@pytest.mark.parametrize("pin", [False, True])
def test_truncation_drops_the_oldest_turns_and_an_unpinned_instruction(pin):
    history = history_of(5, pin=pin)
    history.truncate(3_500)
    assert (history.tokens, history.facts, history.has_instruction) == (3_000, {"3", "4"}, pin)


def test_a_note_outlasts_a_cut_and_takes_room():
    history = history_of(1)
    assert (history.take_notes(), history.take_notes()) == (1, 0)
    history.add_reply(100)
    history.truncate(0)
    assert (history.tokens, history.facts) == (1_000 + 40 + 100, {"0"})


def test_a_summary_of_2k_keeps_92_percent_of_20_facts():
    random, histories = Random(1), [history_of(19) for _ in range(1_000)]  # the instruction is the twentieth
    for history in histories:
        history.summarise(2_000, random)
    assert {history.tokens for history in histories} == {3_000}
    assert mean(len(history.facts) / 19 for history in histories) == pytest.approx(0.918, abs=0.01)
    assert mean(history.has_instruction for history in histories) == pytest.approx(0.918, abs=0.03)


@pytest.mark.parametrize(("prompt_tokens", "rate"), [(300, 0.97), (98_300, 0.895), (198_300, 0.82)])
def test_a_fuller_context_is_used_less_well(prompt_tokens, rate):
    agent = replace(EXACT, steps=2, prompt_tokens=prompt_tokens, window_tokens=500_000, tactics=Tactics())
    assert total(tasks_of(agent, tasks=2_000), "success") / 2_000 == pytest.approx(rate, abs=0.02)


def test_a_summary_follows_only_when_clearing_frees_too_little():
    def kinds(keep):
        task = exact_task(steps=20, trigger_tokens=20_000, tactics=Tactics(keep_tool_results=keep, summarise=True))
        return {compaction.kind for compaction in task.main.compactions}

    assert (kinds(1), kinds(8)) == ({"clear"}, {"summary"})


def test_an_agent_with_nothing_left_to_clear_gives_up_at_the_window():
    task = exact_task(window_tokens=12_000, trigger_tokens=10_000, tactics=Tactics(keep_tool_results=50))
    assert (task.failure, task.compactions, task.overflow_errors) == ("overflow", 0, 1)


def test_subagents_do_the_same_work_in_contexts_of_their_own():
    alone, helped = (exact_task(steps=25, tactics=Tactics(subagents=subagents)) for subagents in (False, True))
    assert (helped.subagent_runs, helped.main.contexts) == (3, [3_500, 4_300, 5_100, 5_900])
    done = [{str(e.arguments) for e in task.main.walk() if isinstance(e, ToolCall)} for task in (alone, helped)]
    assert (len(done[0] - done[1]), len(done[1] - done[0])) == (0, 3)


def test_retrieval_finds_four_in_five_of_the_facts_that_were_lost():
    # A summary of one token keeps next to nothing, and the trigger is met just before the answer.
    agent = replace(EXACT, steps=20, summary_tokens=1, trigger_tokens=35_000)
    rates = [
        mean(task.success for task in tasks_of(replace(agent, tactics=tactics), tasks=400))
        for tactics in (Tactics(summarise=True, pin=True), Tactics(summarise=True, pin=True, retrieval=True))
    ]
    assert rates == pytest.approx([0, 0.8**4 * 0.96], abs=0.06)


def test_the_work_is_the_same_at_any_trigger():
    def work(trigger_tokens):
        return [
            [
                (event.tool, event.arguments, event.result_tokens, event.end_ns - event.start_ns)
                if isinstance(event, ToolCall)
                else event.output_tokens
                for event in task.main.events
                if isinstance(event, Call | ToolCall)
            ]
            for task in tasks_of(Agent("simulated", trigger_tokens=trigger_tokens), tasks=20)
        ]

    assert work(30_000) == work(150_000)


def test_runs_at_two_triggers_share_no_ids():
    tasks = tasks_of(EVENTFUL) + tasks_of(replace(EVENTFUL, trigger_tokens=20_000))
    assert len({task.task_id for task in tasks}) == len({task.trace_id for task in tasks}) == 10


def test_hard_tasks_run_longer_and_fail_more():
    tasks = tasks_of(Agent("simulated"), tasks=300)
    assert mean(task.steps for task in tasks) == pytest.approx(40, rel=0.1)
    assert correlation([task.difficulty for task in tasks], [task.steps for task in tasks]) > 0.6
    assert correlation([task.difficulty for task in tasks], [task.success for task in tasks]) < -0.2


@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        ({}, 0.5),
        ({"prompt_tokens": 48_300, "context_harm": 2}, 0.27),  # ends at 50k: one log-odd lost
        ({"trigger_tokens": 5_000, "compaction_harm": 2}, 0.12),
    ],
)
def test_harms_are_in_log_odds(settings, rate):
    tasks = tasks_of(replace(EXACT, steps=2, success_rate=0.5, difficulty_harm=0, **settings), tasks=2_000)
    assert total(tasks, "success") / 2_000 == pytest.approx(rate, abs=0.03)


@pytest.mark.parametrize(
    "settings",
    [
        {"provider": "acme"},
        {"trigger_checks": "never"},
        {"output_tokens": 2_000},
        {"window_tokens": 8_000},
        {"success_rate": 1},
    ],
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(InputError):
        Agent("simulated", **settings)
