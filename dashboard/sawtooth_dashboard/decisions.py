"""The pieces of a decision that several pages show."""

from sawtooth_analysis.advice.decision import Decision
from sawtooth_analysis.advice.recommend import Choice
from sawtooth_analysis.advice.spend import Ledger, Origin
from sawtooth_dashboard import ui, url
from sawtooth_reports import theme, wording
from sawtooth_reports.wording.money import Line
from sawtooth_reports.words import dollars, percent

_REST = "color-mix(in srgb, currentColor 16%, transparent)"


def answer(decision: Decision) -> ui.Html:
    return ui.tag("h1", "answer", wording.decision.answer(decision), ui.badge(*wording.decision.state(decision)))


def covers(decision: Decision) -> str:
    return wording.decision.period(decision.tasks, decision.since, decision.until, decision.is_coding_agent)


def to_type(choice: Choice) -> list[ui.Html]:
    """For a framework that is not known, only the number."""
    typed = choice.setting
    place = f"In {typed.framework}, set" if typed.line else "Set your agent's compaction trigger, in tokens, to"
    return [ui.aside(place), ui.paste(typed.line or str(typed.tokens))]


def placing(choice: Choice, *, can_undo: bool = True) -> list[ui.Html]:
    """What goes with `to_type`: where the line goes, and the way back."""
    said = wording.advice.placing(choice.setting, choice.trigger_tokens, can_undo=can_undo)
    return [ui.aside(text) for text in said if text != wording.advice.line(choice.setting)]


def key_of(origin: Origin) -> str:
    """As the URL names it."""
    return ":".join(filter(None, (origin.origin, origin.tool, origin.cause)))


def coloured(ledger: Ledger, most: int) -> list[tuple[Line, str, str]]:
    """The ledger's lines, each with its colour and key. Of an origin's tools or causes, the later are paler."""
    lines, named = wording.money.lines(ledger, most), []
    for place, (line, own) in enumerate(zip(lines, ledger.origins[:most], strict=False)):
        before = sum(other.origin == own.origin for other in ledger.origins[:place])
        colour = f"color-mix(in srgb, {theme.ORIGINS[own.origin]} {max(100 - 28 * before, 35)}%, transparent)"
        named.append((line, colour, key_of(own)))
    return named + [(line, _REST, "") for line in lines[most:]]


def ledger_bar(ledger: Ledger, **link: str) -> ui.Html:
    """The ledger as one bar. With the parameters of a `link`, each origin leads to its page."""

    def entry(line: Line, colour: str, key: str) -> ui.Html:
        figures = ui.tag("span", "", ui.tag("strong", "", dollars(line.cost_usd)), percent(line.share))
        parts = ui.tag("i", "", style=f"background:{colour}"), figures, ui.tag("span", "aside", line.name)
        return url.link(*parts, to="waste", origin=key, **link) if link else ui.tag("div", "", *parts)

    lines = coloured(ledger, 6)
    drawn = ui.bar(((line.share, colour, f"{line.name}: {line.remedy}".rstrip(": ")) for line, colour, _ in lines), 1)
    return ui.tag("div", "ledger", drawn, ui.tag("div", "key", *(entry(*own) for own in lines)))
