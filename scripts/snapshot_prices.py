"""Rewrite src/nika/catalog/prices.tsv from the installed genai-prices: `uv run scripts/snapshot_prices.py`.

genai-prices matches names by prefix and substring, which would give an unknown model a neighbour's price. So the
snapshot lists only the names that appear literally in its data, each checked against its own matcher. Where a price
depends on the hour, or is due to change, the highest is kept.
"""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from genai_prices import types
from genai_prices.data import providers

SNAPSHOT_PATH = Path(__file__).parent.parent / "src/nika/catalog/prices.tsv"
PROVIDER_NAMES = {
    **{name: name for name in ("anthropic", "deepseek", "groq", "mistral", "openai", "openrouter")},
    "google": "gemini",
    "moonshotai": "moonshot",
    "x-ai": "xai",
}
UNITS_BY_FIELD = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "written": "cache_write_mtok",
}
# A model that bills a chat by any of these has no price that tokens alone can bound.
NON_TOKEN_UNITS = {"requests_kcount", "output_reasoning_mtok", "output_citation_mtok", "output_image_mtok"}
NOW = datetime.now(UTC)


def iter_literal_names(clause: Any) -> Iterator[str]:
    """Yield the complete model names in a matcher `clause`."""
    match clause:
        case types.ClauseOr(parts) | types.ClauseAnd(parts):
            for part in parts:
                yield from iter_literal_names(part)
        case types.ClauseEquals(name) | types.ClauseStartsWith(name) | types.ClauseContains(name):
            if name[-1].isalnum():
                yield name.lower()


def get_applicable_prices(model: types.ModelInfo) -> list[types.ModelPrice]:
    """Return the prices that apply at some hour of today, or later."""
    if isinstance(model.prices, types.ModelPrice):
        return [model.prices]
    today = [model.get_prices(NOW.replace(hour=hour, minute=minute)) for hour in range(24) for minute in (15, 45)]
    dated = (entry for entry in model.prices if isinstance(entry.constraint, types.StartDateConstraint))
    return today + [entry.prices for entry in dated if not entry.constraint.active(NOW)]


def get_rate(value: Any, input_tokens: float) -> float:
    """Return the rate for a request of `input_tokens`, from a flat or tiered `value`."""
    if not isinstance(value, types.TieredPrices):
        return float(value)
    return float(max([value.base, *(tier.price for tier in value.tiers if input_tokens > tier.start)]))


def build_price(model: types.ModelInfo) -> dict[str, Any] | None:
    """Return the snapshot's entry for `model`, or None if token counts do not bound its cost."""
    rows = [
        {unit: value for unit, value in vars(prices).items() if value is not None}
        for prices in get_applicable_prices(model)
    ]
    if model.id.endswith(":free") and not any(rows):
        return {"input": 0, "output": 0}
    if any(NON_TOKEN_UNITS & row.keys() or not {"input_mtok", "output_mtok"} <= row.keys() for row in rows):
        return None
    tiered = (value for row in rows for value in row.values() if isinstance(value, types.TieredPrices))
    lower_tier = None
    for tier_end in [*sorted({tier.start for value in tiered for tier in value.tiers}), float("inf")]:
        rates = {
            field: max(get_rate(row.get(unit, row["input_mtok"]), tier_end) for row in rows)
            for field, unit in UNITS_BY_FIELD.items()
        }
        entry: dict[str, Any] = {"input": rates["input"], "output": rates["output"]}
        if rates["cached"] < rates["input"]:
            entry["cached"] = rates["cached"]
        if rates["written"] > rates["input"]:
            entry["written"] = rates["written"]
        if lower_tier:
            entry["cheaper"] = lower_tier
        lower_tier = [tier_end, entry]
    return entry


def format_rows(provider: types.Provider, name_template: str) -> Iterator[str]:
    """Yield the TSV rows of `provider`. `name_template` formats a model's name as this engine writes it."""
    for model in provider.models:
        if (price := build_price(model)) is None:
            continue
        for name in {model.id.lower(), *iter_literal_names(model.match)}:
            if "search" in name:  # each call also pays for its searches
                continue
            variants = {name: name}
            if not name.endswith("-latest"):
                variants |= {f"{name}-latest": f"{name}-latest", f"{name}-DATE": f"{name}-20990101"}
            for key, sample in variants.items():
                if provider.find_model(sample) is model:
                    text = json.dumps(price, separators=(",", ":"))
                    yield f"{name_template.format(key)}\t{model.context_window or ''}\t{text}"


def main() -> None:
    rows: set[str] = set()
    for provider in providers:
        if provider.id in PROVIDER_NAMES:
            rows.update(format_rows(provider, PROVIDER_NAMES[provider.id] + "/{}"))
        elif provider.id.startswith("huggingface_"):  # priced only when the name pins the backend
            rows.update(format_rows(provider, "huggingface/{}:" + provider.id.removeprefix("huggingface_")))
    source = distribution("genai-prices")
    header = [
        f"Model, context window, and US dollars per million tokens, as of {NOW:%Y-%m-%d}",
        f"By scripts/snapshot_prices.py, from genai-prices {source.version} (github.com/pydantic/genai-prices):",
        *(source.read_text("licenses/LICENSE") or "").splitlines(),
    ]
    SNAPSHOT_PATH.write_text(
        "".join(f"{line}\n" for line in [*(f"# {line}".strip() for line in header), *sorted(rows)])
    )


if __name__ == "__main__":
    main()
