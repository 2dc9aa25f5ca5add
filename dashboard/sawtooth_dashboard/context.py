"""What the dashboard is given when it starts, and the options that it needs of Streamlit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

from sawtooth_analysis.options import Options
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.store import Store
from sawtooth_reports.archive import JobState

_LIGHT = {
    "primaryColor": "#2a6cbb",
    "backgroundColor": "#ffffff",
    "secondaryBackgroundColor": "#f3f5f8",
    "textColor": "#1c2430",
    "borderColor": "#dfe3ea",
}
_DARK = {
    "primaryColor": "#4a8fe0",
    "backgroundColor": "#11151c",
    "secondaryBackgroundColor": "#1b212c",
    "textColor": "#e6eaf0",
    "borderColor": "#2e3644",
}

# The fonts are Streamlit's own, which it serves itself.
STREAMLIT_OPTIONS: dict[str, object] = {
    "browser.gatherUsageStats": False,
    "client.toolbarMode": "viewer",
    "client.showErrorDetails": "type",  # the rest goes to the log: a message may quote a trace, and is read as Markdown
    "client.showErrorLinks": False,
    "client.disableDataExport": True,  # the Data page's downloads keep a name from running as a formula
    "runner.postScriptGC": False,  # a full collection after each click takes longer than most pages
    "server.maxUploadSize": 500,
    "theme.baseFontSize": 15,
    "theme.baseRadius": "0.5rem",
    "theme.paddingTop": "0rem",
    "theme.paddingBottom": "3rem",
    **{f"theme.light.{name}": value for name, value in _LIGHT.items()},
    **{f"theme.dark.{name}": value for name, value in _DARK.items()},
}


@dataclass(frozen=True)
class Context:
    store: Store
    options: Options
    zone: tzinfo  # in which times are shown
    keep: Keep  # of uploads
    reports_folder: Path | None  # where scheduled reports are kept
    jobs: Callable[[], Sequence[JobState]] = tuple  # what the server does by the clock
    has_token: bool = False
