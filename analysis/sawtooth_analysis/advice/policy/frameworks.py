"""Each framework's own window, and what to type in it to get a trigger."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from sawtooth_analysis.tables import Tables


@dataclass(frozen=True)
class Framework:
    name: str
    sign: str  # a regular expression over the agent's name, emitters, scopes and sorts of compaction
    line: str = ""  # takes the typed `tokens`, or their `share` of the `window`
    where: str = ""
    offset_tokens: int | None = None  # it fires this far below what is typed. None if it goes by its own estimate.
    least_tokens: int = 0  # that may be typed
    most_tokens: int = 10**9
    # Its own window, if any, from the model, the model's input limit and the observed trigger.
    window: Callable[[str | None, int | None, int | None], int | None] = lambda model, listed, trigger: None
    stock: Callable[[int], float] | None = None  # its trigger in a window, which the setting can only lower
    keeps_share: bool = False  # of the history, rather than a fixed amount
    lifetime: str | None = None  # the setting for the main conversation's cache, which takes the `ttl`
    is_coding_agent: bool = False  # one line then holds for all of the user's models

    @property
    def takes_share(self) -> bool:
        return "{share" in self.line


def _claude_code_window(model: str | None, listed: int | None, trigger: int | None) -> int | None:
    """It runs models of a million tokens at 200k for some users. Only a trigger above that one's rules it out."""
    is_told = model and model.lower().endswith("[1m]")
    return 200_000 if trigger and trigger < 175_000 and (listed or 0) > 200_000 and not is_told else None


# The first that fits is taken, so a compaction by the provider comes before the library around it.
FRAMEWORKS = (
    Framework(
        "Claude Code",
        r"claude[-_]code",
        "CLAUDE_CODE_AUTO_COMPACT_WINDOW={tokens}",
        'in the environment or under "env" in ~/.claude/settings.json, with CLAUDE_AUTOCOMPACT_PCT_OVERRIDE unset',
        offset_tokens=33_000,
        least_tokens=100_000,
        most_tokens=1_000_000,
        window=_claude_code_window,
        stock=lambda window: window - 33_000,
        lifetime='"promptCacheTtl": "{ttl}" in ~/.claude/settings.json',
        is_coding_agent=True,
    ),
    Framework(
        "Codex",
        r"\bcodex",
        "model_auto_compact_token_limit = {tokens}",
        "at the top of ~/.codex/config.toml, above any [section]",
        offset_tokens=0,
        window=lambda model, listed, trigger: min(listed or 258_400, 258_400),
        stock=lambda window: 0.9 * window,
        is_coding_agent=True,
    ),
    Framework(
        "Gemini CLI",
        r"gemini-cli",
        '"model": {{"compressionThreshold": {share:.3g}}}',
        "in ~/.gemini/settings.json",
        offset_tokens=0,
        window=lambda model, listed, trigger: 1_048_576,
        keeps_share=True,
        is_coding_agent=True,
    ),
    # Their setting is a reserve below each model's window, so one value would thrash on a model with a smaller one.
    Framework("pi", r"(^| )(pi|openclaw)( |$)", stock=lambda window: window - 16_384, is_coding_agent=True),
    Framework(
        "Pydantic AI",
        r"pydantic-ai.*on_server",
        "AnthropicCompaction(token_threshold={tokens:_})",
        "among the agent's capabilities",
        offset_tokens=0,
        least_tokens=50_000,
    ),
    Framework(
        "the Anthropic API",
        r"on_server",
        'context_management={{"edits": [{{"type": "compact_20260112",'
        ' "trigger": {{"type": "input_tokens", "value": {tokens}}}}}]}}',
        "in each request",
        offset_tokens=0,
        least_tokens=50_000,
    ),
    Framework(
        "OpenHands",
        r"openhands",
        "LLMSummarizingCondenser(llm=llm, max_tokens={tokens:_}, max_size=10_000)",
        "as the agent's condenser; a smaller max_size, which counts events, would fire first",
    ),
    Framework(
        "Pydantic AI",
        r"pydantic-ai",
        "CompactionThreshold(tokens={tokens:_})",
        "among the agent's capabilities, beside a compaction strategy",
    ),
    Framework(
        "Strands",
        r"strands",
        'Offload.summarize("*").when(context_utilization={tokens:_})',
        "among the strategies of the agent's context manager",
    ),
    Framework(
        "Google ADK",
        r"google[-_]adk",
        "EventsCompactionConfig(token_threshold={tokens:_}, event_retention_size=4)",
        "as the App's events_compaction_config; keep your own event_retention_size if you have one",
    ),
    Framework(
        "Agent Framework",
        r"agent-framework",
        "ContextWindowCompactionStrategy(max_context_window_tokens={window:_}, max_output_tokens=0,"
        " tool_eviction_threshold={share:.3g}, truncation_threshold={share:.3g})",
        "as the compaction strategy",
    ),
    Framework(
        "the OpenAI Agents SDK",
        r"openai[-_]agents",
        'ModelSettings(context_management=[{{"type": "compaction", "compact_threshold": {tokens:_}}}])',
        "as the agent's model_settings, on the Responses API",
        offset_tokens=0,
    ),
    Framework(
        "LangChain",
        r"(langchain|langsmith).*only_clear",
        "ClearToolUsesEdit(trigger={tokens:_})",
        "among the edits of ContextEditingMiddleware; without clear_at_least, it clears at every step past that size",
    ),
    Framework(
        "LangChain",
        r"langchain|langsmith",
        'SummarizationMiddleware(model, trigger=("tokens", {tokens:_}))',
        "among the agent's middleware",
    ),
)


def find_framework(agent: str, tables: Tables) -> Framework | None:
    tasks, compactions = tables.tasks, tables.compactions
    signs = [
        *{*tasks["emitters"].to_list(), *tasks["scopes"].to_list()},
        # An agent's name is the user's choice, so it counts only when it is a coding agent's own.
        agent if agent in ("claude-code", "codex", "gemini-cli", "pi", "openclaw") else None,
        "on_server" if compactions["on_server"].any() else None,
        "only_clear" if len(compactions) and (compactions["kind"] == "clear").all() else None,
    ]
    text = " ".join(filter(None, signs))
    return next((framework for framework in FRAMEWORKS if re.search(framework.sign, text)), None)
