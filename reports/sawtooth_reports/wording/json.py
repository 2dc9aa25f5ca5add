"""Results as JSON: their fields, with words in place of those that are only there to be worded."""

from functools import singledispatch
from typing import Any

import msgspec
from msgspec.structs import asdict


@singledispatch
def json_form(value: Any) -> object:
    """What stands for a value in JSON. A type that has words registers its own form, beside them."""
    return asdict(value) if isinstance(value, msgspec.Struct) else value


def swapped(value: msgspec.Struct, **swaps: dict[str, object]) -> dict[str, object]:
    """The fields, with each that is named giving way to any number of others."""
    return {key: new for name, old in asdict(value).items() for key, new in swaps.get(name, {name: old}).items()}


def plain(value: object) -> Any:
    form = json_form(value)
    if isinstance(form, msgspec.Struct):
        return plain(form)
    if isinstance(form, dict):
        return {name: plain(field) for name, field in form.items()}
    return [plain(item) for item in form] if isinstance(form, list) else msgspec.to_builtins(form)


def as_json(result: msgspec.Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(plain(result))) + b"\n"
