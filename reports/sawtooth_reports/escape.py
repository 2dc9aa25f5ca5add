"""Text from traces stays text, wherever a report is pasted."""

import re
from html import escape

# Chats find mentions, references and links after they have undone any escapes. An invisible break stops them.
_LIVE = re.compile(r"(?<=@)(?=\S)|(?<=#)(?=\w)|(?<=:)(?=//)|(?<=\bwww)(?=\.)|(?<=\])(?=\()|(?<=<)(?=\S)", re.IGNORECASE)
# An underscore inside a word is no emphasis, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?![\d$])")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)](?: |$))")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Names from traces must not be able to steer the terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def inert(text: str) -> str:
    """Plain text that neither pings anybody nor becomes a link."""
    return _LIVE.sub("\N{ZERO WIDTH SPACE}", text)


def markdown(text: str) -> str:
    """One line of Markdown that shows `text` as it is."""
    line = _MARKUP.sub(r"\\\g<0>", inert(" ".join(text.split())))
    return escape(_LIST_NUMBER.sub(r"\g<0>\\", line), quote=False)
