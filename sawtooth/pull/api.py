"""JSON over HTTP, with patience. No error quotes a header or a reply, since either may hold a credential."""

import os
from base64 import b64encode
from typing import Any

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats.fields import Fields

RETRIES, BACKOFF_SECONDS = 6, 1.0  # the waits double, and come to about a minute
_LONGEST_WAIT_SECONDS = 120  # that a Retry-After is followed for
_TIMEOUT_SECONDS = (10, 120)  # to connect, and of silence
_PASSING = (429, 500, 502, 503, 504)


class PullError(OSError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def bearer(variable: str) -> str | None:
    token = os.environ.get(variable, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{variable} holds a character that no key has. Copy the key again.")
    return f"Bearer {token}" if token else None


def basic(user_variable: str, password_variable: str) -> str | None:
    user, password = (os.environ.get(name, "").strip() for name in (user_variable, password_variable))
    return f"Basic {b64encode(os.fsencode(f'{user}:{password}')).decode()}" if user and password else None


class Api:
    def __init__(self, url: str, authorization: str | None, variables: str) -> None:
        """`variables` names those that the credentials come from."""
        self._url, self._authorization, self._variables = url.rstrip("/"), authorization, variables
        retry = Retry(
            total=RETRIES,
            connect=min(RETRIES, 2),
            read=min(RETRIES, 2),
            other=0,
            backoff_factor=BACKOFF_SECONDS,
            status_forcelist=_PASSING,
            allowed_methods=None,  # every request here only reads
            retry_after_max=_LONGEST_WAIT_SECONDS,
            raise_on_status=False,
        )
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retry))

    def ask(self, path: str, holding: str | None, body: Any = None, **query: Any) -> Fields:
        """A GET, or a POST of `body`. A reply without the field `holding` is not from the backend."""
        try:
            reply = self._session.request(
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
        try:
            found = Fields(msgspec.json.decode(reply.content, type=dict))
            if holding is None or found.has(holding):
                return found
        except (ValueError, RecursionError):
            pass
        raise PullError(f"{self._url}{path} did not answer as this kind of backend does. Check `url` and `kind`.", 200)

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
