"""Spares a process the import of pandas, which Sawtooth does not use but Streamlit installs.

Arrow and DuckDB import it only to ask whether a list is one of its types, and that takes a third of a second.
"""

import sys
from importlib.abc import MetaPathFinder


class _WithoutPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def do_without_pandas() -> None:
    """For the rest of the process, so only for one that is Sawtooth's own and shows no dashboard."""
    if "pandas" not in sys.modules:
        sys.meta_path.insert(0, _WithoutPandas())
