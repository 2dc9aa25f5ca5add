"""The identifiers in a text: URLs, paths, order numbers, and any word with four digits in a row."""

import re
from string import ascii_lowercase, ascii_uppercase, digits

_URL = re.compile(rb"https?://[^\s\"'<>()\[\]{}|\\^`,]+")
# A slash alone does not make a path: "and/or" and "km/h" have one.
_PATH = re.compile(rb"(?:~|\.{0,2})/[\w.-]{2}.*|[^/]+/[^/]+/.+|[^/]+/[^/]*\.[A-Za-z]\w{0,7}")
# JSON that was cut, or stands amid prose, keeps its escapes. A Windows path is matched first, as it looks alike.
_BACKSLASHED = re.compile(rb"\b[A-Za-z]:\\\w[\w.\\-]*|\\(?:u[0-9a-fA-F]{4}|[nrt\\/])")
_SHAPES = {
    **dict.fromkeys(f"{ascii_lowercase}_.~".encode(), "a"),
    **dict.fromkeys(ascii_uppercase.encode(), "A"),
    **dict.fromkeys(digits.encode(), "0"),
    **dict.fromkeys(b"/\\", "/"),
    ord("-"): "-",
}
_SHAPE = "".join(_SHAPES.get(byte, " ") for byte in range(256)).encode()
_SIGNS = (b"0000", b"AA-00", b"/")


def find_identifiers(text: bytes) -> set[bytes]:
    found = set()
    if b"\\" in text:
        text = _BACKSLASHED.sub(_unescaped, text)
    if b"://" in text:
        found = {url.rstrip(b".;:!?") for url in _URL.findall(text)}
        text = _URL.sub(b" ", text)
    # Searching the text's shape for signs is many times faster than trying a pattern at every word.
    shape = text.translate(_SHAPE) + b" "
    for sign in _SIGNS:
        end = 0
        while (at := shape.find(sign, end)) >= 0:
            start, end = shape.rfind(b" ", 0, at) + 1, shape.find(b" ", at)
            word = text[start:end].rstrip(b".-/\\").lstrip(b"-").replace(b"\\", b"/")
            if sign != b"/" or _PATH.fullmatch(word):
                found.add(word)
    return found


def _unescaped(found: re.Match[bytes]) -> bytes:
    text = found[0]
    return text if not text.startswith(b"\\") else b"/" if text.endswith((b"\\", b"/")) else b" "
