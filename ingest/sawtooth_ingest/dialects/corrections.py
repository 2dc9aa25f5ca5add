"""The few emitters' habits that take arithmetic to undo."""

from typing import Any

from sawtooth_ingest.dialects.billing import read_passes
from sawtooth_ingest.dialects.group import Row
from sawtooth_ingest.dialects.values import arguments, count, structured, text
from sawtooth_ingest.span import Span

_USAGE = ("input_tokens", "uncached_input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")


def _total(counts: dict[str, Any], *keys: str) -> int:
    return sum(count(counts.get(key)) or 0 for key in keys)


def langfuse_usage(row: Row, span: Span) -> None:
    """Langfuse's keys are free-form. It takes each `input_…` and `output_…` detail out of its total."""
    usage = structured(span.attributes.get("langfuse.observation.usage_details"))
    if row["kind"] != "call" or not usage or not isinstance(usage, dict):
        return
    flat = {
        f"{key}.{inner}" if inner else str(key): tokens
        for key, value in usage.items()
        for inner, item in (value.items() if isinstance(value, dict) else [("", value)])
        if (tokens := count(item)) is not None
    }
    cache = [key for key in flat if "cache" in key]
    writes = [key for key in cache if "creation" in key or "write" in key]
    reads = [key for key in cache if key not in writes and "miss" not in key]
    read, write = (max((flat[key] for key in keys), default=None) for keys in (reads, writes))

    def with_details(side: str) -> int:
        details = (key for key in flat if key.startswith(f"{side}_") and "." not in key)
        return _total(flat, side, *(key for key in details if key != f"{side}_tokens"))

    # A mix of Langfuse's counts and the original attributes could count the cache twice.
    row.update(dict.fromkeys(_USAGE), cache_read_tokens=read, cache_write_tokens=write)
    if "input" in flat:
        taken_out = [key for key in cache if not key.startswith("input_")]
        row["input_tokens"] = with_details("input")
        # Other spellings of the cache may or may not have been taken out. The total tells.
        if taken_out and flat.get("total") != row["input_tokens"] + with_details("output"):
            row["input_tokens"] += _total(flat, *(key for key in taken_out if "." not in key or "prompt" in key))
    else:
        is_anthropic = "cache_read_input_tokens" in flat or "cache_creation_input_tokens" in flat
        column = "uncached_input_tokens" if is_anthropic else "input_tokens"
        row[column] = flat.get("prompt_tokens", flat.get("input_tokens"))
    raw_output = flat.get("completion_tokens", flat.get("output_tokens"))
    row["output_tokens"] = with_details("output") if "output" in flat else raw_output
    row["reasoning_tokens"] = max((flat[key] for key in flat if "reasoning" in key), default=row["reasoning_tokens"])


def pydantic_compaction(row: Row, span: Span) -> None:
    """Pydantic AI adds a server-side compaction to the usage of the request that ran it."""
    if row["compaction_input_tokens"] is None:
        return
    row["compaction_input_tokens"] += sum(row[f"compaction_cache_{way}_tokens"] or 0 for way in ("read", "write"))
    for column in ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"):
        if row[column] is not None:
            row[column] = count(row[column] - (row[f"compaction_{column}"] or 0))


def anthropic_iterations(row: Row, span: Span) -> None:
    """OpenInference keeps Anthropic's passes, context edits and reason for a cache miss in its metadata."""
    metadata = structured(span.attributes.get("metadata")) if row["kind"] == "call" else None
    if not isinstance(metadata, dict):
        return
    if metadata.get("context_management_applied_edits"):
        edits = str(metadata["context_management_applied_edits"])
        row["compaction_kind"] = row["compaction_kind"] or ("clear" if "clear_tool_uses" in edits else None)
    reason = metadata.get("cache_miss_reason")
    row["miss_reason"] = text(reason.get("type") if isinstance(reason, dict) else reason)
    read_passes(row, metadata.get("usage_iterations"))


def adk_hidden_content(row: Row, span: Span) -> None:
    """With content capture off, ADK writes `{}` for the arguments and the result alike."""
    if span.attributes.get("gcp.vertex.agent.tool_response") == "{}" and row["arguments"] == "{}":
        row.update(arguments=None, result_chars=None)


def claude_code_details(row: Row, span: Span) -> None:
    if span.attributes.get("cache_ttl") == "1h":
        row["cache_write_1h_tokens"] = row["cache_write_tokens"]
    # A tool span names its file or command. That identifies a read or a command, but not an edit.
    key = {"Read": "file_path", "Bash": "full_command"}.get(row["tool"] or "", "")
    if key in span.attributes and row["arguments"] is None:
        row["arguments"] = arguments({key: span.attributes[key]})


def codex_trigger(row: Row, span: Span) -> None:
    """Codex compacts at 90% of its window, however much higher the limit is set, and uses only 95% of it."""
    if window := row["window_tokens"]:
        row["trigger_tokens"] = row["trigger_tokens"] and min(row["trigger_tokens"], window * 9 // 10)
        row["window_tokens"] = window * 95 // 100


def codex_thread(span: Span) -> str | None:
    """`thread.id` is Codex's conversation, except where it is the operating system's thread number."""
    thread = str(span.attributes["thread.id"])
    return None if thread.isdigit() else thread


def strands_lifetime_usage(row: Row, span: Span) -> None:
    """An agent span carries the usage of the agent object's whole life, so it says nothing of this run."""
    if row["kind"] == "agent":
        row.update(dict.fromkeys(_USAGE))
