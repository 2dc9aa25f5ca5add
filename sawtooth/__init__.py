"""Is an LLM agent's context compaction set right? Sawtooth tells from its OpenTelemetry traces.

The names in `__all__` and the module `sawtooth.instrument` are the whole public API.
Every other module may change between releases.
"""

from sawtooth.api import Analysis, ingest, load
from sawtooth_ingest.errors import InputError, StoreError

__all__ = ["Analysis", "InputError", "StoreError", "ingest", "load"]
