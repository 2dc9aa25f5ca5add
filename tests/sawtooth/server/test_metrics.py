"""`/metrics`, and the real server behind nginx with TLS."""

import re
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import pytest
import requests
from playwright.sync_api import expect, sync_playwright
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from building import START, agent, chats, sawing, trace
from launching import free_port, other_server, started, until
from receiving import trace_with_sdk
from sawtooth.server import metrics
from sawtooth_analysis import loading
from sawtooth_analysis.live import LiveAnalysis
from sawtooth_analysis.options import Options
from sawtooth_ingest.receiver import Tally
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store

TOKEN = "sixteen-characters"
DOCS = Path(__file__).parents[3] / "docs"


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {programs} on the path")


def samples(text):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name.removeprefix("sawtooth_"), *sample.labels.values()): sample.value for sample in found}


def fill(store):
    """`coder` compacts at 190k, `plain` has outcomes, and the other two have one task each."""
    tasks = [sawing(Random(seed), 190_000) for seed in range(5)]
    tasks += (agent(*chats(10_000, 20_000, out=1_000), name="plain", more={"task.success": n > 0}) for n in range(4))
    tasks += (agent(*chats(1_000, model="unheard-of"), name=name) for name in ('a "b" \\', "run-2"))
    store.add(to_rows([span for number, task in enumerate(tasks) for span in trace(task, at=3_600 * number)]))


def test_each_agents_figures_with_bounded_labels_and_no_analysis_at_a_scrape(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_AGENTS", 2)
    with Store(tmp_path) as store:
        fill(store)
        live = LiveAnalysis(store, Options(), UTC)
        collector = metrics.Metrics(store, live, Tally(), tuple)
        collector.refresh()
        [decision] = (own for own in live.current().whole.report.decisions if own.agent == "coder")
        store.add(
            to_rows(trace(agent(*chats(1_000), name="plain"), at=(datetime.now(UTC) - START).total_seconds())[1:])
        )
        with monkeypatch.context() as patch:
            patch.delattr(loading, "load")
            found = samples(generate_latest(collector).decode())
        collector.refresh()
        later = samples(generate_latest(collector).decode())
    plain = {name: value for (name, *labels), value in found.items() if labels == ["plain"]}
    assert plain == {
        "agent_cost_usd": pytest.approx(4 * (0.03 * 3 + 0.002 * 15)),
        "agent_cost_is_partial": 0,
        "agent_tasks": 4,
        "agent_running_tasks": 0,
        "agent_compactions": 0,
        "agent_judged_tasks": 4,
        "agent_success_ratio": 0.75,
    }
    assert {key[1:]: value for key, value in found.items() if key[0] == "agent_tasks"} == {("coder",): 5, ("plain",): 4, ("(other)",): 2}  # fmt: skip
    assert (("agent_cost_usd", "(other)") in found, found["agent_cost_is_partial", "(other)"]) == (False, 1)
    assert found["agent_trigger_tokens", "coder"] == pytest.approx(190_000, rel=0.02)
    assert found["agent_advised_trigger_tokens", "coder"] == decision.trigger_tokens < 180_000
    assert (found["agent_compactions", "coder"], found["agent_cached_ratio", "coder"] > 0.9) == (5, True)
    assert [found["agent_alerts", "coder", severity] for severity in ("warning", "critical")] == [1, 0]
    assert [sum(value for key, value in own.items() if key[0] == "agent_running_tasks") for own in (found, later)] == [0, 1]  # fmt: skip


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with Store(folder / ".sawtooth") as store:
        fill(store)
    (folder / "sawtooth.toml").write_text("[schedules.weekly]\ncron = '0 8 1 1 *'")
    with started(folder, "serve", "--behind-proxy", SAWTOOTH_TOKEN=TOKEN) as running:
        yield running


@pytest.mark.slow
@needs("promtool")
def test_promtool_accepts_the_metrics_which_need_the_token_and_are_all_in_the_manual(server):
    def scrape():
        return requests.get(f"{server.url}/metrics", headers={"Authorization": f"Bearer {TOKEN}"})

    assert requests.get(f"{server.url}/metrics").status_code == 401
    before = samples(scrape().text)["receiver_accepted_records_total",]
    requests.post(f"{server.url}/v1/traces", json={})
    requests.post(f"{server.url}/v1/traces", "text", auth=("", TOKEN))
    trace_with_sdk(server.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60)
    until(lambda: 'sawtooth_agent_tasks{agent="unknown_service' in scrape().text)
    reply = scrape()
    checked = subprocess.run(["promtool", "check", "metrics"], input=reply.content, capture_output=True)
    assert (checked.returncode, checked.stderr.strip()) == (0, b"")
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    found = samples(reply.text)
    assert found["receiver_accepted_records_total",] == before + 1
    assert [found["receiver_refused_requests_total", status] for status in ("401", "415", "503")] == [1, 1, 0]
    assert (found["agent_tasks", 'a "b" \\'], found["job_failed", "report 'weekly'"]) == (1, 0)
    assert [name for name, *_ in found if f"`{name}`" not in (DOCS / "teams.md").read_text()] == []


@pytest.mark.slow
@needs("nginx", "openssl", "chromium")
def test_a_browser_and_an_sdk_sign_in_behind_nginx_with_tls_set_up_as_the_manual_says(server, tmp_path, monkeypatch):
    subject = "-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"
    making = "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem", "-out", "cert.pem"
    subprocess.run([*making, *subject], cwd=tmp_path, check=True, capture_output=True)
    location = re.search(r"```nginx\n(.*?)```", (DOCS / "dashboard.md").read_text(), re.DOTALL)[1]
    folders = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    port, certificate = free_port(), str(tmp_path / "cert.pem")
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {folders} server {{"
        f" listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;"
        f" {location.replace('http://127.0.0.1:4318', server.url)} }} }}"
    )
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", certificate)  # where it is set, it overrules the SDK's own setting
    url = f"https://127.0.0.1:{port}"
    with other_server(tmp_path, ["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"], port), sync_playwright() as playwright:  # fmt: skip
        assert requests.get(url, verify=certificate).status_code == 401
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        tab = chromium.new_page(http_credentials={"username": "", "password": TOKEN}, ignore_https_errors=True)
        tab.goto(url)
        expect(tab.get_by_role("option", name="coder", exact=True).first).to_be_attached(
            timeout=60_000
        )  # it came over the WebSocket
        assert {own["name"]: own["secure"] for own in tab.context.cookies()}["sawtooth_socket"]

        def accepted():
            scraped = requests.get(f"{url}/metrics", auth=("", TOKEN), verify=certificate)
            return samples(scraped.text)["receiver_accepted_records_total",]

        before = accepted()
        trace_with_sdk(url, headers={"Authorization": f"Bearer {TOKEN}"}, certificate_file=certificate, timeout=60)
        assert accepted() == before + 1
