"""The list of prices in use: the one that genai-prices comes with, or a newer one that the user has downloaded.

That library is slow to import, and a report that was kept needs no prices.
"""

from __future__ import annotations

import json
import os
import re
from datetime import date
from decimal import Decimal
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.request import Request, urlopen

import msgspec

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.version import digest

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot

MAX_BYTES = 32 << 20
_TIMEOUT_SECONDS = 30
# The list has no date of its own, but its comments say when rates were looked up.
_CHECKED = re.compile(r"(?:verified|checked)\D{0,12}(20\d\d-(?:0\d|1[0-2])-[0-3]\d)", re.IGNORECASE)


class Edition(msgspec.Struct, frozen=True):
    file: str | None  # None for the bundled list
    models: int
    last_checked: date | None


def _file() -> Path:
    return Path(os.environ.get("SAWTOOTH_PRICES") or "sawtooth-prices.json")


@cache
def downloaded() -> bytes | None:
    return _file().read_bytes() if _file().exists() else None


@cache
def snapshot() -> DataSnapshot:
    from genai_prices.data_snapshot import get_snapshot

    if (content := downloaded()) is None:
        return get_snapshot()
    own = _parse(content, f"{_file()} is no price list. Delete it, or run `sawtooth prices --update`.")
    # An upgrade brings a newer list than an old download. One that the user names is meant to hold.
    checked = None if os.environ.get("SAWTOOTH_PRICES") else _last_checked(own)
    return get_snapshot() if checked and checked < (_last_checked(get_snapshot()) or checked) else own


def version() -> str:
    """Of the user's own list. The bundled one comes with a library."""
    return digest([downloaded(), bool(os.environ.get("SAWTOOTH_PRICES"))])


def forget() -> None:
    """The file is read again at the next use."""
    downloaded.cache_clear()
    snapshot.cache_clear()


def edition() -> Edition:
    file = str(_file()) if snapshot().from_auto_update else None
    return Edition(file, sum(len(provider.models) for provider in snapshot().providers), _last_checked(snapshot()))


def _last_checked(prices: DataSnapshot) -> date | None:
    models = [model for provider in prices.providers for model in provider.models]
    comments = (entry.price_comments or "" for entries in (prices.providers, models) for entry in entries)
    dates = _CHECKED.findall(" ".join(comments))
    return date.fromisoformat(max(dates)) if dates else None


def update(url: str | None = None) -> None:
    """Downloads the list. Nothing else in the analysis reaches the network."""
    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    url = url or DEFAULT_UPDATE_URL
    if not url.startswith(("https://", "http://")):
        raise InputError(f"{url} is not the address of a price list. Write it like {DEFAULT_UPDATE_URL}.")
    try:
        with urlopen(Request(url, headers={"User-Agent": "sawtooth"}), timeout=_TIMEOUT_SECONDS) as response:
            content = response.read(MAX_BYTES)
    except (OSError, ValueError, HTTPException) as error:
        raise OSError(f"The prices could not be fetched ({error}). The list in use is unchanged.") from None
    _parse(content, f"That address gave no price list of up to {MAX_BYTES >> 20} MB. The list in use is unchanged.")
    draft = _file().with_name(f"{_file().name}.draft")
    draft.write_bytes(content)
    draft.replace(_file())
    forget()


def _parse(content: bytes, complaint: str) -> DataSnapshot:
    """genai-prices has no public way to read a file, so this builds its public types."""
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelPrice, Provider, TieredPrices
    from pydantic import ConfigDict, TypeAdapter

    rates = TypeAdapter(dict[str, Decimal | TieredPrices | None])

    def typed(entry: dict[str, Any]) -> dict[str, Any]:
        entry.pop("extractors", None)  # they read providers' responses, which we never do
        if isinstance(entry.get("prices"), dict):
            entry["prices"] = ModelPrice(**rates.validate_python(entry["prices"]))
        return entry

    adapter = TypeAdapter(list[Provider], config=ConfigDict(arbitrary_types_allowed=True))
    try:
        raw = json.loads(content, object_hook=typed)
        providers = adapter.validate_python(raw["providers"] if isinstance(raw, dict) else raw)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        providers = []
    if not any(provider.models for provider in providers):
        raise InputError(complaint)
    return DataSnapshot(providers, from_auto_update=True)
