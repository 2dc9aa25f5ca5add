"""A server that has just started opens on the last verdicts."""

import threading
from datetime import UTC, datetime

from streamlit.testing.v1 import AppTest

from browsing import STEADY, add, text
from sawtooth_analysis import loading
from sawtooth_analysis.live import LiveAnalysis
from sawtooth_analysis.loading.pruning import prune
from sawtooth_analysis.options import Options
from sawtooth_dashboard import opening
from sawtooth_ingest.store import Store
from sawtooth_reports import wording


def shown(kept):
    from datetime import UTC

    from sawtooth_dashboard import opening

    opening.show(kept, UTC)


def test_the_last_verdicts_stand_in_under_the_same_settings_until_a_prune(tmp_path, monkeypatch):
    def restarted(options):
        return LiveAnalysis(store, options, UTC, opening.summarise)

    def held_up(*_):
        released.wait()
        raise InterruptedError

    with Store(tmp_path) as store:
        add(store, STEADY, 3)
        first = restarted(Options())
        report = first.latest().whole.report
        assert first.kept() == b""

        released = threading.Event()
        monkeypatch.setattr(loading, "load", held_up)
        same, other = restarted(Options()), restarted(Options(window="50k"))
        page = text(AppTest.from_function(shown, args=(same.kept(),)).run())
        assert f"These verdicts are from {report.generated_at:%Y-%m-%d %H:%M}" in page
        assert wording.agent.verdict(report.agents[0]) in page
        assert other.kept() == b""

        prune(store, Options(), datetime.now(UTC), datetime.now(UTC))
        assert same.kept() == b""
        released.set()
