"""Model prices, from the snapshot in prices.tsv (written by scripts/snapshot_prices.py).

An unknown model is unpriced.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct, json

from nika.catalog.providers import PROVIDERS
from nika.catalog.snapshots import find_row, get_snapshot_path, read_snapshot

_SNAPSHOT_NAME = "prices.tsv"

with open(get_snapshot_path(_SNAPSHOT_NAME), encoding="utf-8") as _file:
    CATALOG_DATE = _file.readline().split()[-1]


class Price(Struct, frozen=True, omit_defaults=True):
    """US dollars per million tokens. Where the rate depends on the prompt's size, these are the highest."""

    input: float
    output: float
    cached: float | None = None  # input read from the provider's cache
    written: float | None = None  # input written to the cache, where that costs more than plain input
    cheaper: tuple[int, Price] | None = None  # the price of a call with at most this many input tokens

    def compute_cost(
        self, input_tokens: int, output_tokens: int, cached_tokens: int = 0, cache_write_tokens: int | None = None
    ) -> float:
        """Return one call's cost in dollars. It is monotonic, and an upper bound if the cache counts are omitted."""
        if self.cheaper and input_tokens <= self.cheaper[0]:
            return self.cheaper[1].compute_cost(input_tokens, output_tokens, cached_tokens, cache_write_tokens)
        cached = min(cached_tokens, input_tokens)
        uncached = input_tokens - cached
        cache_writes = uncached if cache_write_tokens is None else min(cache_write_tokens, uncached)
        return (
            (uncached - cache_writes) * self.input
            + cache_writes * (self.input if self.written is None else self.written)
            + cached * (self.input if self.cached is None else self.cached)
            + output_tokens * self.output
        ) / 1e6


def get_price(model: str, overrides: Mapping[str, Price] | None = None) -> Price | None:
    """Return the price of `model` from `overrides` or the snapshot; None if it is free or unknown."""
    if overrides and model in overrides:
        return overrides[model]
    entry = _find_entry(model)
    return entry[0] if entry else None


def get_context_window(model: str) -> int | None:
    """Return the maximum input tokens of `model`, or None if the snapshot has no figure."""
    entry = _find_entry(model)
    return entry[1] if entry else None


def is_free(model: str) -> bool:
    """Return whether `model` runs on the user's own machines, and so has no price."""
    prefix = model.partition("/")[0]
    return prefix in ("mock", "embedded", "decision") or (prefix in PROVIDERS and PROVIDERS[prefix].is_local)


def list_priced_models() -> list[str]:
    """Return the name of every model in the snapshot."""
    lines = read_snapshot(_SNAPSHOT_NAME).splitlines()
    names = (line.partition("\t")[0] for line in lines if not line.startswith("#"))
    return [name for name in names if not name.endswith("-DATE")]


@lru_cache(maxsize=64)
def find_canonical_name(model: str) -> str | None:
    """Return the snapshot's name for a `model` that is written without its provider or with other punctuation."""
    provider, _, name = model.lower().rpartition("/")
    if is_free(model) or not (letters := re.findall("[a-z0-9]", name)) or len(letters) > 100:
        return None
    provider_pattern = re.escape(provider) if provider else "[a-z]+"
    matches = re.findall(rf"\n({provider_pattern}/{'[-._]?'.join(letters)})\t", read_snapshot(_SNAPSHOT_NAME))
    provider_order = list(PROVIDERS)
    return min(matches, key=lambda candidate: provider_order.index(candidate.partition("/")[0]), default=None)


@lru_cache(maxsize=1024)
def _find_entry(model: str) -> tuple[Price, int | None] | None:
    row = None if is_free(model) else find_row(_SNAPSHOT_NAME, model, date_replacement="-DATE")
    if row is None:
        return None
    window, price = row
    return json.decode(price, type=Price), int(window) if window else None
