"""A captured prompt as a flat list of parts, whichever provider's or framework's shape it came in.

Two instrumentations of one request must give the same parts. Thinking, cache markers and message ids are left out,
because they come and go without any edit to the history.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from sawtooth_ingest.dialects import values
from sawtooth_ingest.schema import Role
from sawtooth_ingest.span import Attributes, Span

_MAX_DEPTH = 8
_MAX_MASK_CHARS = 80
_SPEAKERS = {"system": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
_ROLES = _SPEAKERS | {
    "developer": Role.SYSTEM,
    "human": Role.USER,
    **dict.fromkeys(("ai", "aimessagechunk", "model"), Role.ASSISTANT),
    **dict.fromkeys(("tool", "function", "tool-response"), Role.RESULT),
}
# A part says what it is by its `type` or, for Gemini and Bedrock, by the one key that holds it.
_CALL = re.compile(r"(\w+_)?(tool[_-]?(call|use)|call)|functionCall|toolUse")
_RESULT = re.compile(r"(\w+_)?(tool[_-]?result|call_(response|output))|function_?[rR]esponse|toolResult")
_HOLDERS = ("functionCall", "function_call", "toolUse", "functionResponse", "function_response", "toolResult")
_MEDIA = re.compile(r"(input_)?(image|audio|video|file|document|blob|uri|binary)([_-]url)?|(inline|file)_?[dD]ata")
_CALL_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "id")
_REDACTED = re.compile(r"\W{0,3}_*(redacted|scrubbed|masked)(\b.{0,60}[\]>)]|\W{0,3}_*)|\*{3,}", re.IGNORECASE)
_FLATTENED = re.compile(r"(llm\.input_messages|gen_ai\.prompt|llm\.tools|llm\.request\.functions)\.(\d{1,6})\.(.+)")
_WRAPPERS = frozenset(("message", "message_content", "tool_call", "tool"))
EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


class Part(msgspec.Struct, gc=False):
    role: Role
    body: Any  # a text, or the structured arguments, result or definitions
    call_id: str = ""
    tool: str = ""
    is_media: bool = False


class UnusableError(Exception):
    """The span has content, but not the whole prompt. The argument is a value of the column `content_gap`."""


Readers = Sequence[Callable[[Span], Any]]


def is_flattened(key: str) -> bool:
    return _FLATTENED.fullmatch(key) is not None


def read_prompt(span: Span, flattened: list[str], *, prompt: Readers, system: Readers, tools: Readers) -> list[Part]:
    """The parts from the first source that has them all. Empty if the span has no content."""
    flat = _unflatten(span.attributes, flattened)
    flat_messages = flat.get("llm.input_messages") or flat.get("gen_ai.prompt")
    parts = _first_whole(
        *(lambda read=read: _request(read(span)) for read in prompt),
        lambda: _whole_flattened(flat_messages, span, flattened),
        lambda: _request(_from_events(span)),
    )
    if not parts:
        return []
    shown = [values.as_text(part.body) for part in parts if part.role is Role.SYSTEM]
    if stated := next(filter(None, (read(span) for read in system)), None):
        parts[:0] = _instructions(stated, shown)
    elif not shown:
        parts[:0] = [part for part in _messages((flat_messages or [])[:1], 0) if part.role is Role.SYSTEM]
    if all(part.role is not Role.TOOLS for part in parts):
        stated = next(filter(None, (read(span) for read in tools)), None)
        if definitions := stated or flat.get("llm.tools") or flat.get("llm.request.functions"):
            parts.insert(0, Part(Role.TOOLS, definitions))
    return _as_the_model_saw(parts)


def _instructions(stated: Any, shown: list[str]) -> list[Part]:
    """Some emitters repeat the instructions in a system message. Others put something else there, such as a summary."""
    try:
        parts = _content(values.structured(stated), Role.SYSTEM, 0)
    except UnusableError:
        if shown:
            return []
        raise
    texts = [(part, values.as_text(part.body).strip()) for part in parts]
    return [part for part, text in texts if not any(text in other or (other and other in text) for other in shown)]


def _first_whole(*attempts: Callable[..., list[Part]]) -> list[Part]:
    failure = None
    for attempt in attempts:
        try:
            if parts := attempt():
                return parts
        except UnusableError as error:
            failure = failure or error
    if failure:
        raise failure
    return []


def _as_the_model_saw(parts: list[Part]) -> list[Part]:
    history = [part for part in parts if part.role >= Role.USER]
    roles = [part.role for part in history]
    if not history or (roles[0] is Role.RESULT and Role.CALL not in roles and Role.ASSISTANT not in roles):
        raise UnusableError("partial")
    if Role.SUMMARY in roles:
        # A client may resend the whole history, of which the provider ignores all before its own summary.
        last = len(roles) - 1 - roles[::-1].index(Role.SUMMARY)
        if set(roles[:last]) - {Role.USER}:
            return [part for part in parts if part.role < Role.USER] + history[last:]
    return parts


def _decoded(value: Any) -> Any:
    value = values.structured(value)
    if isinstance(value, str):
        _check_shown(value)
        if value.lstrip()[:1] in ("{", "["):
            raise UnusableError("cut")
    return value


def _check_shown(text: Any) -> None:
    if text is None or (isinstance(text, str) and len(text) <= _MAX_MASK_CHARS and _REDACTED.fullmatch(text)):
        raise UnusableError("redacted")


def _request(value: Any) -> list[Part]:
    """A list of messages, or a whole request that holds one."""
    value = _decoded(value)
    if not isinstance(value, dict):
        return list(_messages(value, 0)) if isinstance(value, list) else []
    messages = _first(value, "messages", "contents", "input")
    if isinstance(messages, str) and "messages" not in value:
        messages = [{"role": "user", "content": messages}]
    parts = list(_messages(messages, 0)) if isinstance(messages, list) else []
    if parts and _first(value, "previous_response_id", "conversation"):
        raise UnusableError("partial")
    settings = value | value["config"] if isinstance(value.get("config"), dict) else value
    system = _first(settings, "system", "instructions", "system_instruction", "systemInstruction")
    tools = [Part(Role.TOOLS, settings["tools"])] if settings.get("tools") else []
    return parts and [*tools, *_content(system, Role.SYSTEM, 0), *parts]


def _messages(messages: list[Any], depth: int) -> Iterator[Part]:
    for message in messages:
        if isinstance(message, list) and depth < _MAX_DEPTH:
            yield from _messages(message, depth + 1)  # LangChain sends a batch of one
        elif isinstance(message, dict):
            yield from _message(message)
        else:
            raise UnusableError("unreadable")


def _message(message: Attributes) -> list[Part]:
    match message.get("parts"):  # a short cut for the commonest message
        case [part] if type(part) is dict and part.get("type") == "text" and type(text := part.get("content")) is str:
            if len(text) > _MAX_MASK_CHARS and (speaker := _SPEAKERS.get(str(message.get("role")))):
                return [Part(speaker, text)]
    if isinstance(serialised := _first(message, "kwargs", "data"), dict):
        message = message | serialised
    role = _ROLES.get(str(_first(message, "role", "type")).lower())
    if role is None:
        if "type" not in message or "role" in message:
            raise UnusableError("unreadable")
        return _content(message, Role.USER, 0)  # an item of OpenAI's Responses API
    content = _first(message, "parts", "contents", "content")
    if role is Role.RESULT:
        if isinstance(content, dict) and content.get("type") == "function":
            return [Part(Role.TOOLS, content)]  # as Langfuse lists them
        if not (isinstance(content, list) and any(_RESULT.fullmatch(_sort(part)) for part in content)):
            return [_result(content or "", _call_id(message, "tool_call_id"))]
    elif role is Role.USER and not content and content != "":
        raise UnusableError("redacted")
    parts = _content(content, role, 0)
    if isinstance(calls := message.get("tool_calls"), list):
        listed = {part.call_id for part in parts if part.call_id}  # LangChain lists each call twice
        parts += [call for call in (_call(c) for c in calls if isinstance(c, dict)) if call.call_id not in listed]
    return parts


def _content(content: Any, role: Role, depth: int) -> list[Part]:
    if isinstance(content, str):
        _check_shown(content)
        return [Part(role, content)] if content else []
    if depth > _MAX_DEPTH:
        raise UnusableError("unreadable")
    if isinstance(content, list):
        return [part for item in content for part in _content(item, role, depth + 1)]
    if not isinstance(content, dict) or content.get("thought"):
        return []
    sort = _sort(content)
    if sort in ("text", "input_text", "output_text"):
        _check_shown(text := _first(content, "content", "text"))
        return _content(text, role, depth + 1)
    if sort == "parts":
        return _content(content["parts"], role, depth + 1)
    part = content[sort] if sort in _HOLDERS and isinstance(content.get(sort), dict) else content
    if sort == "compaction":
        body = _first(part, "content", "encrypted_content")
        return [Part(Role.SUMMARY, body or "", is_media=not part.get("content"))]
    if _RESULT.fullmatch(sort):
        return [_result(_first(part, "response", "result", "output", "content") or "", _call_id(part, *_CALL_IDS))]
    if _CALL.fullmatch(sort):
        return [_call(part)]
    return [Part(role, part, is_media=True)] if _MEDIA.fullmatch(sort) else []


def _sort(part: Any) -> str:
    if not isinstance(part, dict):
        return ""
    if isinstance(stated := part.get("type"), str):
        return stated[:80]
    held = (key for key, value in part.items() if isinstance(key, str) and value is not None)
    return next((key for key in held if key in ("text", "parts", *_HOLDERS) or _MEDIA.fullmatch(key)), "")


def _call(part: Attributes) -> Part:
    part = part | part["function"] if isinstance(part.get("function"), dict) else part
    tool = values.text(_first(part, "name", "toolName")) or ""
    return Part(Role.CALL, _first(part, "arguments", "args", "input") or "", _call_id(part, *_CALL_IDS), tool)


def _result(body: Any, call_id: str) -> Part:
    if isinstance(body, list) and len(body) == 1 and _sort(body[0]) == "text":
        body = _first(body[0], "text", "content") or ""
    _check_shown(body)
    return Part(Role.RESULT, body, call_id)


def _call_id(holder: Attributes, *keys: str) -> str:
    return values.text(_first(holder, *keys)) or ""


def _first(holder: Attributes, *keys: str) -> Any:
    for key in keys:
        if (value := holder.get(key)) is not None:
            return value
    return None


def read_logged(name: str, attributes: Attributes) -> list[Part]:
    """The parts of one message that came as a log record."""
    return _message(_from_event(name, attributes))


def _from_events(span: Span) -> list[Attributes]:
    return [_from_event(event.name, event.attributes) for event in span.events if event.name in EVENT_ROLES]


def _from_event(name: str, said: Attributes) -> Attributes:
    """The older conventions give each message as an event, whose content is a text or parts written as JSON."""
    written = said.get("content")
    is_parts = isinstance(written, str) and written.startswith('[{"')
    return {
        "role": EVENT_ROLES[name],
        "content": _decoded(written) if is_parts else written,
        "tool_call_id": said.get("id"),
        "tool_calls": values.structured(said.get("tool_calls")),
    }


def _whole_flattened(messages: list[Any] | None, span: Span, keys: list[str]) -> list[Part]:
    if not messages:
        return []
    # The limit on the length of values cuts the request's JSON and the longest messages to the same length.
    longest = max(len(value) if isinstance(value := span.attributes[key], str) else 0 for key in keys)
    request = span.attributes.get("input.value")
    is_cut = longest == len(request) and request[:1] in "[{" if isinstance(request, str) else longest in values.LIMITS
    if is_cut or span.dropped_attributes:
        raise UnusableError("cut")
    return _request(messages)


def _unflatten(attributes: Attributes, keys: list[str]) -> dict[str, list[Any]]:
    """`a.0.message.role` becomes `{"a": [{"role": …}]}`."""
    tree: dict[Any, Any] = {}
    for found in filter(None, map(_FLATTENED.fullmatch, keys)):
        names = [name for name in found[3].split(".")[:_MAX_DEPTH] if name not in _WRAPPERS]
        *path, last = found[1], found[2], *names
        node = tree
        for name in path:
            if not isinstance(node.get(name), dict):
                node[name] = {}
            node = node[name]
        node[last] = attributes[found[0]]
    return {name: _with_lists(node) for name, node in tree.items()}


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(isinstance(key, str) and key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=lambda key: (len(key), key))]
    return {key: _with_lists(value) for key, value in node.items()}
