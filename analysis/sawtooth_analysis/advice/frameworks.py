"""The setting with which each framework's trigger is changed."""

import re
from dataclasses import dataclass

import polars as pl

from sawtooth_analysis.columns import IS_MAIN
from sawtooth_analysis.tables import Tables


@dataclass(frozen=True)
class Framework:
    name: str
    sign: str  # a regular expression over the agent's name, emitters, scopes and sorts of compaction
    setting: str  # takes `tokens`, or the `share` of the window
    least_tokens: int = 0
    most_tokens: int = 10**9

    def describe(self, tokens: int, window_tokens: int | None) -> str | None:
        if "{share" in self.setting and not window_tokens:
            return None
        tokens = min(max(tokens, self.least_tokens), self.most_tokens)
        return f"In {self.name}: {self.setting.format(tokens=tokens, share=tokens / (window_tokens or tokens))}"


# The first that fits is taken, so a compaction by the provider comes before the framework around it.
FRAMEWORKS = (
    Framework("Pydantic AI", r"pydantic-ai.*on_server", "AnthropicCompaction(token_threshold={tokens:_})", 50_000),
    Framework(
        "the Anthropic API",
        r"on_server",
        'context_management.edits=[{{"type": "compact_20260112",'
        ' "trigger": {{"type": "input_tokens", "value": {tokens}}}}}]',
        50_000,
    ),
    Framework(
        "Claude Code",
        r"claude[-_]code",
        "CLAUDE_CODE_AUTO_COMPACT_WINDOW={tokens} (it compacts somewhat below this, and takes no less than 100000)",
        100_000,
        1_000_000,
    ),
    Framework("Codex", r"\bcodex", "model_auto_compact_token_limit = {tokens} in config.toml"),
    Framework("Gemini CLI", r"gemini-cli", '"model": {{"compressionThreshold": {share:.3g}}} in settings.json'),
    Framework("OpenHands", r"openhands", "LLMSummarizingCondenser(max_tokens={tokens:_})"),
    Framework("Pydantic AI", r"pydantic-ai", "CompactionThreshold(tokens={tokens:_})"),
    Framework("Strands", r"strands", 'proactive_compression={{"compression_threshold": {share:.2g}}}'),
    Framework("Google ADK", r"google[-_]adk", "EventsCompactionConfig(token_threshold={tokens:_}, ...)"),
    Framework(
        "Agent Framework",
        r"agent-framework",
        "ContextWindowCompactionStrategy(truncation_threshold={share:.2g})",
    ),
    Framework("the OpenAI Agents SDK", r"openai[-_]agents", "StaticCompactionPolicy(threshold={tokens:_})"),
    Framework("LangChain", r"(langchain|langsmith).*only_clear", "ClearToolUsesEdit(trigger={tokens:_})"),
    Framework("LangChain", r"langchain|langsmith", 'SummarizationMiddleware(trigger=("tokens", {tokens:_}))'),
)


def find_framework(agent: str, tables: Tables) -> Framework | None:
    emitters = tables.calls.filter(IS_MAIN).select("emitter", "scope").unique()
    compactions = tables.compactions
    signs = [
        *emitters["emitter"],
        *emitters["scope"],
        # An agent's name is the user's choice, so it counts only when it is a coding agent's own.
        agent if agent in ("claude-code", "codex", "gemini-cli") else None,
        "on_server" if compactions["on_server"].any() else None,
        "only_clear" if len(compactions) and compactions.select((pl.col("kind") == "clear").all()).item() else None,
    ]
    text = " ".join(filter(None, signs))
    return next((framework for framework in FRAMEWORKS if re.search(framework.sign, text)), None)
