"""The commands side by side on one store, and under `kill -9`."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import sawtooth
from building import START
from launching import finish, started
from receiving import trace_with_sdk
from sawtooth_samples import Agent, run, write

pytestmark = pytest.mark.slow


def test_nothing_is_lost_when_servers_and_imports_are_killed():
    stress = Path(__file__).parents[2] / "benchmarks" / "stress.py"
    result = subprocess.run([sys.executable, stress, "--kills", "3", "--spans", "2000"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Server kills: 2." in result.stdout
    assert re.search(r" [1-9][\d,]* over gRPC", result.stdout)
    assert "Import kills: 1," in result.stdout


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_sender_a_page_an_import_a_report_and_a_prune_share_one_store(tmp_path):
    for name, tasks, start in (("early", 5, START), ("bulk", 100, START), ("stale", 5, START.replace(year=2020))):
        agent = Agent(f"simulated-{name}")
        write(tmp_path / f"{name}.binpb", agent, run(agent, tasks=tasks, seed=1, start=start, days=1))
    sawtooth.ingest(tmp_path / "early.binpb", tmp_path / "stale.binpb", store=tmp_path / ".sawtooth")
    commands = (("ingest", "bulk.binpb"), ("report",), ("prune", "--older-than", "2021-01-01"))

    with started(tmp_path, "serve") as server, sync_playwright() as playwright, ThreadPoolExecutor() as pool:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        tab, url = browser.new_page(), server.url
        others = [pool.submit(finish, tmp_path, *command) for command in commands]

        def send_meanwhile():
            sent = 0
            while not all(other.done() for other in others):
                trace_with_sdk(url, timeout=60)
                sent += 1
            return sent

        sender = pool.submit(send_meanwhile)
        tab.goto(url)
        # Once the sender's agent has come, the Overview opens with that one and only lists the others.
        expect(tab.get_by_test_id("stMain")).to_contain_text("simulated-early", timeout=90_000)
        sent = sender.result()
        expect(tab.get_by_test_id("stException")).to_have_count(0)
        assert [(other.result().returncode, other.result().stderr) for other in others] == [(0, "")] * 3
        assert server.stop() == 0
        assert "Traceback" not in server.said()

    tasks = sawtooth.load(tmp_path / ".sawtooth").tasks
    assert dict(tasks.filter("simulated")["agent"].value_counts().rows()) == {
        "simulated-early": 5,
        "simulated-bulk": 100,
    }
    assert len(tasks.filter(simulated=False)) == sent > 0
