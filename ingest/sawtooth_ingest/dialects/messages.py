"""Messages that come as log records, one each. They may arrive apart from their call, so the analysis joins them."""

from sawtooth_ingest.dialects import prompts, replies, values
from sawtooth_ingest.dialects.declare import NAME, Dialect, match
from sawtooth_ingest.dialects.group import Row
from sawtooth_ingest.span import Span

_REPLY = "gen_ai.choice"


def _read_message(row: Row, log: Span) -> None:
    if log.name == _REPLY:
        row.update(
            replies.describe_reply(log.attributes), finish_reason=values.text(log.attributes.get("finish_reason"))
        )
    elif log.name in prompts.EVENT_ROLES:
        try:
            parts = prompts.read_logged(log.name, log.attributes)
        except prompts.UnusableError as gap:
            row["content_gap"] = str(gap)
        else:
            row.update(prompt=parts, answered_tools=replies.last_tool_calls(parts))


MESSAGES = Dialect(
    "gen_ai",
    namespaces=("gen_ai",),
    kind=(match(NAME, dict.fromkeys((*prompts.EVENT_ROLES, _REPLY), "message")),),
    amend=_read_message,
)
