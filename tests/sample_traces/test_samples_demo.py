"""The demo's agents have the faults that it is meant to show."""

from dataclasses import replace
from datetime import timedelta
from statistics import mean

import pytest
from genai_prices import Usage, calc_price

from sawtooth_ingest.store import Store
from sawtooth_samples import Rejection, demo
from simulating import START, total
from storing import query


def bill(agent, tasks):
    # One call stands for all, at a thousandth of the size, below any long-context tier.
    names = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
    tokens = Usage(**{name: total(tasks, name) // 1_000 for name in names})
    return float(calc_price(tokens, agent.model, provider_id=agent.provider).total_price) * 1_000


@pytest.mark.parametrize("agent", [demo.HEALTHY, demo.TOO_HIGH, demo.TOO_LOW], ids=lambda agent: agent.name)
def test_demo_agents_have_their_models_real_window(agent):
    price = calc_price(Usage(input_tokens=1), agent.model, provider_id=agent.provider)
    assert price.model.context_window == agent.window_tokens


def test_the_healthy_agents_new_trigger_helped_and_is_near_the_cheapest():
    period = demo.PERIODS[1]
    bills = {
        trigger: bill(period.agent, replace(period, agent=replace(period.agent, trigger_tokens=trigger)).run(START))
        for trigger in (25_000, 32_000, 40_000, 60_000, 110_000)
    }
    assert bills[period.agent.trigger_tokens] < 1.03 * min(bills.values())
    assert bills[period.agent.trigger_tokens] < 0.85 * bills[demo.PERIODS[0].agent.trigger_tokens]


def test_the_other_demo_agents_have_their_faults():
    late, often = (period.run(START) for period in demo.PERIODS[2:])
    refused = [isinstance(each.attempts[0], Rejection) for task in late for each in task.main.compactions]
    assert 0.05 < mean(refused) < 0.2
    assert mean(task.success for task in late if task.final_context_tokens > 120_000) < 0.5
    assert mean(task.success for task in late if task.final_context_tokens < 60_000) > 0.75
    assert total(often, "steps") / total(often, "compactions") < 5
    assert total(often, "repeated_tool_calls") / total(often, "tool_calls") > 0.25


def test_the_demo_fills_four_weeks_up_to_its_end():
    threads = [task.main for period in demo.PERIODS for task in period.run(START)]
    assert min(thread.start_ns for thread in threads) / 1e9 < (START - timedelta(days=27)).timestamp()
    assert 0 < START.timestamp() - max(thread.end_ns for thread in threads) / 1e9 < 86_400


def test_the_demo_has_the_tasks_of_each_agent_and_version(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "PERIODS", [replace(period, tasks=2) for period in demo.PERIODS])
    with Store(tmp_path) as store:
        demo.store_demo(store, START)
        assert query(store, "SELECT count(DISTINCT trace_id) FROM spans GROUP BY service, version") == [(2,)] * 4
