"""What the dashboard is given when it starts."""

from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

from sawtooth_analysis.options import Options
from sawtooth_ingest.store import Store


@dataclass(frozen=True)
class Context:
    store: Store
    options: Options
    zone: tzinfo  # in which times are shown
    previews: bool  # whether uploads keep the first characters of tool arguments and errors
    reports_folder: Path | None  # where scheduled reports are kept
