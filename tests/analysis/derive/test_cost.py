import random
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from building import START, agent, analyse, chat, task, trace
from sawtooth_analysis.options import AgentOptions, Limits, Prices
from sawtooth_analysis.prices import find_model

ONE_HOUR = "anthropic.usage.cache_creation.ephemeral_1h_input_tokens"


def cost(call, when=START, **options):
    return task(analyse(trace(agent(call), at=(when - START).total_seconds()), **options))["cost_usd"]


def test_cache_reads_and_writes_have_their_own_rates():
    assert cost(chat(100_000, read=90_000, write=5_000, out=1_000)) == pytest.approx(0.07575)
    assert cost(chat(100_000, read=90_000, write=5_000, out=1_000, more={ONE_HOUR: 5_000})) == pytest.approx(0.087)


def test_one_hour_writes_cost_twice_the_base():
    call = chat(344_139, write=344_139, out=0, model="claude-opus-4-5", more={ONE_HOUR: 344_139})
    assert round(cost(call), 2) == 3.44


def test_the_whole_request_is_repriced_above_the_tier():
    assert [cost(chat(size, out=1_000)) for size in (200_000, 200_001)] == pytest.approx([0.615, 1.222506])


def test_a_call_is_priced_as_of_its_date():
    call = chat(300_000, out=0, model="claude-opus-4-6")
    assert [cost(call, datetime(2026, *day, tzinfo=UTC)) for day in ((2, 20), (8, 1))] == pytest.approx([3, 1.5])


def test_every_call_costs_what_genai_prices_says():
    rng, calls, expected = random.Random(3), [], []
    for _ in range(60):
        model = rng.choice(["claude-sonnet-4-5", "claude-opus-4-5", "gpt-5.4", "gpt-4o", "gemini-2.5-pro"])
        read, write, fresh, out = (rng.randrange(1, 150_000) for _ in range(4))
        calls.append(agent(chat(read + write + fresh, read=read, write=write, out=out, model=model)))
        usage = Usage(
            input_tokens=read + write + fresh, cache_read_tokens=read, cache_write_tokens=write, output_tokens=out
        )
        expected.append(float(calc_price(usage, model, genai_request_timestamp=START).total_price))
    assert analyse(*calls).tasks["cost_usd"].to_list() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("provider", "model", "input_price"),
    [
        ("aws.bedrock", "global.anthropic.claude-sonnet-4-5-20250929-v1:0", 3),
        (None, "us.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3),
        (None, "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3),
        ("litellm", "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3),
        ("gcp.vertex_ai", "claude-sonnet-4-5@20250929", 3),
        ("gcp.gen_ai", "models/gemini-2.5-flash", 0.3),
        (None, "publishers/google/models/gemini-2.5-flash", 0.3),
        ("openai", "Azure/gpt-4.1-mini", 0.4),
        ("azure.ai.openai", "gpt-4o", 2.5),
        ("openai", "anthropic/claude-sonnet-4.5", 3),
        (None, "openrouter/anthropic/claude-sonnet-4.5", 3),
        ("openai", "claude-sonnet-4-5", 3),
    ],
)
def test_model_ids_are_read_as_each_platform_spells_them(provider, model, input_price):
    call = chat(100_000, out=0, model=model, more={"gen_ai.provider.name": provider})
    assert cost(call) == pytest.approx(input_price / 10)


@pytest.mark.parametrize(
    ("provider", "model"),
    [("azure.ai.openai", "prod-east"), ("ollama", "deepseek-r1"), (None, "ollama/mistral-small"), (None, "our-own-model")],
)  # fmt: skip
def test_what_has_no_list_price_stays_unpriced(provider, model):
    assert find_model(provider, model) is None
    assert cost(chat(1_000, model=model, more={"gen_ai.provider.name": provider})) is None


def test_stated_prices_come_first():
    call, mine = chat(1_000_000, read=500_000, out=100_000), Prices(input=1, output=10, cache_read=0.2)
    assert cost(call, agents={"coder": AgentOptions(prices=mine)}) == pytest.approx(0.5 + 0.1 + 1)
    assert cost(
        call, models={"claude-sonnet-4-5": Limits(prices=Prices(input=1, output=0))}, prices=mine
    ) == pytest.approx(0.5 + 0.05)  # the list reads the cache at a tenth


def test_a_cache_rate_that_is_left_out_follows_the_list_or_else_the_input_rate():
    mine = Prices(input=2, output=0)
    assert cost(chat(100_000, read=50_000, write=40_000), prices=mine) == pytest.approx(0.02 + 0.01 + 0.1)
    assert cost(chat(100_000, read=50_000, model="house"), prices=mine) == pytest.approx(0.2)


def test_cache_misses_are_priced_and_given_a_cause():
    def step(size, read, **settings):
        return chat(size, read=read, write=size - read, **settings)

    steps = (
        *(step(50_000, 0), step(51_000, 50_000), step(52_000, 0, wait=600), step(53_000, 3_000)),
        *(step(10_000, 3_000), step(11_000, 0, model="claude-sonnet-4-0")),
    )
    found = analyse(agent(*steps)).steps
    assert found["miss_cause"].to_list() == [None, None, "idle gap", "unexplained", "compaction", "model switch"]
    assert found["missed_tokens"].to_list() == [0, 0, 51_000, 49_000, 7_000, 10_000]
    assert found["miss_cost_usd"][2] == pytest.approx(51_000 * (3.75e-6 - 0.3e-6))
