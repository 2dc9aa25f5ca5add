"""The list of prices in use: the one that genai-prices comes with, or a newer one that the user has downloaded."""

import json
import os
import re
from datetime import date
from functools import cache
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

import msgspec
from genai_prices.data_snapshot import DataSnapshot, get_snapshot
from genai_prices.types import _providers_from_raw
from genai_prices.units import UnitRegistry
from genai_prices.update_prices import DEFAULT_UPDATE_URL

from sawtooth_ingest.errors import InputError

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
def snapshot() -> DataSnapshot:
    if not _file().exists():
        return get_snapshot()
    return _parse(_file().read_bytes(), f"{_file()} is no price list. Delete it, or run `sawtooth prices --update`.")


def edition() -> Edition:
    providers = snapshot().providers
    models = [model for provider in providers for model in provider.models]
    dates = _CHECKED.findall(
        " ".join(entry.price_comments or "" for entries in (providers, models) for entry in entries)
    )
    file = str(_file()) if snapshot().from_auto_update else None
    return Edition(file, len(models), date.fromisoformat(max(dates)) if dates else None)


def update(url: str | None = None) -> None:
    """Downloads the list. Nothing else in the analysis reaches the network."""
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
    snapshot.cache_clear()


def _parse(content: bytes, complaint: str) -> DataSnapshot:
    """As genai-prices reads a download. It has no public way to read a file."""
    try:
        raw = json.loads(content)
        units, raw = (UnitRegistry(raw["units"]), raw["providers"]) if isinstance(raw, dict) else (None, raw)
        providers = _providers_from_raw(raw, units)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        providers = []
    if not any(provider.models for provider in providers):
        raise InputError(complaint)
    return DataSnapshot(providers, from_auto_update=True)
