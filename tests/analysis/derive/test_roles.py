"""The quick choice of the threads that need the rules for roles."""

import random

from building import agent, analyse, chat, trace
from sawtooth_analysis.derive import roles


def _random_thread(rng):
    """Mostly a plain loop of tool calls, so that one oddity at a time decides whether the rules are run."""
    size, calls = rng.choice((300, 5_000, 5_000, 20_000)), []
    for _ in range(rng.randint(1, 7)):
        odd = rng.random
        before, size = size, max(100, int(size * rng.choice((1.1, 1.1, 1.5, 3, 0.97, 0.9, 0.4, 0.05))))
        read = rng.choice((None, before, before, 3 * before if odd() < 0.2 else 0))
        model = "claude-haiku-4-5" if odd() < 0.03 else "claude-sonnet-4-5"
        finish, wait = "stop" if odd() < 0.12 else "tool_calls", -0.5 if odd() < 0.03 else 0
        calls.append(chat(size, out=rng.choice((20, 2_000)), read=read, model=model, finish=finish, wait=wait))
    return agent(*calls)


def test_skipping_the_threads_that_are_not_in_doubt_changes_no_role(monkeypatch):
    rng, seen = random.Random(1), []
    spans = [span for n in range(1_500) for span in trace(_random_thread(rng), 100 * n)[rng.random() < 0.1 :]]
    quick, in_doubt = analyse(spans).calls, roles._in_doubt
    monkeypatch.setattr(roles, "_in_doubt", lambda calls: seen.append(len(in_doubt(calls)) / len(calls)) or calls)
    assert analyse(spans).calls.equals(quick)
    assert 0.2 < seen[0] < 0.8
    assert set(quick["role"]) == {"step", "side", "summariser"}
