"""Updating the price list, from a server on loopback."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from building import agent, analyse, chat, task
from sawtooth_analysis import price_list

MODEL = {
    "id": "brand-new",
    "match": {"equals": "brand-new"},
    "price_comments": "Verified on 2027-02-03.",
    "prices": {"input_mtok": 2, "output_mtok": 8},
}
PROVIDER = {"id": "acme", "name": "Acme", "api_pattern": "acme", "model_match": {"starts_with": "brand"}}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.delenv("SAWTOOTH_PRICES", raising=False)
    (tmp_path / "list.json").write_text(json.dumps([PROVIDER | {"models": [MODEL]}]))
    (tmp_path / "page.html").write_text("<html>Sign in</html>")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
    price_list.forget()


def test_a_downloaded_list_is_used_and_a_failed_download_leaves_it(command, mirror):
    assert "came with Sawtooth" in command("prices")[1]
    assert price_list.downloaded() is None
    status, output, _ = command("prices", "--update", "--url", f"{mirror}/list.json")
    assert status == 0
    assert "has 1 model, and was last checked on 2027-02-03" in output
    assert price_list.downloaded() == Path("list.json").read_bytes()
    assert task(analyse(agent(chat(100_000, out=0, model="brand-new"))))["cost_usd"] == pytest.approx(0.2)

    for name, expected in (("page.html", 2), ("gone.json", 3)):
        status, _, errors = command("prices", "--update", "--url", f"{mirror}/{name}")
        assert (status, "unchanged" in errors) == (expected, True)
    assert Path("sawtooth-prices.json").read_text() == Path("list.json").read_text()


def test_an_old_download_gives_way_to_the_bundled_list_unless_it_is_named(command, mirror, monkeypatch):
    Path("sawtooth-prices.json").write_text(Path("list.json").read_text().replace("2027", "2024"))
    price_list.forget()
    assert "came with Sawtooth" in command("prices")[1]
    monkeypatch.setenv("SAWTOOTH_PRICES", "sawtooth-prices.json")
    price_list.forget()
    assert "has 1 model" in command("prices")[1]
