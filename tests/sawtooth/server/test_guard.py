"""The guard in front of a real Streamlit server. Run as a script, this file is that server."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect, sync_playwright
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from receiving import count, serving, trace_with_sdk
from sawtooth.server.guard import STREAMLIT_OPTIONS, Guard, check_exposure
from sawtooth_ingest import receiver
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.store import Store

TOKEN = "correct:horse-battery"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
OUTBOUND = "The server tried to reach"


def page():
    import streamlit as st

    st.download_button("Download", "confidential", "report.txt")
    if upload := st.file_uploader("Upload"):
        st.text(f"Received {upload.read().decode()}")


def forbid_other_hosts(event, arguments):
    if event not in ("socket.connect", "socket.getaddrinfo"):
        return
    address = arguments[1] if event == "socket.connect" else arguments
    if address[0] != "127.0.0.1":
        print(OUTBOUND, arguments, flush=True)
        raise PermissionError


def serve(folder, port):
    import streamlit as st

    sys.addaudithook(forbid_other_hosts)
    guard = Middleware(Guard, allowed_hosts=check_exposure("127.0.0.1", TOKEN, False), token=TOKEN)
    app = st.App(page, routes=receiver.Receiver(Store(Path(folder))).routes(), middleware=[guard])
    app.run(config=STREAMLIT_OPTIONS | {"server.address": "127.0.0.1", "server.port": int(port)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("guarded")


@pytest.fixture(scope="module")
def url(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, __file__, folder, str(port)],
            stdout=output,
            stderr=output,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
    try:
        while not is_listening(port):
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()
    for unwanted in (TOKEN, OUTBOUND, "Traceback"):
        assert unwanted not in log.read_text()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def status(url, headers, method="GET"):
    return requests.request(method, url, headers=headers, timeout=30).status_code


def socket_status(url, headers):
    try:
        with connect(f"ws{url.removeprefix('http')}/_stcore/stream", additional_headers=headers, proxy=None):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


@contextmanager
def guarded(host, token=None, behind_proxy=False):
    """A plain page on loopback, guarded as if it listened on `host`."""
    allowed_hosts = check_exposure(host, token, behind_proxy)
    with serving(Guard(PlainTextResponse("hello"), allowed_hosts=allowed_hosts, token=token)) as url:
        yield url


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "traces.example", "localhost.example"])
def test_any_address_but_loopback_needs_a_token_or_a_proxy(host):
    with pytest.raises(InputError, match="Set a token"):
        check_exposure(host, None, False)
    assert check_exposure(host, TOKEN, False) is None
    assert check_exposure(host, None, True) is None


@pytest.mark.parametrize("token", ["", "hunter2", "long enough but spaced", "pässwörter-sind-lang"])
def test_a_weak_or_unsendable_token_is_refused(token):
    with pytest.raises(InputError, match="at least 16 ASCII"):
        check_exposure("127.0.0.1", token, False)


def test_a_refused_sender_is_logged(caplog):
    with guarded("127.0.0.1", TOKEN) as url:
        assert status(f"{url}/v1/traces", {}, "POST") == 401
    assert "'/v1/traces' answered 401" in caplog.text


def test_on_loopback_only_local_names_are_answered():
    with guarded("127.0.0.1") as url:
        for host in ("localhost", "LOCALHOST:80", "127.0.0.1:9", "[::1]:9", "host.docker.internal:4318"):
            assert status(url, {"Host": host}) == 200
        for host in ("rebound.example", "localhost.example", "localhost:80@a.example", "localhost/x", ""):
            assert status(url, {"Host": host}) == 403


@pytest.mark.parametrize("exposure", [("0.0.0.0", TOKEN, False), ("127.0.0.1", None, True)])
def test_a_server_meant_for_others_answers_any_name_but_no_other_site(exposure):
    with guarded(*exposure) as url:
        headers = BEARER | {"Host": "traces.example"}
        assert status(url, headers | {"Origin": "https://traces.example"}) == 200
        assert status(url, headers | {"Origin": "https://other.example"}) == 403


def test_other_sites_may_link_but_not_embed():
    with guarded("localhost") as url:
        for destination, expected in (("document", 200), ("iframe", 403), ("script", 403), ("image", 403)):
            assert status(url, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}) == expected


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/"),
        ("GET", "/_stcore/health"),
        ("GET", "/media/report.txt"),
        ("PUT", "/_stcore/upload_file/session/file"),
        ("POST", "/_stcore/agent/interact"),
        ("POST", "/v1/traces"),
    ],
)
@pytest.mark.slow
def test_the_token_guards_every_route(url, method, path):
    assert status(url + path, {}, method) == 401
    assert status(url + path, BEARER, method) != 401


@pytest.mark.slow
def test_a_wrong_token_is_refused_however_it_is_sent(url):
    for header in (
        f"Bearer {TOKEN[:-1]}",
        f"Bearer {TOKEN}x",
        "Bearer",
        "Bearer é",
        "Basic é",
        "Basic a",
        TOKEN,
    ):
        assert status(url, {"Authorization": header}) == 401
    assert requests.get(url, auth=(TOKEN, "")).status_code == 401
    assert requests.get(url, auth=("anyone", TOKEN)).status_code == 200


@pytest.mark.slow
def test_the_sdk_delivers_only_with_the_token(url, folder):
    trace_with_sdk(url)
    trace_with_sdk(url, headers=BEARER)
    with Store(folder) as store:
        assert count(store) == 1
    assert "Bearer" in requests.post(f"{url}/v1/traces", json={}).json()["message"]


@pytest.mark.slow
def test_the_websocket_needs_the_token_and_our_own_origin(url):
    assert socket_status(url, BEARER | {"Origin": url}) == 101
    assert socket_status(url, {"Origin": url}) == 403
    for origin in ("https://other.example", "http://127.0.0.1:1", "null", "http://["):
        assert socket_status(url, BEARER | {"Origin": origin}) == 403


@pytest.mark.slow
def test_the_cookie_from_a_page_opens_the_websocket_and_nothing_else(url):
    assert "Set-Cookie" not in requests.get(url, headers={"Accept": "text/html"}).headers
    header = requests.get(url, headers=BEARER | {"Accept": "text/html"}).headers["Set-Cookie"]
    assert "HttpOnly; SameSite=Strict" in header
    assert TOKEN not in header
    cookie = header.partition(";")[0]
    assert socket_status(url, {"Cookie": cookie}) == 101
    assert socket_status(url, {"Cookie": cookie[:-1]}) == 403
    assert status(url, {"Cookie": cookie}) == 401


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_browser_with_the_password_can_upload_and_download(url):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        tab = browser.new_page(http_credentials={"username": "", "password": TOKEN})
        tab.goto(url)
        upload = {"name": "a.txt", "mimeType": "text/plain", "buffer": b"three spans"}
        tab.locator("input[type=file]").set_input_files(upload)
        expect(tab.get_by_text("Received three spans")).to_be_visible(timeout=30_000)
        with tab.expect_download() as download:
            tab.get_by_role("button", name="Download").click()
        assert download.value.path().read_text() == "confidential"
        assert status(download.value.url, {}) == 401


if __name__ == "__main__":
    serve(*sys.argv[1:])
