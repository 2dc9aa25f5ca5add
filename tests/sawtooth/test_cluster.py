"""Reports on a real Dask scheduler with worker processes, all on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

from building import NOW, START, analyse_files, as_otlp
from entangled import entangled
from sawtooth import cluster
from sawtooth.settings import Settings
from sawtooth_analysis.advice import health
from sawtooth_analysis.selection import Selection
from sawtooth_ingest.errors import InputError
from sawtooth_reports.wording.json import as_json
from transcribing import Claude

CAPTURED = sorted(Path(__file__).parents[1].glob("fixtures/captured/*/traces*"))
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # or its health check takes port 8787
        local_directory=str(tmp_path_factory.mktemp("workers")),
    ) as running:
        yield running


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Tasks, traces and the copies of a span are strewn over five files."""
    folder, spans = tmp_path_factory.mktemp("traces"), entangled(3)
    for number in range(5):
        (folder / f"{number}.jsonl").write_text("\n".join(map(as_otlp, spans[number::5])))
    return [*map(str, sorted(folder.iterdir())), *map(str, CAPTURED)]


def rounded(text):
    """Sums of floats depend on the order of their terms."""
    return json.loads(text, parse_float=lambda number: round(float(number), 8))


def report(tables, selection, settings):
    return rounded(as_json(health.report(tables, selection, settings, NOW)))


def analyse(client, files, selection, settings):
    return cluster.analyse(client, files, settings, selection, NOW, share_bytes=1, partition_spans=60)[0]


def sawtooth(*words):
    return subprocess.run([sys.executable, "-m", "sawtooth", *map(str, words)], capture_output=True, text=True)


def test_the_command_gives_the_report_and_warnings_of_one_machine(local, files, tmp_path, command):
    (tmp_path / "broken.jsonl").write_text('{"resourceSpans": [{')
    words = ("report", *files[:5], tmp_path / "broken.jsonl", "--format", "json")
    alone = subprocess.CompletedProcess(words, *command(*words))
    shared = sawtooth(*words, "--cluster", local.scheduler_address)
    assert "broken.jsonl" in shared.stderr
    assert (shared.returncode, shared.stderr) == (2, alone.stderr)
    found, expected = (rounded(run.stdout) | {"generated_at": None} for run in (shared, alone))
    assert found["tasks"] > 18
    assert found == expected


def test_only_the_steps_of_the_period_come_back(local, files):
    selection, settings = Selection(START + timedelta(3), START + timedelta(5)), Settings(task_by="ticket")
    with cluster.connect(local.scheduler_address) as client:
        found = analyse(client, files[:5], selection, settings)
    whole = analyse_files(*files[:5], task_by="ticket")
    assert report(found, selection, settings) == report(whole, selection, settings)
    assert 0 < len(found.steps) == len(selection.apply(whole).steps) < len(whole.steps)


def test_the_report_is_the_same_when_a_worker_is_killed_midway(local, files):
    def holder_of_spans(dask_scheduler):
        held = (task.who_has for task in dask_scheduler.tasks.values() if str(task.key).startswith("_by_partition"))
        return next((worker.pid for workers in held for worker in workers or ()), None)

    with cluster.connect(local.scheduler_address) as client, ThreadPoolExecutor() as pool:
        work = pool.submit(analyse, client, files, Selection(), Settings())
        while not (pid := client.run_on_scheduler(holder_of_spans)):
            assert not work.done(), work.result()
            time.sleep(0.05)
        os.kill(pid, signal.SIGKILL)
        assert not work.done()
        found = work.result()
    assert report(found, Selection(), Settings()) == report(analyse_files(*files, now=NOW), Selection(), Settings())


def test_other_files_are_passed_over_only_beside_transcripts(local, tmp_path):
    Claude("s1").steps(900).write(tmp_path / "sessions" / "s1.jsonl")
    (tmp_path / "alone").mkdir()
    for folder in ("sessions", "alone"):
        (tmp_path / folder / "agent.meta.json").write_text('{"agentType": "Explore"}')
    with cluster.connect(local.scheduler_address) as client:
        places = [str(tmp_path / "sessions"), str(tmp_path / "alone")]
        _, faulty = cluster.analyse(client, places, Settings(), Selection(), NOW, share_bytes=1)
    assert [Path(file.name).parent.name for file in faulty] == ["alone"]


def test_without_dask_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"pip install .*\[cluster\]"), cluster.connect("tcp://127.0.0.1:1"):
        pass


def test_a_cluster_needs_files_that_its_workers_can_read(local, command):
    assert "Name the traces" in command("report", "--cluster", local.scheduler_address)[2]
    with pytest.raises(InputError, match="standard input"), cluster.connect(local.scheduler_address) as client:
        analyse(client, ["-"], Selection(), Settings())
