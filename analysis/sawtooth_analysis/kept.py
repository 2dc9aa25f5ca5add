"""Each agent's conclusions, kept in the cache so that only those of agents whose tasks changed are drawn again."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from io import BytesIO
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct, structs

from sawtooth_analysis.advice.health import Concluded
from sawtooth_analysis.loading.cache import Cache
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection

_PLAIN = {
    *(("datetime", name) for name in ("datetime", "timedelta", "timezone")),
    ("zoneinfo", "ZoneInfo"),
    (__name__, "_struct"),
}


@contextmanager
def conclusions(cache: Cache, selection: Selection, options: Options) -> Iterator[dict[str, Concluded]]:
    """For the `kept` of a `health.report` with titles, on a period that does not end with the clock."""
    key, kept = ("conclusions", repr(selection), options), dict[str, Concluded]()
    with suppress(Exception):  # a missing or foreign entry raises errors of many kinds
        kept = unpack(cache.recall(key)["agents"])
    yield kept
    cache.keep(key, [("agents", pack(kept))])


def pack(value: object) -> bytes:
    _Writer(packed := BytesIO()).dump(value)
    return packed.getvalue()


def unpack(packed: bytes) -> Any:
    return _Reader(BytesIO(packed)).load()


class _Writer(pickle.Pickler):
    """Zones and structs would otherwise be made again by their libraries' private functions."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Struct):
            return _struct, (type(value), structs.asdict(value))
        return (ZoneInfo, (value.key,)) if isinstance(value, ZoneInfo) else NotImplemented


class _Reader(pickle.Unpickler):
    """A store may come from somebody else, so its cache can make our records and times, and call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _PLAIN:
            return super().find_class(module, name)
        found = super().find_class(module, name) if module.startswith("sawtooth_analysis.advice.") else None
        is_record = isinstance(found, type) and (issubclass(found, Struct) or is_dataclass(found))
        if is_record and found.__module__ == module:
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a conclusion")


def _struct(kind: type[Struct], fields: dict[str, object]) -> Struct:
    return kind(**fields)
