"""Jobs in a row and chats that forget their tool results, against summaries that no span declares."""

from random import Random

import pytest

from building import agent, alerts, analyse, chat, chats, cuts, tool, trace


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


def forgetful_chat(chance, turns, is_cached, window):
    """The calls of each turn, which begins with only what was said in the last `window` turns."""
    said, read = [], 0
    for _ in range(turns):
        size = first = 3_000 + sum(said[-window:])
        calls = []
        for _ in range(chance.choice((0, 1, 1, 2, 3, 5))):
            calls.append(chat(size, out=60, read=read if is_cached else None))
            read, size = size, size + 100 + int(chance.lognormvariate(8.5, 0.9))
        answer = chance.randint(80, 600)
        calls.append(chat(size, out=answer, finish="stop", read=read if is_cached else None))
        calls[0].wait = 20
        said.append(answer + chance.randint(15, 200))
        read = first if len(said) <= window else 2_500
        yield calls


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(("turns", "window"), [(2, 99), (4, 99), (12, 99), (16, 3)])
def test_a_chat_that_forgets_its_tool_results_never_compacts(turns, window, is_cached):
    chance, traces = Random(1), []
    for n in range(20):
        runs = list(forgetful_chat(chance, turns, is_cached, window))
        runs = runs if n % 2 else [[call for calls in runs for call in calls]]
        named = {"session.id": f"s{n}"}
        traces += [trace(agent(*calls, more=named), 10_000 * n + 500 * at) for at, calls in enumerate(runs)]
    tables = analyse(*traces)
    assert (cuts(tables), set(tables.calls["role"]), set(tables.calls["thread"])) == ([], {"step"}, {"main"})
    assert "trigger_too_low" not in alerts(tables)


def turns_of(*turns):
    named = {"session.id": "s"}
    return [agent(*chats(*sizes[:-1]), chat(sizes[-1], out=300, finish="stop"), more=named) for sizes in turns]


def test_a_chat_that_forgets_its_tool_results_can_also_compact():
    turns = [(size, size + 7_000 * (1 + n % 3)) for n, size in enumerate(range(20_000, 30_000, 2_000))]
    assert cuts(analyse(*turns_of(*turns, (9_000, 30_000), (9_400, 12_000)))) == [(10, "unknown", "drop")]


def test_an_agent_that_keeps_its_tool_results_compacts_when_it_falls_to_where_a_turn_began():
    turns = (5_000, 12_000), (12_400, 20_000), (20_400, 90_000), (22_000, 25_000)
    assert cuts(analyse(*turns_of(*turns))) == [(6, "unknown", "drop")]


def test_a_chat_that_keeps_its_last_turns_whole_is_not_told_that_its_trigger_is_too_low():
    def conversation(n):
        chance, work, named = Random(n), [], {"session.id": f"s{n}"}
        for turn in range(7):
            first = 3_000 + sum(work[-2:])
            work.append(chance.randint(6_000, 12_000) * (1 + n % 4))
            calls = chat(first), chat(first + work[-1] - 300, finish="stop")
            yield trace(agent(*calls, more=named), 10_000 * n + 60 * turn)

    tables = analyse(*(spans for n in range(12) for spans in conversation(n)))
    assert len(tables.compactions.filter(rolling=False)) > 30
    assert "trigger_too_low" not in alerts(tables)


@pytest.mark.parametrize(("peaks", "compactions"), [((60_000, 100_000, 140_000), 0), ((99_000, 100_000, 101_000), 3)])
def test_a_single_fall_to_just_above_the_opening_is_a_summary_only_from_the_usual_trigger(peaks, compactions):
    def conversation(peak):
        first = *chats(5_000, 20_000, 40_000, peak - 1_000), chat(peak, out=600, finish="stop")
        return agent(*first, chat(5_600, wait=60), chat(9_000))

    assert len(cuts(analyse(*map(conversation, peaks)))) == compactions
