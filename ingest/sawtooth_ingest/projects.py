"""Which repository a coding agent's working folder belongs to."""

import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath

_HOME = re.compile(r"(/home/[^/]+|([A-Za-z]:)?/Users/[^/]+|/root)")
# Where worktrees and packages usually lie, with the repository's name as the group.
_USUAL_PLACES = [
    re.compile(pattern)
    for pattern in (
        r"/\.codex/worktrees/[^/]+/([^/]+)",
        r"/\.cursor/worktrees/([^/]+)",
        r"/conductor/workspaces/([^/]+)",
        r"([^/]+?)(?:/\.claude/|/\.git/|/\.|[.-])worktrees?/",
        r"([^/]+)/(?:packages|crates)/",
    )
]


def repository(folder: str, *, may_look: bool) -> str | None:
    """Its name: from git's files if the folder is on this machine and `may_look`, else from the path."""
    if may_look and (root := _root_on_disk(Path(folder))):
        return root.name.removesuffix(".git")
    path = PureWindowsPath(folder)  # which takes either sort of slash
    if _HOME.fullmatch(path.as_posix()):
        return "~"  # and not a person's name
    found = next(filter(None, (place.search(path.as_posix()) for place in _USUAL_PLACES)), None)
    return found[1] if found else path.name or None


def _root_on_disk(folder: Path) -> Path | None:
    with suppress(OSError, ValueError):
        for holder in (folder, *folder.parents) if folder.is_absolute() else ():
            if _HOME.fullmatch(str(holder)):
                break  # a repository of dotfiles is not the project of every folder below it
            if (holder / ".git").is_dir():
                return holder
            if (holder / ".git").is_file():
                # A worktree's says "gitdir: REPOSITORY/.git/worktrees/NAME".
                git = holder / (holder / ".git").read_text().removeprefix("gitdir:").strip()
                if git.parent.name != "worktrees":
                    return holder
                shared = git.parents[1].resolve()
                return shared.parent if shared.name.startswith(".") else shared
    return None
