"""Which code a kept result came from."""

import sys
from hashlib import blake2b
from pathlib import Path
from types import ModuleType

import msgspec


def digest(value: object) -> str:
    """Of plain values, structs and dataclasses."""
    return blake2b(repr(msgspec.to_builtins(value)).encode(), digest_size=16).hexdigest()


def code_version(*packages: ModuleType) -> str:
    """The source itself, since an editable install keeps its number, and the version of every library."""
    files = (path for package in packages for path in sorted(Path(package.__path__[0]).rglob("*.py")))
    sources = [blake2b(path.read_bytes()).hexdigest() for path in files]
    libraries = dict.fromkeys(name for folder in sys.path for name in sorted(Path(folder).glob("*.dist-info")))
    return digest([sys.version, sources, [path.name for path in libraries]])
