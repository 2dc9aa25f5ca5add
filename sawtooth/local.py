"""Where this user's coding agents keep their transcripts. Only `--local` leads here, and nothing there is written."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sawtooth.settings import Settings
from sawtooth_ingest.decoding import FileResult
from sawtooth_ingest.errors import StoreError
from sawtooth_ingest.formats.containers import openclaw
from sawtooth_ingest.load import Loader
from sawtooth_ingest.store import Store

LIST_PRICES = "Dollars are the API's list prices, which a subscriber does not pay."
POLL_SECONDS = 5.0
_IDLE_FACTOR = 10  # a changed file is read whole, so long sessions are read less often
_CHATS = ("*/chats/**/*.json*",)
_OPENCLAW = (f"*/agent/{openclaw.FILE_NAME}", "*/sessions/**/*.jsonl*")
_log = logging.getLogger(__name__)


class Folder(NamedTuple):
    agent: str
    path: Path
    patterns: tuple[str, ...] = ("**/*.jsonl*",)

    def files(self) -> list[str]:
        found = {file for pattern in self.patterns for file in self.path.glob(pattern)}
        return sorted(str(file) for file in found if file.suffix != ".lock" and file.is_file())


def folders() -> list[Folder]:
    def home(variable: str, usual: str) -> Path:
        return Path(os.environ.get(variable) or usual).expanduser()

    codex = home("CODEX_HOME", "~/.codex")
    return [
        Folder("Claude Code", home("CLAUDE_CONFIG_DIR", "~/.claude") / "projects"),
        Folder("Codex", codex / "sessions"),
        Folder("Codex", codex / "archived_sessions"),
        Folder("Gemini CLI", home("GEMINI_CLI_HOME", "~") / ".gemini" / "tmp", _CHATS),
        Folder("Gemini CLI", Path("~/.cache/.gemini/tmp").expanduser(), _CHATS),  # under the macOS sandbox
        Folder("pi", home("PI_CODING_AGENT_SESSION_DIR", str(home("PI_CODING_AGENT_DIR", "~/.pi/agent") / "sessions"))),
        Folder("OpenClaw", home("OPENCLAW_STATE_DIR", "~/.openclaw") / "agents", _OPENCLAW),
    ]


def find() -> dict[Folder, list[str]]:
    return {folder: folder.files() for folder in folders()}


def _state(file: Path) -> list[tuple[int, int]]:
    """It changes whenever the file's content does. A database's new entries go to its log first."""
    log = openclaw.log_of(file)
    statuses = map(Path.stat, [file, log] if file.name == openclaw.FILE_NAME and log.exists() else [file])
    return [(status.st_size, status.st_mtime_ns) for status in statuses]


class Follower:
    """Loads the transcripts that are new or have changed."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._loaded: dict[str, list[tuple[int, int]]] = {}
        self._sessions: dict[str, set[str]] = {}  # the trace ids in each file
        self._told: set[str] = set()

    def catch_up(self) -> None:
        found, states = find(), {}
        for name in (name for names in found.values() for name in names):
            with suppress(OSError):  # the agent has just deleted it
                states[name] = _state(Path(name))
        changed = [name for name in states if states[name] != self._loaded.get(name)]
        places = [folder.path for folder in found]
        results = self._load(changed, places)
        # A session that was pruned and goes on comes back whole, with the files of its sub-agents.
        if sessions := set().union(*(result.sessions for result in results)):
            resumed = self._store.pruned_in_part(sessions)
            others = [name for name in states if resumed & self._sessions.get(name, set()) and name not in changed]
            results += self._load(others, places)
        self._loaded = states
        faults = (
            text for result in results if not (result.complete or result.is_harmless) for text in result.messages()
        )
        for message in faults:
            if message not in self._told:
                self._told.add(message)
                _log.warning("%s", message)

    def _load(self, names: list[str], places: list[Path]) -> list[FileResult]:
        with Loader(self._store, self._settings.keep) as loader:
            results = list(loader.read_files(names, given=places)) if names else []
        self._sessions |= {result.name: result.sessions for result in results}
        return results

    def run(self, stop: threading.Event) -> None:
        pause = 0.0
        while not stop.wait(pause):
            started = time.monotonic()
            try:
                self.catch_up()
            except (StoreError, OSError) as error:
                _log.warning("The transcripts were not loaded, and will be tried again: %s", error)
            took = time.monotonic() - started
            pause = min(max(POLL_SECONDS, _IDLE_FACTOR * took), 12 * POLL_SECONDS)


@contextmanager
def following(store: Store, settings: Settings) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=Follower(store, settings).run, args=[stop], name="sawtooth-local", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(POLL_SECONDS)  # a load that is cut short is made up for at the next start
