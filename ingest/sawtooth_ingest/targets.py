"""What a tool call was aimed at, in so few words that it gives nothing away: a file, a program or a host."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from posixpath import normpath
from typing import Any
from urllib.parse import urlsplit

from sawtooth_ingest.privacy import hashed, is_random

_MAX_CHARS = 200
_PATH_KEYS = (
    *("file_path", "filePath", "path", "absolute_path", "notebook_path"),
    *("file", "filename", "file_name", "target_file", "dir_path", "directory"),
)
_COMMAND_KEYS = ("command", "cmd", "full_command")
_PATCHED = re.compile(r"\*\*\* (?:Add|Update|Delete) File: (.+)")
_PATH = re.compile(r"[\w.@+~:()\[\]/ -]+")
_TOKEN = re.compile(r"[A-Za-z\d]{20,}")
_HOME = re.compile(r"(/home/[^/]+|([A-Za-z]:)?/Users/[^/]+|/root|~)(/|$)")
_PROGRAM = re.compile(r"[A-Za-z][\w.+-]{0,39}")
_SUBCOMMAND = re.compile(r"[a-z][a-z:_-]{0,23}")
_DURATION = re.compile(r"[\d.]+[smh]?")
_PLAIN_WORD = re.compile(r"""[ \t\r]*+([^ \t\r'"\\#();<>|&\n]++(?!['"\\#])|[();<>|&\n]++(?!#))""")
_WRITING = re.compile(r"\b(sed|perl)( -\w+)* -\w*i|(?<![\d&=-])>>? ?(?![>&=]| ?/dev/)")
_SHELLS = ("bash", "sh", "zsh", "pwsh", "powershell")
_SETUP = ("cd", "export", "set", "source", "unset", "pushd", ".")  # the command of interest comes after these
_WRAPPERS = ("sudo", "env", "time", "timeout", "nohup", "exec", "command")
# The second word of any other program may be its data.
_WITH_SUBCOMMANDS = frozenset(
    """git gh glab go cargo npm npx pnpm yarn bun deno uv uvx pip poetry conda docker podman kubectl helm terraform aws
    gcloud az make just mise gradle mvn dotnet bundle rails brew apt apt-get systemctl ruff""".split()  # noqa: SIM905
)


def target(arguments: Any, folder: str | None = None) -> str | None:
    """`folder` is the one that the agent works in."""
    if isinstance(arguments, dict):
        if path := _first(arguments, _PATH_KEYS):
            return _file(path, folder) if isinstance(path, str) and len(path) <= _MAX_CHARS else None
        if command := _first(arguments, _COMMAND_KEYS):
            return _with_writing(_command(command), command)
        if isinstance(url := arguments.get("url"), str):
            return _host(url)
        arguments = _first(arguments, ("input", "patch"))
    patched = _PATCHED.search(arguments, 0, 2 * _MAX_CHARS) if isinstance(arguments, str) else None
    return _file(patched[1], folder) if patched and len(patched[1]) <= _MAX_CHARS else None


def _with_writing(program: str | None, command: Any) -> str | None:
    """These programs only read or print, unless they are told to write."""
    if program in ("cat", "echo", "printf", "sed", "perl"):
        line = (" ".join(map(str, command)) if isinstance(command, list) else str(command)).partition("\n")[0]
        if found := _WRITING.search(line, 0, 5 * _MAX_CHARS):
            return f"{program} {'-i' if found[1] else '>'}"
    return program


def _first(arguments: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next(filter(None, map(arguments.get, keys)), None)


@lru_cache(maxsize=1024)
def _file(path: str, folder: str | None) -> str | None:
    """Relative to the folder. Of a file elsewhere, only the last two parts, and never a home folder's name."""
    if "://" in path:
        return None
    path = normpath(path.replace("\\", "/"))
    if not _PATH.fullmatch(path) or path.count(" ") > (3 if "." in path or "/" in path else 0):
        return None
    root = normpath(folder.replace("\\", "/")) + "/" if folder else None
    if root and f"{path}/".startswith(root):
        path = path[len(root) :] or "."
    elif path.startswith(("/", "~", "..")) or path[1:2] == ":":
        home = _HOME.search(path)
        path = "/".join(["…", *path[home.end() if home else 0 :].strip("/").split("/")[-2:]])
    return "/".join(hashed(part) if is_random(part) or _TOKEN.fullmatch(part) else part for part in path.split("/"))


def _host(url: str) -> str | None:
    with suppress(ValueError):
        host = urlsplit(url).hostname
        return host if host and len(host) <= _MAX_CHARS and _PATH.fullmatch(host) and not is_random(host) else None
    return None


def _command(command: Any, depth: int = 0) -> str | None:
    """The first program that does any work, with its subcommand."""
    words = iter(map(str, command)) if isinstance(command, list) else _split(str(command))
    is_skipped = False
    for word in words:
        program = word.rpartition("/")[2]
        if word.startswith("<<"):
            break  # the lines that follow are data
        if word.endswith(("&&", "||", ";", "\n")):
            is_skipped = False
        elif is_skipped or "=" in word or program in _WRAPPERS or _DURATION.fullmatch(word) or word == "(":
            is_skipped |= word.endswith(("$", "=")) or "`" in word  # the words that follow are a variable's value
        elif program in _SETUP:
            is_skipped = True
        elif _PROGRAM.fullmatch(program) and not is_random(word):
            return _with_subcommand(program, words, depth)
        else:
            break
    return None


def _with_subcommand(program: str, following: Iterator[str], depth: int) -> str | None:
    if not (program in _SHELLS or program in _WITH_SUBCOMMANDS or program.startswith("python")):
        return program
    first = next(following, "")
    if program in _SHELLS and first.lower() in ("-c", "-lc", "-command") and not depth:
        return _command(next(following, ""), depth + 1)
    if program.startswith("python") and first == "-m" and _SUBCOMMAND.fullmatch(module := next(following, "")):
        return f"{program} -m {module}"
    return f"{program} {first}" if program in _WITH_SUBCOMMANDS and _SUBCOMMAND.fullmatch(first) else program


def _split(command: str) -> Iterator[str]:
    """`shlex` is slow, and is not needed before the first quote, escape or comment."""
    command, at = command[: 5 * _MAX_CHARS].replace("\\\n", " "), 0
    while plain := _PLAIN_WORD.match(command, at):
        yield plain[1].strip("\n") or "\n"
        at = plain.end()
    lexer = shlex.shlex(command[at:], posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split = " \t\r", True
    with suppress(ValueError):  # a quote that is still open
        for word in lexer:
            yield word.strip("\n") or "\n"
