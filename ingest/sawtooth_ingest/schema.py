"""The columns of a stored span: what the span said, typed. Null means that it did not say."""

from enum import IntEnum

import numpy as np
import pyarrow as pa

FILE_NAME = "store.duckdb"
# Raise this when the dialects learn to read more, so that loading a file again backfills it.
READER_VERSION = 3
MAX_CALL_TOKENS = 12_000_000  # above the window of any model
TRANSCRIPT_SCOPE = "sawtooth.transcript."  # followed by the agent
LOCAL_CACHE = "local_cache"  # as a service tier: the client had the reply already, and sent no request

_TEXT, _COUNT, _FLAG = pa.string(), pa.int64(), pa.bool_()
_TOOL_CALLS = pa.list_(pa.struct({"tool_call_id": _TEXT, "tool": _TEXT, "arguments_hash": _COUNT}))


class Role(IntEnum):
    """What a part of a prompt is. From USER on, it is history."""

    TOOLS = 0  # their definitions
    REMINDER = 1  # a framework's aside within a message
    SYSTEM = 2
    USER = 3
    ASSISTANT = 4
    CALL = 5
    RESULT = 6
    SUMMARY = 7  # the provider's own compaction item


class Wording(IntEnum):
    PLAIN = 0
    SUMMARY = 1  # it opens as summaries do
    NOTICE = 2  # it only says that history was left out
    SEALED = 3  # it cannot be read: an image, or an encrypted summary


# A prompt has hundreds of parts, most of which the next step repeats. Packed into bytes, those repeats compress
# on disk, and a prompt is one value to join and merge. `size` is in bytes of UTF-8; `link` is the hash of the id
# that pairs a tool call with its result, or 0.
PART = np.dtype([("role", "u1"), ("wording", "u1"), ("size", "<u4"), ("hash", "<u4"), ("link", "<u4")])
# The lowest bit is set for an identifier that stands only in the system prompt, tool definitions or arguments.
IDENTIFIER = np.dtype("<u4")
MAX_IDENTIFIERS = 1_024

SPANS = pa.schema(
    {
        "trace_id": _TEXT,  # empty for a log record outside any trace
        "span_id": _TEXT,
        "parent_id": _TEXT,
        "name": _TEXT,
        "start_ns": _COUNT,
        "end_ns": _COUNT,
        "signal": _TEXT,  # span, log, or event: a span event that means something by itself
        # call, pass, tool, agent, compaction, note, other; reset: the user emptied the history; settings: those
        # with which a conversation starts; message: logged apart from its call; subagent: what a tool result says
        # of a run, with the usage of its last call; interrupt: a person's; title; unlabelled: usage of no stated kind
        "kind": _TEXT,
        # Who wrote it
        "service": _TEXT,
        "version": _TEXT,
        "release": _TEXT,  # of the agent's program, where that is somebody else's
        "scope": _TEXT,
        "scope_version": _TEXT,
        "emitter": _TEXT,
        # Where it belongs
        "conversation_id": _TEXT,
        "project": _TEXT,  # the name of the repository that a coding agent worked in, else of its folder
        "git_branch": _TEXT,
        "title": _TEXT,  # the agent's own name for the session
        "agent": _TEXT,
        "agent_run": _TEXT,  # the id of one run of a sub-agent
        "node": _TEXT,  # the node of a graph of agents
        "role": _TEXT,  # summariser, side or subagent
        # Model calls
        "provider": _TEXT,
        "model": _TEXT,
        "response_id": _TEXT,
        "previous_response_id": _TEXT,  # the response whose history this call continues, where that is recorded
        "finish_reason": _TEXT,
        "service_tier": _TEXT,
        "speed": _TEXT,
        "inference_geo": _TEXT,  # the region that the request was confined to
        "input_tokens": _COUNT,  # includes the cache, unless the emitter has shown otherwise
        "uncached_input_tokens": _COUNT,  # known to leave the cache out
        "cache_read_tokens": _COUNT,
        "cache_write_tokens": _COUNT,
        "cache_write_1h_tokens": _COUNT,
        "miss_reason": _TEXT,  # why the cache missed, as the provider says
        "output_tokens": _COUNT,
        "reasoning_tokens": _COUNT,  # the part of output_tokens that is thinking
        "extra_output_tokens": _COUNT,  # reasoning that output_tokens leaves out
        # Audio, images, searches and the like by their units on the price list, and unknown kinds by their own names
        "other_usage": pa.list_(pa.struct({"name": _TEXT, "count": _COUNT})),
        "reply_chars": _COUNT,  # to check output_tokens against
        "total_tokens": _COUNT,  # this and the next are the emitter's own sums, to check the bill against
        "stated_cost_usd": pa.float64(),
        "compaction_input_tokens": _COUNT,  # server-side, and not part of the counts above
        "compaction_output_tokens": _COUNT,
        "compaction_cache_read_tokens": _COUNT,
        "compaction_cache_write_tokens": _COUNT,
        "passes": _COUNT,  # model passes that the counts add up; for a subagent, its tool calls
        "last_pass_tokens": _COUNT,
        "includes_nested_usage": _FLAG,  # the counts also hold those of a summariser run inside the call
        "requested_tools": _TOOL_CALLS,
        "answered_tools": _TOOL_CALLS,  # those of the last reply within its prompt
        # A call's prompt, where it was captured whole
        "parts": pa.binary(),  # an array of PART, in order
        "identifiers": pa.binary(),  # an ascending array of IDENTIFIER: the smallest MAX_IDENTIFIERS hashes
        "phrases": pa.list_(pa.struct({"hash": _COUNT, "present": _FLAG})),  # those watched when it was loaded
        "content_gap": _TEXT,  # why captured content is of no use: cut, redacted, partial or unreadable
        # Tool calls
        "tool": _TEXT,
        "tool_call_id": _TEXT,
        "arguments_hash": _COUNT,
        "arguments_preview": _TEXT,
        "target": _TEXT,  # the file, the command's program or the host
        "result_chars": _COUNT,
        # Compactions
        "compaction_kind": _TEXT,
        "compacted": _FLAG,  # a state: this call's history has been compacted at some time
        "manual": _FLAG,  # a user asked for it
        "tokens_before": _COUNT,
        "tokens_after": _COUNT,
        "trigger_tokens": _COUNT,
        "window_tokens": _COUNT,
        # Errors
        "failed": _FLAG,
        "error_kind": _TEXT,  # overflow, broken_conversation, or rejected: a bad request with no reason given
        "error_preview": _TEXT,
        "rejected_tokens": _COUNT,
        # Evaluations
        "evaluations": pa.list_(pa.struct({"name": _TEXT, "score": pa.float64(), "label": _TEXT})),
        # The short scalars among the rest, as JSON objects
        "attributes": _TEXT,
        "resource": _TEXT,
        "dropped_attributes": _COUNT,
        # Its rank
        "reader_version": _COUNT,
        "richness": _COUNT,
        "digest": _COUNT,
    }
)

RANK = ("reader_version", "richness", "digest")  # of two copies of a span, the greater in this order is kept

OUTCOMES = pa.schema(
    {
        "key": _TEXT,  # trace_id, conversation_id or task_id
        "id": _TEXT,  # in lower case
        "success": _FLAG,
    }
)
# Files are numbered as they are loaded. The rows of a format 1 store have no number.
STORED_OUTCOMES = OUTCOMES.append(pa.field("file_number", pa.int64()))
# What tells a pruned span of a transcript, should a resumed session repeat it.
PRUNED = pa.schema(map(SPANS.field, ("trace_id", "span_id", "input_tokens", "uncached_input_tokens", "arguments_hash")))


def widen(rows: pa.Table) -> pa.Table:
    """Rows with some of the columns of SPANS, with the rest added as nulls."""
    used = set(rows.column_names)
    return pa.table([rows[c.name] if c.name in used else pa.nulls(len(rows), c.type) for c in SPANS], schema=SPANS)
