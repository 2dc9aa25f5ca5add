"""Keeps a store's folder from other users and out of git."""

import re
from contextlib import suppress
from pathlib import Path

_OWN_NAME = re.compile(r"store\.(duckdb|draft|cache).*|lock|waiting|reports|notified|jobs|\.gitignore|\.DS_Store")
_OWN_PATTERNS = ("/store.duckdb*", "/store.draft*", "/store.cache/")


def make_private(path: Path) -> None:
    with suppress(OSError):  # it is somebody else's, or its disk has no permissions
        path.chmod(path.stat().st_mode & 0o700)


def protect(folder: Path) -> None:
    """A folder that holds other things too, such as a project's own, stays as it is but for the store's files."""
    ignore = folder / ".gitignore"
    lines = ignore.read_text(errors="replace").splitlines() if ignore.exists() else []
    if all(_OWN_NAME.fullmatch(path.name) for path in folder.iterdir()):
        make_private(folder)
        wanted: tuple[str, ...] = ("*",)
    else:
        wanted = _OWN_PATTERNS
    for pattern in _OWN_PATTERNS:
        for path in folder.glob(pattern.strip("/")):
            make_private(path)
    if missing := [line for line in wanted if line not in lines]:
        with ignore.open("a") as file:
            file.write("\n" * bool(lines) + "".join(f"{line}\n" for line in missing))
