"""What a captured model reply asked for: tool calls, and the provider's own compaction."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from typing import Any

from sawtooth_ingest.dialects import values
from sawtooth_ingest.dialects.group import Cells
from sawtooth_ingest.dialects.prompts import Part
from sawtooth_ingest.schema import Role
from sawtooth_ingest.span import Attributes

_MAX_DEPTH = 12
_CALL_TYPES = ("tool_call", "tool-call", "tool_use", "function_call")
_CALL_HOLDERS = ("tool_calls", "toolCalls", "functionCall", "function_call", "toolUse")
_FLATTENED = re.compile(
    r"(?:llm\.output_messages\.(\d+)\.message|gen_ai\.completion\.(\d+))"
    r"\.tool_calls\.(\d+)\.(?:tool_call\.)?(?:function\.)?(id|name|arguments)"
)


def is_flattened_call(key: str) -> bool:
    return _FLATTENED.fullmatch(key) is not None


def unflatten(attributes: Attributes, keys: list[str]) -> Attributes:
    """The reply of an emitter that writes each field of each tool call as an attribute."""
    calls: dict[tuple[int, ...], Attributes] = defaultdict(dict)
    for key in keys:
        if found := _FLATTENED.fullmatch(key):
            *position, name = filter(None, found.groups())
            calls[tuple(map(int, position))][name] = attributes[key]
    return {"tool_calls": [calls[position] for position in sorted(calls)]}


def describe_reply(reply: Any) -> Cells:
    """Every provider and framework nests its reply differently, so this looks for the parts at any depth."""
    row: Cells = {}
    requested: dict[object, Cells] = {}
    for holder, part in nested_objects(values.structured(reply)):
        if part.get("type") == "compaction":
            # Anthropic leaves the content null when it could not compact. OpenAI's item has no such field.
            row["compaction_kind"] = None if part.get("content", "") is None and not part.get("id") else "summary"
        elif holder in _CALL_HOLDERS or part.get("type") in _CALL_TYPES or "toolCallId" in part:
            call = _tool_call(part)
            if call["tool"]:
                # LangChain lists each call in two or three forms.
                requested.setdefault(call["tool_call_id"] or len(requested), call)
    return row | {"requested_tools": list(requested.values()) or None}


def last_tool_calls(prompt: list[Part]) -> list[Cells] | None:
    """What the reply before this prompt asked for, as the prompt repeats it."""

    def is_reply(part: Part) -> bool:
        return part.role in (Role.ASSISTANT, Role.CALL)

    def describe(call: Part) -> Cells:
        id_, name = (text.encode(errors="replace").decode() for text in (call.call_id, call.tool))
        return _tool_call({"id": id_, "name": name, "arguments": call.body or None})

    reply = takewhile(is_reply, dropwhile(lambda part: not is_reply(part), reversed(prompt)))
    return [describe(part) for part in reply if part.role is Role.CALL and part.tool][::-1] or None


def nested_objects(value: Any, holder: str = "", depth: int = 0) -> Iterator[tuple[str, Attributes]]:
    """Each object at any depth, with the key that holds it. A tool's arguments are left out."""
    if depth > _MAX_DEPTH:
        return
    if isinstance(value, list):
        for item in value:
            yield from nested_objects(item, holder, depth + 1)
    elif isinstance(value, dict):
        yield holder, value
        for key, item in value.items():
            if isinstance(item, (dict, list)) and key not in ("arguments", "args", "input"):
                yield from nested_objects(item, key, depth + 1)


def _tool_call(part: Attributes) -> Cells:
    part = part | part["function"] if isinstance(part.get("function"), dict) else part

    def first(*keys: str) -> Any:
        return next((part[key] for key in keys if part.get(key) is not None), None)

    arguments = values.arguments(first("arguments", "args", "input"))
    return {
        "tool_call_id": values.text(first("call_id", "id", "toolUseId", "toolCallId")),
        "tool": values.text(first("name", "toolName")),
        "arguments_hash": None if arguments is None else values.fingerprint(arguments),
    }
