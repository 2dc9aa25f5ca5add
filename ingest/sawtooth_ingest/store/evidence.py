"""What the calls of each emitter show about whether its input count leaves the cache out.

More cached tokens than input tokens prove that it does, unless the record is faulty. A cached count just under the
input speaks against it: that is usual where the input includes the cache, and where it does not, only
while the input grows past the cached prefix.
Each batch appends its tally, and pruning keeps them, so that no figure depends on the period.
"""

import pyarrow as pa

from sawtooth_ingest.schema import MAX_CALL_TOKENS

TALLIES = pa.schema(
    dict.fromkeys(["service", "scope", "scope_version", "provider"], pa.string())
    | dict.fromkeys(["calls", "proofs", "against"], pa.int64())
)

EMITTER = "coalesce(service, ''), coalesce(scope, ''), coalesce(scope_version, ''), coalesce(provider, model, '')"
# One proof is enough among ten calls, and ten among a thousand. Each weighs as much as there are proofs, up to ten.
EXCLUSIVE_EMITTERS = """(
    SELECT service, scope, scope_version, provider FROM cache_evidence GROUP BY ALL
    HAVING sum(proofs) * least(sum(proofs), 10) >= greatest(1, sum(against)) AND 10 * sum(proofs) ** 2 >= sum(calls)
)"""


def counts_cache(rows: pa.Table) -> bool:
    return any(rows[name].null_count < rows.num_rows for name in ("cache_read_tokens", "cache_write_tokens"))


def tally(spans: str, sign: int = 1) -> str:
    """SQL that counts these spans in, or with a sign of -1 out again."""
    return f"""
        INSERT INTO cache_evidence
        SELECT {EMITTER}, {sign} * count(*), {sign} * count_if(cached > input_tokens),
               {sign} * count_if(cached BETWEEN 0.8 * input_tokens AND input_tokens)
        FROM (SELECT *, coalesce(cache_read_tokens, 0)::DOUBLE + coalesce(cache_write_tokens, 0) AS cached FROM {spans})
        WHERE kind = 'call' AND input_tokens >= 0 AND cached BETWEEN 1 AND {MAX_CALL_TOKENS} GROUP BY ALL
    """
