from dataclasses import replace
from datetime import UTC, datetime

import pytest

from browsing import LATE, STEADY, add, context_of, report_of
from sawtooth_analysis import loading
from sawtooth_analysis.options import Options
from sawtooth_dashboard import app
from sawtooth_ingest.store import Store


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


@pytest.fixture(scope="module")
def two_agents(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("two")) as opened:
        add(opened, LATE, 12)
        add(opened, replace(STEADY, trigger_tokens=None), 10, seed=2)
        yield add(opened, replace(STEADY, version="2.0"), 11, seed=3, start=datetime(2026, 3, 9, tzinfo=UTC))


@pytest.fixture(scope="module")
def main(two_agents):
    return app.build(context_of(two_agents))


@pytest.fixture(scope="module")
def tables(two_agents):
    return loading.load(two_agents, Options())


@pytest.fixture(scope="module")
def report(two_agents):
    return report_of(two_agents)
