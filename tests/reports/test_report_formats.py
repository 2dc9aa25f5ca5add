"""The health report as text, Markdown and HTML."""

import json
import random
import re
from datetime import UTC, datetime, timedelta
from html import unescape
from html.parser import HTMLParser
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from building import START, agent, analyse, chat, chats, report, simulate, tool
from sawtooth.notify.publishing import RenderedReport
from sawtooth_analysis.advice.comparison.metrics import Comparison
from sawtooth_analysis.options import Prices
from sawtooth_analysis.selection import Selection
from sawtooth_reports.archive import file_name, past_reports
from sawtooth_reports.escape import markdown
from sawtooth_reports.outline import outline
from sawtooth_samples import Agent

FORMATS = ("text", "markdown", "html")
BREAK = "\N{ZERO WIDTH SPACE}"
COMMONMARK = MarkdownIt("commonmark").enable(["table", "strikethrough"])
ODD_NAME = "<img src=x> **b** [l](https://x.example) | @everyone <!channel> #12 `c`\n# h \x1b[2J"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes


def written(tables, format, selection=None):
    selection = selection or Selection()
    return (
        RenderedReport(report(tables, selection), selection.apply(tables), "test", START, detail=True)
        .content(format)
        .decode()
    )


def as_read(document, format):
    """The words that a reader sees."""
    if format != "text":
        html = COMMONMARK.render(document) if format == "markdown" else document.partition("<body>")[2]
        document = unescape(re.sub("<[^>]*>", " ", html))
    return " ".join(document.replace(BREAK, "").split())


@pytest.fixture(scope="module")
def raised():
    """A week at a trigger of 50k, then one at 188k."""
    settings = {"steps": 70, "steps_spread": 0.1, "growth_tokens": 3_500}
    return simulate(*(Agent("shop", trigger_tokens=size, **settings) for size in (50_000, 188_000)), tasks=12)


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_leads_with_the_verdict_and_the_change(raised, format):
    week = Selection(START + timedelta(days=7), START + timedelta(days=14), zone=ZoneInfo("Asia/Tokyo"))
    text = as_read(written(raised, format, week), format)
    in_order = (
        "2026-06-08 09:00 to 2026-06-15 09:00 (Asia/Tokyo), simulated: 12 tasks",
        "Spent $",
        "Compact at",
        "The compaction trigger is too high.",
        "shop on claude-sonnet-4-5 (simulated)",
        "Against the period before: ",
        "Period before This period",
    )
    places = [text.index(words, text.index(in_order[0])) for words in in_order]
    assert places == sorted(places)


@pytest.mark.parametrize("format", FORMATS)
def test_a_period_without_traces_never_reads_as_healthy(raised, format):
    text = as_read(written(raised, format, Selection(START + timedelta(days=60))), format)
    assert "No data" in text
    assert "No task ended in this period" in text
    assert "No alerts" not in text


def test_the_html_holds_its_charts_and_loads_nothing(raised):
    html = written(raised, "html")
    page = Page(html)
    assert page.tags.count("svg") == 3
    assert "window 200k" in html
    assert not {"script", "link", "img", "image", "iframe"} & set(page.tags)
    assert all(value.startswith("#") for name, value in page.attributes if name.endswith(("href", "src")))


@pytest.mark.parametrize("steps", [[chat(None)], [tool()], [chat(100)], chats(100, 200, model="unlisted")])
def test_traces_that_say_little_still_make_a_page(steps):
    assert "coder on" in written(analyse(agent(*steps)), "html")


@pytest.mark.parametrize("format", FORMATS)
def test_names_from_traces_stay_text(format):
    def document(name):
        steps = chat(1000, model=name), tool(name), chat(2000, model=name)
        return written(analyse(agent(*steps, name=name)), format)

    odd, plain = document(ODD_NAME), document("plain")
    assert "<img src=x> **b** [l](https://x.example) | @everyone <!channel> #12 `c` # h" in as_read(odd, format)
    assert "\x1b" not in odd
    if format == "html":
        assert Page(odd).tags == Page(plain).tags
    if format == "markdown":
        assert Page(COMMONMARK.render(odd)).tags == Page(COMMONMARK.render(plain)).tags
        assert not re.search(r"@everyone|<!channel|#12|https://", odd)


def test_any_text_comes_through_markdown_unchanged():
    chance = random.Random(1)
    pieces = [*"\\`*_[]()<>|~$#&!-+=.:@ \n", "a", "1", "&amp;", "1. ", "--", "__", "~~"]
    for _ in range(3000):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 7))).strip() or "a"
        html = COMMONMARK.render(markdown(text))
        assert Page(html).tags == ["p"], text
        assert unescape(html[3:-5]).replace(BREAK, "") == " ".join(text.split())


def test_the_output_file_names_the_format_unless_the_flag_does(command, tmp_path):
    for name in ("r.HTML", "r.md", "r.json", "r.log"):
        assert command("report", "--output", name)[0] == 0
    command("report", "--output", "flag.html", "--format", "markdown")
    assert (tmp_path / "r.HTML").read_text().startswith("<!doctype html>")
    assert (tmp_path / "r.md").read_text().startswith("# Sawtooth")
    assert (tmp_path / "flag.html").read_text().startswith("# Sawtooth")
    assert json.loads((tmp_path / "r.json").read_text())["schema_version"] == 1
    assert (tmp_path / "r.log").read_text().startswith("Sawtooth health report")


def test_past_reports_come_newest_first(tmp_path):
    assert past_reports(tmp_path / "not yet") == []
    for name, day in (("weekly", 9), ("daily", 10), ("daily", 8)):
        (tmp_path / file_name(name, datetime(2026, 6, day, tzinfo=UTC), ".html")).touch()
    assert [path.name for path in past_reports(tmp_path)] == [
        "2026-06-10T000000Z-daily.html",
        "2026-06-09T000000Z-weekly.html",
        "2026-06-08T000000Z-daily.html",
    ]


def test_a_change_too_small_to_show_is_called_slight(raised):
    whole = report(raised)
    slight = Comparison("cached_share", 0.926, 0.934, 0.002, 0.014, "better", 50, 50)
    [section] = outline(replace(whole, agents=[replace(whole.agents[0], changes=[slight])]), detail=True).agents
    assert "Against the period before: cached share about 93% in both (slightly better)." in section.facts


def test_every_format_prices_repeats_without_a_compaction_and_says_what_success_leaves_out():
    def task(last, outcome):
        steps = (part for size in (1_000, 2_000, 3_000) for part in (chat(size, out=0), tool("read", {"path": "a"})))
        return agent(*steps, chat(last, out=0), more={} if outcome is None else {"task.success": outcome})

    tables = analyse(task(4_000, True), task(4_000, None), task(None, False), prices=Prices(input=100, output=0))
    found = report(tables)
    # Steps of 2k and 3k ask for the repeats. Their results, of 1k each, are carried for 2 steps and 1.
    assert found.agents[0].waste.repeats.tools[0].repeated == 6
    assert report(tables.where(pl.col("final_context_tokens") > 0)).agents[0].waste.repeats.cost_usd == pytest.approx(
        2 * (5_000 + 3_000) * 100 / 1e6
    )
    for format in FORMATS:
        written = RenderedReport(found, tables, "report", START, detail=True).content(format).decode()
        said = " ".join(written.replace("\\", "").split())
        assert "6 of 9 tool calls with known arguments (67%) repeat an earlier one" in said
        assert "1 of 3 tasks. It leaves out 1 with no outcome and 1 whose last step gives no size" in said
