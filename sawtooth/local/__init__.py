"""Where this user's coding agents keep their transcripts. Only `--local` leads here, and nothing there is written."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sawtooth_ingest.formats.containers import openclaw

State = list[int]  # a file's size, and then other numbers, of which one changes whenever its content does

LIST_PRICES = "Dollars are the API's list prices, which a subscriber does not pay."
_CHATS = ("*/chats/**/*.json*",)
_OPENCLAW = (f"*/agent/{openclaw.FILE_NAME}", "*/sessions/**/*.jsonl*")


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


def states(found: dict[Folder, list[str]]) -> dict[str, State]:
    known = {}
    for name in (name for names in found.values() for name in names):
        with suppress(OSError):  # the agent has just deleted it
            known[name] = _state(Path(name))
    return known


def _state(file: Path) -> State:
    """A database's new entries go to its log first. A copy can restore a file's time of change, but not its ctime."""
    has_log = file.name == openclaw.FILE_NAME and openclaw.log_of(file).exists()
    statuses = map(Path.stat, [file, openclaw.log_of(file)] if has_log else [file])
    return [n for own in statuses for n in (own.st_size, own.st_mtime_ns, own.st_ctime_ns, own.st_ino)]
