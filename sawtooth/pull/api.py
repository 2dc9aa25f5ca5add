"""JSON over HTTP, with patience. No error quotes a header or a reply, since either may hold a credential."""

import os
from base64 import b64encode
from collections.abc import Collection
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.values import parse_json

RETRIES, BACKOFF_SECONDS = 6, 1.0  # the waits double, and come to about a minute
_LONGEST_WAIT_SECONDS = 120  # that a Retry-After is followed for
_TIMEOUT_SECONDS = (10, 120)  # to connect, and of silence
_PASSING = (429, 500, 502, 503, 504)


class PullError(OSError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Cursors:
    """Those that one listing has followed."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def follow(self, cursor: str) -> str | None:
        """None at the end of the list."""
        if cursor in self._seen:
            # As for a cursor that is refused, the next pull starts the list again.
            raise PullError("Its pages go round in a circle. A proxy may be dropping or caching the query.", 400)
        if cursor:
            self._seen.add(cursor)
        return cursor or None


def bearer(variable: str) -> str | None:
    token = os.environ.get(variable, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{variable} holds a character that no key has. Copy the key again.")
    return f"Bearer {token}" if token else None


def basic(user_variable: str, password_variable: str) -> str | None:
    user, password = (os.environ.get(name, "").strip() for name in (user_variable, password_variable))
    return f"Basic {b64encode(os.fsencode(f'{user}:{password}')).decode()}" if user and password else None


def _session(passing: Collection[int]) -> requests.Session:
    retry = Retry(
        total=RETRIES,
        connect=min(RETRIES, 2),
        read=min(RETRIES, 2),
        other=0,
        backoff_factor=BACKOFF_SECONDS,
        status_forcelist=passing,
        allowed_methods=None,  # every request here only reads
        retry_after_max=_LONGEST_WAIT_SECONDS,
        raise_on_status=False,
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


class Api:
    def __init__(self, url: str, authorization: str | None, variables: str) -> None:
        """`variables` names those that the credentials come from."""
        self._url, self._authorization, self._variables = url.rstrip("/"), authorization, variables
        self._session, self._hasty_session = _session(_PASSING), _session(set(_PASSING) - {500})

    def ask(self, path: str, holding: str | None, body: Any = None, *, retry_500: bool = True, **query: Any) -> Fields:
        """A GET, or a POST of `body`. A reply without the field `holding` is not from the backend."""
        try:
            reply = (self._session if retry_500 else self._hasty_session).request(
                "POST" if body else "GET",
                self._url + path,
                params=query,
                json=body,
                auth=self._sign,
                timeout=_TIMEOUT_SECONDS,
                allow_redirects=False,
            )
        except requests.exceptions.SSLError:
            raise PullError(
                f"No secure connection to {self._url} could be made. For a private authority, set REQUESTS_CA_BUNDLE."
            ) from None
        except requests.RequestException:
            raise PullError(f"{self._url} cannot be reached, or stopped answering.") from None
        if (status := reply.status_code) != 200:
            raise PullError(f"{self._url}{path} answered with HTTP status {status}. {self._advice(status)}", status)
        foreign = f"{self._url}{path} did not answer as this kind of backend does. Check `url` and `kind`."
        if reply.headers.get("Content-Type", "").startswith("text/html"):
            raise PullError(foreign, 404)  # a web app answers so for any path that it lacks
        try:
            found = parse_json(reply.content)
        except (ValueError, RecursionError):
            raise PullError(f"The reply of {self._url}{path} was cut short, or is not JSON.", 200) from None
        if not isinstance(found, dict) or (holding and holding not in found):
            raise PullError(foreign, 200)
        return Fields(found)

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._authorization:
            request.headers["Authorization"] = self._authorization
        return request

    def _advice(self, status: int) -> str:
        if status in (401, 403):
            return f"{'Check' if self._authorization else 'Set'} {self._variables}."
        if status in _PASSING:
            return f"It was asked {RETRIES + 1} times."
        if 300 <= status < 400:
            return "Set `url` to the address that it redirects to."
        return "Check `url` and `project`, and that the server is a recent release."
