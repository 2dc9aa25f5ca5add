"""What a request of any size would have cost, for whole arrays of them."""

from typing import Any

import numpy as np
import polars as pl

from sawtooth_analysis.advice.policy.triggers import Array
from sawtooth_analysis.prices import RATES


class Tariff:
    def __init__(self, rates: pl.DataFrame) -> None:
        rates = rates.sort("price_id", "above_tokens")
        self._ids, firsts, position = np.unique(rates["price_id"].to_numpy(), return_index=True, return_inverse=True)
        tier = np.arange(len(rates)) - firsts[position]
        # The size above which a tier begins and then its rates, each by tier and price.
        self._lists = np.zeros((1 + len(RATES), tier.max() + 1, len(self._ids)))
        self._lists[0] = np.inf
        self._lists[:, tier, position] = rates["above_tokens", *(f"{name}_rate" for name in RATES)].to_numpy().T

    def position(self, price_id: Any) -> Any:
        """What the other methods take as the `price`."""
        return np.searchsorted(self._ids, price_id)

    def terms(self, price: Any, output: Any, written: Any = 0, written_1h: Any = 0) -> Array:
        """All that `cost_on` needs but the sizes. The writes are shares of what was not read from the cache."""
        start, plain, read, write, write_1h, output_rate = self._lists.take(np.atleast_1d(price), axis=2)
        fresh = plain + written * (write - plain) + written_1h * (write_1h - write)
        return np.stack(np.broadcast_arrays(start, fresh, read - fresh, output * output_rate), axis=1)

    def cost(self, price: Any, size: Array, read: Array, output: Any, written: Any = 0, written_1h: Any = 0) -> Array:
        return cost_on(self.terms(price, output, written, written_1h), size, read)


def cost_on(terms: Array, size: Array, read: Array) -> Array:
    """A request is billed whole on the highest tier that it passes."""
    _, fresh_rate, read_discount, output_cost = terms[0]
    cost: Array = size * fresh_rate + read * read_discount + output_cost
    for tier in range(1, len(terms)):
        if (is_above := size > terms[tier, 0]).any():
            np.copyto(cost, cost_on(terms[tier : tier + 1], size, read), where=is_above)
    return cost
