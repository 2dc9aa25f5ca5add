"""The spans that `formats.transcripts` makes: each is named after its kind, and its attributes after their columns.

A call also has `usage`, as the agent wrote it.
"""

from sawtooth_ingest.dialects.billing import read_passes
from sawtooth_ingest.dialects.declare import NAME, Dialect, Fields, match
from sawtooth_ingest.dialects.group import Row
from sawtooth_ingest.schema import TRANSCRIPT_SCOPE
from sawtooth_ingest.span import Span

_KINDS = ("call", "tool", "compaction", "reset", "subagent", "interrupt", "title")


def _own_names(columns: str) -> Fields:
    return {column: (column,) for column in columns.split()}


def _passes(row: Row, span: Span) -> None:
    read_passes(row, span.attributes.get("usage", {}).get("iterations"))


TRANSCRIPTS = tuple(
    Dialect(
        agent,
        scopes=(TRANSCRIPT_SCOPE + agent,),
        kind=(match(NAME, {kind: kind for kind in _KINDS}),),
        every=_own_names(
            "conversation_id project git_branch title version release agent_run node role window_tokens failed"
        ),
        call=_own_names(
            """provider model response_id previous_response_id finish_reason service_tier input_tokens
            uncached_input_tokens cache_read_tokens cache_write_tokens cache_write_1h_tokens miss_reason
            output_tokens reasoning_tokens extra_output_tokens reply_chars passes"""
        ),
        tool=_own_names("tool tool_call_id arguments_hash result_chars target"),
        compaction=_own_names("compaction_kind manual tokens_before tokens_after"),
        amend=_passes,
    )
    for agent in ("claude-code", "codex", "gemini-cli", "pi", "openclaw")
)
