"""What we believe about each framework: its windows, where it compacts, and what to type to move that.

Frameworks change, so each entry names the versions that it was checked on, and `window.py` lets traces overrule it.
"""

import re
from dataclasses import dataclass

from sawtooth_analysis.tables import Tables

ByModel = tuple[tuple[str, int], ...]  # sizes by a regular expression over "provider/model". The first match counts.


@dataclass(frozen=True, kw_only=True)
class Framework:
    """`line`, `where` and `if_absent` are templates, which `setting.py` fills in."""

    name: str
    checked_on: str
    sign: str  # a regular expression over the agent's name, emitters, scopes and kinds of compaction

    line: str = ""  # one value and no more, so that pasting it resets nothing else
    where: str = ""
    if_absent: str = ""  # the object that holds the line, for an agent that does not have one yet
    offset_tokens: int | None = None  # it fires this far below what is typed. None if it goes by its own estimate.
    least_tokens: int = 0  # that may be typed
    most_tokens: int = 10**9
    lifetime: tuple[str, str] | None = None  # the file and the line that set the main conversation's cache to a `ttl`
    cap: str | None = None  # the setting that cuts each tool result, at so many `tokens` or `chars`
    compact: str | None = None  # what a user types to compact now
    resume: str | None = None  # the command that opens a session again, given its id
    has_subagents: bool = True

    windows: ByModel = ()  # where they differ from the price list's
    smaller_windows: ByModel = ()  # that only some accounts or releases get
    # It fires no later than `cap_share * window - cap_reserve_tokens`, which leaves it room for the summary.
    cap_share: float | None = None
    cap_reserve_tokens: int = 0
    # With nothing set it fires at that cap, unless one of these two says otherwise.
    stock_triggers: ByModel = ()
    stock_share: float | None = None  # of the window

    keeps_share: bool = False  # a compaction keeps a share of the history, rather than a fixed amount
    is_coding_agent: bool = False

    @property
    def takes_share(self) -> bool:
        return "{share" in self.line

    @property
    def is_set_per_model(self) -> bool:
        """Otherwise a coding agent's one line holds for all of the user's models."""
        return "{model" in self.line


# The first that fits is taken, so a compaction by the provider comes before the library around it. An agent that only
# truncates does not have the object that summarises, and gets no line for it.
FRAMEWORKS = (
    Framework(
        name="Claude Code",
        checked_on="2.1.358, and sessions of 2.0.74 to 2.1.217",
        sign=r"claude[-_]code",
        line="CLAUDE_CODE_AUTO_COMPACT_WINDOW={tokens}",
        where='in the environment or under "env" in ~/.claude/settings.json,'
        " with CLAUDE_AUTOCOMPACT_PCT_OVERRIDE unset",
        offset_tokens=33_000,
        least_tokens=100_000,
        most_tokens=1_000_000,
        lifetime=("~/.claude/settings.json", '"promptCacheTtl": "{ttl}"'),
        cap="CLAUDE_CODE_FILE_READ_MAX_OUTPUT_TOKENS={tokens} MAX_MCP_OUTPUT_TOKENS={tokens}"
        " BASH_MAX_OUTPUT_LENGTH={chars}",
        compact="/compact",
        resume="claude --resume",
        smaller_windows=((r"(opus|sonnet)-4(-[56])?(?!-\d\b)(?!.*\[1m\])", 200_000),),
        cap_share=1,
        cap_reserve_tokens=33_000,
        stock_triggers=((r"(opus|sonnet)-5-5|fable-5-2", 367_000), (r"sonnet-4-6(?!.*\[1m\])", 167_000)),
        is_coding_agent=True,
    ),
    Framework(
        name="Codex",
        checked_on="0.177.3",
        sign=r"\bcodex",
        line="model_auto_compact_token_limit = {tokens}",
        where="at the top of ~/.codex/config.toml, above any [section]",
        offset_tokens=0,
        cap="tool_output_token_limit = {tokens}",
        compact="/compact",
        resume="codex resume",
        # Codex reports 95% of a model's raw window as its window, and fires at 90% of the raw one.
        windows=((r"gpt-6\.[12]-sol|gpt-6\.1-terra", 475_000), (r"gpt-[56]|codex", 258_400)),
        cap_share=90 / 95,
        is_coding_agent=True,
    ),
    Framework(
        name="Gemini CLI",
        checked_on="0.61.0 and 0.72.0",
        sign=r"gemini-cli",
        line='"compressionThreshold": {share:.3g}',
        where='under "model" in ~/.gemini/settings.json',
        offset_tokens=0,
        compact="/compress",
        resume="gemini --resume",
        windows=((r"gemma-4", 256_000), (r"", 1_048_576)),
        stock_share=0.5,
        keeps_share=True,
        is_coding_agent=True,
    ),
    Framework(
        name="OpenClaw",
        checked_on="sessions only",
        sign=r"(^| )openclaw( |$)",
        compact="/compact",
        cap_share=1,
        cap_reserve_tokens=16_384,
        is_coding_agent=True,
    ),
    Framework(
        name="pi",
        checked_on="1.11.0",
        sign=r"(^| )pi( |$)",
        line='{model}: {{"reserveTokens": {reserve}}}',
        where='under "compaction", then "modelOverrides", in ~/.pi/agent/settings.json (pi 0.86 or later). The number'
        " is a window of {window:,} less the trigger, so correct it if `pi --list-models` shows another window",
        offset_tokens=0,
        compact="/compact",
        resume="pi --session",
        has_subagents=False,
        windows=(
            (r"^openai-codex/(gpt-6\.[12]-sol|gpt-6\.1-terra)", 500_000),
            (r"^openai(-codex)?/gpt-(5\.[4-6]|6)(?!.*-pro)", 272_000),
            (r"^google/gemini-(2\.5|3)[.\d]*-(flash|pro)(?!.*(image|live))", 1_048_576),
        ),
        smaller_windows=((r"(opus|sonnet)-4", 200_000),),
        cap_share=1,
        cap_reserve_tokens=16_384,  # its stock reserve. A smaller one can be set, but leaves no room for a reply.
        is_coding_agent=True,
    ),
    Framework(
        name="Pydantic AI",
        checked_on="2.85.0",
        sign=r"pydantic-ai.*on_server",
        line="token_threshold={tokens:_}",
        where="in the agent's AnthropicCompaction(...)",
        offset_tokens=0,
        least_tokens=50_000,
    ),
    Framework(
        name="the Anthropic API",
        checked_on="anthropic 2.25.0",
        sign=r"on_server",
        line='"trigger": {{"type": "input_tokens", "value": {tokens}}}',
        where='in the "compact_20260112" edit of each request\'s context_management',
        offset_tokens=0,
        least_tokens=50_000,
    ),
    Framework(
        name="OpenHands",
        checked_on="openhands-sdk 1.58.2",
        sign=r"openhands",
        line="max_tokens={tokens:_}, max_size=10_000",
        where="in the agent's LLMSummarizingCondenser(...); a smaller max_size, which counts events, would fire first",
        if_absent="LLMSummarizingCondenser(llm=llm, {line}) as its condenser",
        keeps_share=True,
    ),
    Framework(
        name="Pydantic AI",
        checked_on="2.85.0",
        sign=r"pydantic-ai",
        line="tokens={tokens:_}",
        where="in the agent's CompactionThreshold(...), in place of any fraction",
        if_absent="CompactionThreshold({line}) to its capabilities, beside one that compacts",
    ),
    Framework(
        name="Strands",
        checked_on="1.70.0",
        sign=r"strands",
        line="context_utilization={tokens:_}",
        where='in the .when(...) of the strategy that compacts. With context_manager="auto" that strategy is'
        ' Offload.summarize("*").when(..., preserve_recent=4), which has to be listed to be changed',
        if_absent='Offload.summarize("*").when({line}, preserve_recent=4) to the strategies of its context manager',
        least_tokens=1_000,
    ),
    Framework(
        name="Google ADK",
        checked_on="2.17.1",
        sign=r"google[-_]adk(?!.*only_truncate)",
        line="token_threshold={tokens:_}",
        where="in the App's EventsCompactionConfig(...), which must also have an event_retention_size",
        if_absent="events_compaction_config=EventsCompactionConfig({line}, event_retention_size=4) to the App",
    ),
    # Its summarising strategy counts messages, so an agent that summarises has no size to type.
    Framework(
        name="Agent Framework",
        checked_on="1.26.0",
        sign=r"agent-framework(?!.*summarises)",
        line="max_n={tokens:_}",
        where="in the agent's TruncationStrategy(...), which must have a tokenizer and a compact_to well below that."
        " ContextWindowCompactionStrategy has no one trigger: past its first threshold it cuts at nearly every step",
        if_absent="TruncationStrategy({line}, compact_to={third:_}, tokenizer=CharacterEstimatorTokenizer(),"
        " preserve_first_user_group=True) as its compaction strategy",
    ),
    Framework(
        name="the OpenAI Agents SDK",
        checked_on="0.30.0",
        sign=r"openai[-_]agents",
        line='context_management=[{{"type": "compaction", "compact_threshold": {tokens:_}}}]',
        where="in the agent's ModelSettings(...), on the Responses API",
        offset_tokens=0,
    ),
    Framework(
        name="LangChain",
        checked_on="1.7.1",
        sign=r"(langchain|langsmith).*only_clear",
        line="trigger={tokens:_}",
        where="in the agent's ClearToolUsesEdit(...); without clear_at_least, it clears at every step past that size",
    ),
    Framework(
        name="LangChain",
        checked_on="1.7.1",
        sign=r"(langchain|langsmith)(?!.*only_truncate)",
        line='trigger=("tokens", {tokens:_})',
        where="in the agent's SummarizationMiddleware(...)",
        if_absent="SummarizationMiddleware(model, {line}) to its middleware",
    ),
)


def find_framework(agent: str, tables: Tables) -> Framework | None:
    tasks, compactions = tables.tasks, tables.compactions
    signs = [
        *{*tasks["emitters"].to_list(), *tasks["scopes"].to_list()},
        # An agent's name is the user's choice, so it counts only when it is a coding agent's own.
        agent if agent in ("claude-code", "codex", "gemini-cli", "pi", "openclaw") else None,
        "on_server" if compactions["on_server"].any() else None,
        f"only_{compactions['kind'][0]}" if compactions["kind"].n_unique() == 1 else None,
        "summarises" if (compactions["kind"] == "summary").any() else None,
    ]
    text = " ".join(filter(None, signs))
    return next((framework for framework in FRAMEWORKS if re.search(framework.sign, text)), None)
