"""Decides who may reach the server: ASGI middleware in front of the dashboard and the receiver."""

import base64
import hmac
import ipaddress
import re
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.receiver import Tally, refusal

# Together with the guard, these keep Streamlit from contacting any other host.
STREAMLIT_OPTIONS = {
    "browser.gatherUsageStats": False,
    "logger.hideWelcomeMessage": True,  # on a wildcard address, the banner asks the internet for ours
    "server.headless": True,
}

# Names that no outside site can point at us. The last is how a container reaches its host.
_LOCAL_NAMES = frozenset({"localhost", "127.0.0.1", "::1", "host.docker.internal"})
_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(:[0-9]+)?", re.IGNORECASE)
_TOKEN = re.compile(r"[!-~]{16,}")
_COOKIE = "sawtooth_socket"


def check_exposure(host: str, token: str | None, behind_proxy: bool) -> frozenset[str] | None:
    """Refuses an unsafe way to listen. Returns the `allowed_hosts` for the guard; None allows any."""
    if token is not None and not _TOKEN.fullmatch(token):
        raise InputError(
            "The token must have at least 16 ASCII characters and no spaces. `openssl rand -hex 16` makes a good one."
        )
    if behind_proxy:
        return None
    if _is_loopback(host):
        return _LOCAL_NAMES | {host.lower()}
    if token is None:
        raise InputError(
            f"Listening on {host!r} would show your traces to anyone who can reach this machine. "
            "Set a token, or state that the server is behind a proxy that does the authentication."
        )
    return None


class Guard:
    def __init__(
        self, app: ASGIApp, *, allowed_hosts: Collection[str] | None, token: str | None, tally: Tally | None = None
    ) -> None:
        self._app, self._tally = app, tally or Tally()
        self._allowed_hosts = allowed_hosts
        self._token = None if token is None else token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        if reason := self._wrong_host(request.headers) or _other_site(request.headers):
            return await _refusal(request, 403, reason, self._tally)(scope, receive, send)
        if self._token is not None:
            if not _is_authorised(request, self._token):
                reason = "Send the token as `Authorization: Bearer`, or in a browser as the password."
                return await _refusal(request, 401, reason, self._tally)(scope, receive, send)
            if "text/html" in request.headers.get("accept", ""):
                send = _with_cookie(send, _socket_key(self._token), secure=scope["scheme"] == "https")
        return await self._app(scope, receive, send)

    def _wrong_host(self, headers: Headers) -> str | None:
        """A site that points its own name at this machine passes for same-origin, but not for our Host."""
        if not (host := _HOST.fullmatch(headers.get("host", ""))):
            return "The Host header is missing or malformed."
        if self._allowed_hosts is not None and host[1].strip("[]").lower() not in self._allowed_hosts:
            return f"This server answers only to {', '.join(sorted(self._allowed_hosts))}."
        return None


def _other_site(headers: Headers) -> str | None:
    # Exact, port included: on any other Origin, Streamlit asks an outside host for this machine's address.
    if headers.get("origin") not in (None, f"http://{headers['host']}", f"https://{headers['host']}"):
        return "The Origin header differs from Host. A proxy must pass Host on unchanged, with its port."
    # Images, scripts and frames carry no Origin. Following a link to the dashboard is fine.
    is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if is_foreign and headers.get("sec-fetch-dest") != "document":
        return "Other sites may link to this server, but not load from it."
    return None


def has_token(headers: Headers, token: bytes) -> bool:
    return hmac.compare_digest(_offered_token(headers), token)


def _is_authorised(request: HTTPConnection, token: bytes) -> bool:
    if has_token(request.headers, token):
        return True
    # Not every browser repeats the password when it opens a WebSocket, but all send cookies.
    return request.scope["type"] == "websocket" and hmac.compare_digest(
        request.cookies.get(_COOKIE, "").encode(), _socket_key(token).encode()
    )


def _offered_token(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    match scheme.lower():
        case "bearer":
            return credentials.strip().encode()
        case "basic":
            try:
                return base64.b64decode(credentials).partition(b":")[2]
            except ValueError:
                pass
    return b""


def _socket_key(token: bytes) -> str:
    return hmac.new(token, _COOKIE.encode(), "sha256").hexdigest()


def _with_cookie(send: Send, value: str, *, secure: bool) -> Send:
    cookie = f"{_COOKIE}={value}; Path=/; HttpOnly; SameSite=Strict{'; Secure' if secure else ''}"

    async def send_with_cookie(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).append("Set-Cookie", cookie)
        await send(message)

    return send_with_cookie


def _refusal(request: HTTPConnection, status: int, reason: str, tally: Tally) -> ASGIApp:
    if request.scope["type"] == "websocket":
        return WebSocketClose()  # before the handshake, this is a 403
    is_otlp = request.scope["path"].startswith("/v1/")
    tally.refused[status] += is_otlp
    response = refusal(request, status, reason) if is_otlp else PlainTextResponse(reason, status)
    if status == 401:
        response.headers["WWW-Authenticate"] = 'Basic realm="Sawtooth"'
    return response


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
