"""What a request of any size would have cost, for whole arrays of them."""

from typing import Any

import numpy as np
import polars as pl

from sawtooth_analysis.advice.policy.triggers import Array
from sawtooth_analysis.prices import RATES


class Tariff:
    def __init__(self, rates: pl.DataFrame) -> None:
        lists = rates.sort("price_id", "above_tokens").partition_by("price_id", maintain_order=True)
        self._ids = np.array([tiers["price_id"][0] for tiers in lists])
        self._starts = np.full((max(map(len, lists)), len(lists)), np.inf)
        self._rates = np.zeros((len(self._starts), len(RATES), len(lists)))
        for position, tiers in enumerate(lists):
            self._starts[: len(tiers), position] = tiers["above_tokens"]
            self._rates[: len(tiers), :, position] = tiers.select(f"{name}_rate" for name in RATES).to_numpy()

    def position(self, price_id: Any) -> Any:
        """What `cost` takes as the `price`."""
        return np.searchsorted(self._ids, price_id)

    def cost(self, price: Array, size: Array, read: Array, output: Any, written: Any = 0, written_1h: Any = 0) -> Array:
        """`written` and `written_1h` are shares of what was not read from the cache."""

        def at(tier: int) -> Array:
            input_rate, read_rate, write_rate, write_1h_rate, output_rate = self._rates[tier][:, price]
            fresh_rate = input_rate + written * (write_rate - input_rate) + written_1h * (write_1h_rate - write_rate)
            cost: Array = size * fresh_rate + read * (read_rate - fresh_rate) + output * output_rate
            return cost

        cost = at(0)
        for tier in range(1, len(self._starts)):
            if (is_above := size > self._starts[tier, price]).any():
                np.copyto(cost, at(tier), where=is_above)
        return cost
