"""A provider's prompt cache, as one thread sees it. It starts cold: threads share nothing."""

from sawtooth_samples.agent import Agent
from sawtooth_samples.providers import PROVIDERS

_SHORTEST_PREFIX_TOKENS = 1_024


class Cache:
    def __init__(self, agent: Agent) -> None:
        self._provider = PROVIDERS[agent.provider]
        self._lifetime_ns = agent.cache_seconds * 1e9
        self._prefix_tokens = 0
        self._used_ns = 0

    def read(self, now_ns: int) -> int:
        """The tokens that a request finds cached. Reading them renews them."""
        if now_ns - self._used_ns >= self._lifetime_ns or self._prefix_tokens < _SHORTEST_PREFIX_TOKENS:
            self._prefix_tokens = 0
        self._used_ns = now_ns
        return self._prefix_tokens - self._prefix_tokens % self._provider.cache_block_tokens

    def write(self, context_tokens: int) -> int:
        """Cache the request that has just read, and return the tokens billed as written."""
        if not self._lifetime_ns or context_tokens < _SHORTEST_PREFIX_TOKENS:
            return 0
        written = context_tokens - self._prefix_tokens
        self._prefix_tokens = context_tokens
        return written if self._provider.reports_cache_writes else 0

    def cut(self, unchanged_tokens: int) -> None:
        """The history was edited, so only its unchanged start can be hit."""
        self._prefix_tokens = min(self._prefix_tokens, unchanged_tokens)
