"""A report as bytes, and back.

msgspec cannot tell the types of an alert's facts, and a pickle in a shared folder could run anything.
"""

from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from msgspec.structs import asdict

from sawtooth_analysis.advice.health import Report
from sawtooth_analysis.advice.policy.frameworks import FRAMEWORKS, Framework


def pack(report: Report) -> bytes:
    return msgspec.msgpack.encode(_tagged(report))


def unpack(packed: bytes) -> Report:
    report: Report = _restored(msgspec.msgpack.decode(packed))
    return report


def _tagged(value: object) -> object:
    """Each value that is no scalar or dict becomes a list: the name of what makes it again, and the arguments."""
    match value:
        case msgspec.Struct():
            return [_name(type(value)), _tagged(asdict(value))]
        case dict():
            return {key: _tagged(item) for key, item in value.items()}
        case list() | tuple():
            return [type(value).__name__, *map(_tagged, value)]
        case datetime():
            return ["time", value.replace(tzinfo=None).isoformat(), _tagged(value.tzinfo), value.fold]
        case tzinfo():
            return ["utc"] if value is UTC else ["zone", str(value)]
        case Framework():
            return ["framework", FRAMEWORKS.index(value)]
    return value.item() if isinstance(value, np.generic) else value


def _restored(value: object) -> Any:
    if isinstance(value, list):
        return _MAKERS[value[0]](*map(_restored, value[1:]))
    return {key: _restored(item) for key, item in value.items()} if isinstance(value, dict) else value


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _struct_makers(base: type[msgspec.Struct]) -> dict[str, Callable[..., object]]:
    makers: dict[str, Callable[..., object]] = {_name(base): lambda fields: base(**fields)}
    for kind in base.__subclasses__():
        makers |= _struct_makers(kind) if kind.__module__.startswith("sawtooth_analysis.") else {}
    return makers


_MAKERS: dict[str, Callable[..., object]] = {
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "time": lambda text, zone, fold: datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    "utc": lambda: UTC,
    "zone": ZoneInfo,
    "framework": FRAMEWORKS.__getitem__,
    **_struct_makers(msgspec.Struct),
}
