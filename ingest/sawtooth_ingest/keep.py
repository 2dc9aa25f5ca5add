"""The settings that bear on loading."""

import msgspec


class Keep(msgspec.Struct, frozen=True):
    """What the user wants stored, beyond the default."""

    previews: bool = False  # the first characters of tool arguments and error messages
    attributes: tuple[str, ...] = ()  # shell-style patterns for the names of those to keep as they are
    ids: tuple[str, ...] = ()  # the names of attributes that the settings group or judge tasks by
    watch: tuple[str, ...] = ()  # phrases to look for in captured prompts
