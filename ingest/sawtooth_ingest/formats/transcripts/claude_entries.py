"""What is read of a line of Claude Code's transcript. The other fields, half of its bytes, are never built.

A value of an unexpected type must not cost the entry, through which later ones find their history. So plain fields
take anything, and where an object belongs there may be any `_Other` sort of value.
"""

from typing import Any

import msgspec
from msgspec import UNSET, Raw

_Other = str | float | bool | list[Raw] | None


class Block(msgspec.Struct, gc=False):
    type: Any = None
    text: Any = None
    thinking: Any = None
    id: Any = None  # this and the next two are of a tool call
    name: Any = None
    input: Any = None
    tool_use_id: Any = None  # and these of its result
    content: Any = None
    is_error: Any = None


class Message(msgspec.Struct, gc=False):
    id: Any = None
    role: Any = None
    model: Any = None
    content: list[Block | _Other] | str | float | bool | dict[str, Raw] | None = None
    usage: Raw = Raw(b"null")  # most lines repeat the last one's
    stop_reason: Any = None
    diagnostics: Any = None

    def blocks(self) -> list[Block]:
        return [block for block in self.content if type(block) is Block] if type(self.content) is list else []

    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "".join([block.text for block in self.blocks() if isinstance(block.text, str)])


class Result(msgspec.Struct, gc=False, rename="camel"):
    """What a tool's result says of a sub-agent's run."""

    agent_id: Any = None
    is_async: Any = None
    resolved_model: Any = None
    total_tokens: Any = UNSET
    total_tool_use_count: Any = None
    usage: Any = None


class Progress(msgspec.Struct, gc=False, rename="camel"):
    type: Any = None
    agent_id: Any = None
    message: "Line | _Other" = None


class Line(msgspec.Struct, gc=False, rename="camel"):
    type: Any = None
    subtype: Any = None
    uuid: Any = None
    parent_uuid: Any = UNSET  # null where a history begins
    logical_parent_uuid: Any = None
    timestamp: Any = None
    session_id: Any = None
    forked_from: Any = None
    version: Any = None
    cwd: Any = None
    git_branch: Any = None
    is_sidechain: Any = None
    agent_id: Any = None
    attribution_agent: Any = None

    message: Message | _Other = None
    request_id: Any = None
    is_api_error_message: Any = None
    interrupted_message_id: Any = UNSET
    tool_use_result: Result | _Other = None
    compact_metadata: Any = None
    microcompact_metadata: Any = None
    attachment: Any = None
    data: Progress | _Other = None
    parent_tool_use_id: Any = msgspec.field(default=None, name="parentToolUseID")
    custom_title: Any = None
    ai_title: Any = None
