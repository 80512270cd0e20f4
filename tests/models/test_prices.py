import genai_prices
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nika.catalog.prices import Price, get_context_window, get_price, is_free, list_priced_models

TIERED = Price(6, 20, cached=0.6, written=7.5, cheaper=(1000, Price(3, 10)))


def test_known_model_has_a_price_and_a_context_window():
    assert get_price("openai/gpt-4o", {}).compute_cost(1_000_000, 100_000) == 3.5
    assert get_context_window("openai/gpt-4o") == 128_000


def test_dated_name_falls_back_to_the_undated_price():
    assert get_price("anthropic/claude-haiku-4-5-20251001") == get_price("anthropic/claude-haiku-4-5") is not None
    assert get_price("openai/gpt-4o-2024-05-13").input == 5


@pytest.mark.parametrize(
    "model",
    [
        "openai/gpt-4o-ultra",
        "openai/gpt",
        "openai/gpt-4o\t128000",
        "anthropic/claude-sonnet-4-6-max",
        "anthropic/claude-opus-4-99",
        "groq/gpt-4o",
        "ollama/gpt-4o",
        "huggingface/openai/gpt-oss-120b",
        "",
    ],
)
def test_unknown_model_has_no_price(model):
    assert get_price(model, {}) is None
    assert get_context_window(model) is None


def test_project_prices_override_the_catalog():
    overrides = {"openai/gpt-4o": Price(1, 2), "ollama/m": Price(3, 4)}
    assert {model: get_price(model, overrides) for model in overrides} == overrides


def test_only_local_models_are_free():
    assert all(map(is_free, ["ollama/m", "vllm/m", "mock/echo", "embedded/e", "decision/d"]))
    assert not any(map(is_free, ["openai/m", "nvidia/m", "unknown/m"]))


def test_cost_applies_tiers_and_cache_rates():
    assert TIERED.compute_cost(1000, 100) == pytest.approx(0.004)
    assert TIERED.compute_cost(2000, 100, 1000, 400) == pytest.approx(
        (600 * 6 + 400 * 7.5 + 1000 * 0.6 + 100 * 20) / 1e6
    )


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(list_priced_models()), st.lists(st.integers(0, 400_000), min_size=6, max_size=6))
def test_cost_without_cache_counts_is_an_upper_bound(model, counts):
    input_tokens, output_tokens, cached, cache_writes, extra_input, extra_output = counts
    price = get_price(model)
    assert (
        price.compute_cost(input_tokens, output_tokens, cached, cache_writes)
        <= price.compute_cost(input_tokens + extra_input, output_tokens + extra_output) + 1e-12
    )


@pytest.mark.parametrize("input_tokens", [1000, 300_000])
@pytest.mark.parametrize("model", ["openai/gpt-4o-mini", "openai/gpt-5.4", "anthropic/claude-sonnet-4-5"])
def test_snapshot_matches_its_source(model, input_tokens):
    provider, name = model.split("/")
    usage = genai_prices.Usage(input_tokens=input_tokens, output_tokens=500, cache_read_tokens=200)
    expected = genai_prices.calc_price(usage, name, provider_id=provider).total_price
    assert get_price(model).compute_cost(input_tokens, 500, 200, 0) == pytest.approx(float(expected))
