"""Loading and reporting through the cache, and without it."""

import json

from building import NOW, agent, chats, trace
from entangled import DAY
from sawtooth.kept_report import kept_report
from sawtooth.query import Query
from sawtooth_analysis.loading import load
from sawtooth_analysis.options import Options, OutcomeOptions, Prices
from sawtooth_analysis.selection import Selection
from sawtooth_reports.wording.json import as_json

EVERYTHING = Selection()
SETTINGS = [
    Options(),
    Options(task_by="ticket", outcomes=OutcomeOptions(attribute="score")),
    Options(outcomes=OutcomeOptions(evaluation="done", from_status=True)),
    Options(prices=Prices(input=1, output=2), idle_minutes=10_000),
]


def tasks(*days, name="coder", opening=1_000):
    return [span for day in days for span in trace(agent(*chats(opening + int(10 * day), 9_000), name=name), day * DAY)]


def cached(store, options=SETTINGS[0], spans=20, now=NOW, **more):
    return load(store, options, now=now, partition_spans=spans, **more)


def plain(store, options=SETTINGS[0], now=NOW):
    return load(store, options, now=now, cached=False)


def reported(store, options=SETTINGS[0], now=NOW, selection=EVERYTHING):
    return kept_report(Query(store, options, selection, now), lambda: cached(store, options, 100, now)).json


def rounded(report):
    """Sums differ in their last digits with the order of their terms."""
    return json.loads(as_json(report), parse_float=lambda text: f"{float(text):.6g}")
