"""`spend` and `show`."""

import json
import re
from pathlib import Path

import pytest

from building import agent, as_otlp, chat, node, tool, trace
from transcribing import Claude

DAY = 86_400
GROUPINGS = ("day", "week", "month", "agent", "model", "project", "task", "origin", "tool")


@pytest.fixture
def spend(command):
    """On 1, 9 and 10 June. Each 100k tokens of input cost $0.30, or $0.125 on gpt-5."""

    def task(task_id, day, *steps, **settings):
        return trace(agent(*steps, more={"gen_ai.conversation.id": task_id}, **settings), at=day * DAY + 3_600)

    read = tool("read", {"path": "src/a.py"})
    summary = node("compact", {"sawtooth.compaction.kind": "summary"})
    spans = [
        *task("early", 0, chat(100_000, out=0)),
        *task("long-one", 8, chat(50_000, out=0), read, chat(150_000, out=0), summary, chat(100_000, out=0, wait=DAY)),
        *task("long-two", 9, chat(100_000, out=0, model="gpt-5"), name="other"),
    ]
    Path("traces.jsonl").write_text("\n".join(map(as_otlp, spans)))

    def rows(by, *more):
        status, output, _ = command("spend", "traces.jsonl", "--by", by, "--format", "json", *more)
        assert status == 0
        return {row["name"]: row for row in json.loads(output)}

    return rows


def costs(rows, field="cost_usd"):
    return {name: row[field] and round(row[field], 3) for name, row in rows.items()}


@pytest.mark.parametrize("by", GROUPINGS)
def test_every_grouping_adds_up_to_the_bill(spend, command, by):
    assert sum(row["cost_usd"] for row in spend(by).values()) == pytest.approx(1.325)
    status, output, _ = command("spend", "traces.jsonl", "--by", by, "--since", "2026-06-10", "--until", "2026-06-20")
    assert re.match(r"Spent at least \$1.0[23] on 2 tasks", output)
    assert status == 0


def test_a_call_counts_on_its_own_day_beside_the_day_before(spend):
    days = spend("day")
    assert costs(days) == {"2026-06-01": 0.3, "2026-06-09": 0.6, "2026-06-10": 0.425}
    assert costs(days, "previous_usd") == {"2026-06-01": None, "2026-06-09": 0, "2026-06-10": 0.6}
    assert list(spend("day", "--timezone", "America/New_York")) == ["2026-05-31", "2026-06-08", "2026-06-09"]
    assert costs(spend("day", "--since", "2026-06-10")) == {"earlier": 0.6, "2026-06-10": 0.425}
    assert costs(spend("week")) == {"2026-06-01": 0.3, "2026-06-08": 1.025}


def test_a_period_is_held_against_the_one_before_and_a_tool_names_its_costliest_files(spend):
    agents = spend("agent", "--since", "2026-06-08", "--until", "2026-06-15")
    assert (costs(agents), costs(agents, "previous_usd")) == (
        {"coder": 0.9, "other": 0.125},
        {"coder": 0.3, "other": 0},
    )
    assert spend("tool")["read"]["targets"] == [{"name": "src/a.py", "calls": 1, "cost_usd": pytest.approx(0.3)}]


def test_a_task_is_shown_by_any_start_of_its_id_that_is_its_own(spend, command):
    status, output, _ = command("show", "LONG-O", "traces.jsonl")
    assert status == 0
    assert all(part in output for part in ("long-one", "150k │", "^", "after step 2", "read results"))
    assert "resume" not in output
    for start, message in (("long", "2 tasks start with"), ("none", "No task's id starts")):
        status, _, errors = command("show", start, "traces.jsonl")
        assert (status, message in errors) == (2, True)


def test_a_session_has_its_title_and_its_way_back_and_a_delivered_report_has_no_title(command, hook):
    session = Claude("a b;c", gitBranch="fix-parser").steps(30_000, 40_000)
    session.entries.append({"type": "custom-title", "customTitle": "Mend the parser", "sessionId": session.session})
    session.write(Path("session.jsonl"))
    command("ingest", "session.jsonl")
    (row,) = json.loads(command("spend", "--by", "task", "--format", "json")[1])
    assert (row["title"], row["branch"], row["project"]) == ("Mend the parser", "fix-parser", "shop")
    assert json.loads(command("show", row["name"], "--format", "json")[1])["resume"] == "claude --resume 'a b;c'"
    assert "Mend the parser" in command("report")[1]
    command("report", "--notify", hook.url)
    assert len(hook.received) == 1
    assert "Mend" not in json.dumps(hook.received) + "".join(path.read_text() for path in Path().rglob("*.html"))
