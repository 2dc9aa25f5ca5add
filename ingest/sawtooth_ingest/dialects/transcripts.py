"""The spans that `formats.transcripts` makes: each is named after its kind, and its attributes after their columns."""

from sawtooth_ingest.dialects.declare import NAME, Dialect, Fields, match
from sawtooth_ingest.schema import TRANSCRIPT_SCOPE


def _own_names(columns: str) -> Fields:
    return {column: (column,) for column in columns.split()}


TRANSCRIPTS = tuple(
    Dialect(
        agent,
        scopes=(TRANSCRIPT_SCOPE + agent,),
        kind=(match(NAME, {kind: kind for kind in ("call", "tool", "compaction", "reset")}),),
        every=_own_names("conversation_id project version agent_run node role window_tokens failed"),
        call=_own_names(
            """provider model response_id previous_response_id finish_reason service_tier speed input_tokens
            uncached_input_tokens cache_read_tokens cache_write_tokens cache_write_1h_tokens miss_reason
            output_tokens reasoning_tokens extra_output_tokens passes last_pass_tokens"""
        ),
        tool=_own_names("tool tool_call_id arguments_hash result_chars"),
        compaction=_own_names("compaction_kind manual tokens_before tokens_after"),
    )
    for agent in ("claude-code", "codex", "gemini-cli", "pi", "openclaw")
)
