"""Scores that a platform keeps beside the spans, as the events of the gen_ai conventions."""

from collections.abc import Iterable

from sawtooth_ingest.span import Attributes, Event, Span

EVENT, NAME = "gen_ai.evaluation.result", "gen_ai.evaluation.name"


def result(name: str, value: object, label: str = "") -> Attributes:
    """Empty if the score has neither a number nor a label."""
    found: Attributes = {}
    if isinstance(value, int | float) and abs(value) < 1e300:
        found["gen_ai.evaluation.score.value"] = float(value)
    if label := label or (str(value) if isinstance(value, str | bool) else ""):
        found["gen_ai.evaluation.score.label"] = label
    return found and {NAME: name} | found


def attach(spans: list[Span], scores: Iterable[tuple[str | None, Event]]) -> None:
    """Each goes to the span that it names, or else to the first root."""
    by_id = {span.span_id: span for span in spans}
    root = min(spans, key=lambda span: (span.parent_id in by_id, span.start_ns, span.span_id), default=None)
    for span_id, event in scores:
        if root and event.attributes:
            by_id.get(span_id or "", root).events.append(event)
