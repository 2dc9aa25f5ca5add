"""The one module that reads the store."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from sawtooth_ingest.schema import OUTCOMES, SPANS
from sawtooth_ingest.store import Store

SIMULATED = "sawtooth.simulated"
_UNUSED = ("attributes", "resource", "reader_version", "richness", "digest")


@dataclass(frozen=True)
class Recorded:
    """What the store holds. Each attribute that was asked for is a text column of `spans`, named by `label`."""

    spans: pl.DataFrame
    outcomes: pl.DataFrame


def label(attribute: str) -> str:
    # In hex, because Polars reads some column names as patterns.
    return f"label_{attribute.encode().hex()}"


def read(store: Store, attributes: Iterable[str]) -> Recorded:
    names = list(dict.fromkeys((*attributes, SIMULATED)))
    if not store.exists():
        extra = {"excludes_cache": pl.Boolean} | dict.fromkeys(map(label, names), pl.String)
        spans = _empty(SPANS).drop(_UNUSED).with_columns(pl.lit(None, t).alias(n) for n, t in extra.items())
        return Recorded(spans, _empty(OUTCOMES))
    labels = ", ".join(
        f"coalesce(json_extract_string(attributes, ${n}), json_extract_string(resource, ${n})) AS {label(name)}"
        for n, name in enumerate(names, 1)
    )
    query = f"""
        SELECT s.* EXCLUDE ({", ".join(_UNUSED)}), e.service IS NOT NULL AS excludes_cache, {labels}
        FROM spans s LEFT JOIN cache_exclusive_emitters e
          ON (e.service, e.scope, e.scope_version, e.provider)
           = (coalesce(s.service, ''), coalesce(s.scope, ''), coalesce(s.scope_version, ''),
              coalesce(s.provider, s.model, ''))
    """
    pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
    with store.connect() as connection:
        return Recorded(connection.sql(query, params=pointers).pl(), connection.sql("FROM outcomes").pl())


def _empty(schema: pa.Schema) -> pl.DataFrame:
    return pl.DataFrame(schema.empty_table())
