"""The errors that a user can act on. Front ends print their message, never a traceback."""


class InputError(ValueError):
    """A file, option or setting that cannot be used. The message says what to do about it."""


class StoreError(RuntimeError):
    """The store cannot be opened or written."""


class StoreBusyError(StoreError):
    """Another process kept the store for longer than we would wait."""
