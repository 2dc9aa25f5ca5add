"""Jobs in a row under one agent span, against summaries that no span declares."""

from random import Random

import pytest

from building import agent, analyse, chat, tool


def run(lengths, next_prompt, is_cached):
    """Each stretch of steps ends in a long reply without a tool call, from which `next_prompt` gives the next size."""
    chance, size, last, calls = Random(1), 20_000, 0, []
    for length in lengths:
        for _ in range(length):
            calls += [chat(size, out=100, read=last if is_cached else None), tool()]
            last, size = size, size + 1_500 + int(chance.expovariate(1 / 3_000))
        reply = chance.randint(300, 1_500)
        calls.append(chat(size, out=reply, finish="stop", read=last if is_cached else None))
        size, last = next_prompt(reply, chance), 16_000
    return analyse(agent(*calls, chat(size, read=last if is_cached else None)))


UNEVEN, EVEN = (5, 14, 8, 20, 6), (6,) * 8


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(
    ("lengths", "next_prompt", "compactions"),
    [
        (UNEVEN, lambda reply, chance: 20_000, 0),
        (UNEVEN, lambda reply, chance: 20_000 + chance.randint(-800, 800), 0),
        (UNEVEN, lambda reply, chance: 20_000 + reply + chance.randint(0, 3_000), 5),
        (UNEVEN, lambda reply, chance: 17_000 + reply, 5),  # the summary takes the place of a long request
        (EVEN, lambda reply, chance: 17_000 + reply + chance.randint(0, 3_000), 8),
    ],
)
def test_an_answer_is_a_summary_only_if_the_next_prompt_holds_it_or_a_trigger_shows(
    lengths, next_prompt, compactions, is_cached
):
    tables = run(lengths, next_prompt, is_cached)
    assert len(tables.compactions) == len(tables.calls.filter(role="summariser")) == compactions
    assert tables.tasks["subagent_runs"].item() == 0
