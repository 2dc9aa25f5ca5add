"""The replay against the same simulated tasks, really run under the other policy."""

import pytest

from building import simulate
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.sharing import shared_settings
from sawtooth_analysis.options import Options
from sawtooth_samples import Agent


def replay_of(tables, **change):
    (shared,) = shared_settings(tables, Options())
    return shared.replay(shared.leader, Change(**change))


def test_one_compaction_costs_what_the_recorded_ones_did_and_more_at_a_higher_trigger():
    tables = simulate(Agent("simulated", steps=70, growth_tokens=2_500, trigger_tokens=50_000), evidence="summariser")
    replay = replay_of(tables)
    assert replay.compaction_cost_usd(50_000) == pytest.approx(tables.compactions["cost_usd"].mean(), rel=0.1)
    assert replay.compaction_cost_usd(150_000) > 1.1 * replay.compaction_cost_usd(50_000)
