"""Rewrite src/nika/catalog/capabilities.tsv from a checkout of github.com/anomalyco/models.dev.

Usage: uv run scripts/snapshot_capabilities.py CHECKOUT_DIRECTORY
"""

import sys
import tomllib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import json

from nika.catalog.capabilities import Capabilities, Reasoning
from nika.catalog.snapshots import get_snapshot_path

SAME_NAMES = ("anthropic", "azure", "deepseek", "groq", "huggingface", "mistral", "nvidia", "openai", "openrouter")
PROVIDER_NAMES = {name: name for name in SAME_NAMES} | {"google": "gemini", "moonshotai": "moonshot", "xai": "xai"}
API_NAMES = {"anthropic": "messages", "openai": "responses", "azure": "responses"}  # the rest use chat completions
EFFORT_ORDER = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

type Table = dict[str, Any]


def merge_tables(base: Table, override: Table) -> Table:
    """Return `base` with the values of `override`, merging nested tables."""
    merged = base | override
    for key in base.keys() & override.keys():
        if isinstance(base[key], dict) and isinstance(override[key], dict):
            merged[key] = merge_tables(base[key], override[key])
    return merged


def load_model(checkout: Path, path: Path) -> Table:
    """Return the model at `path`, with the values that it inherits from its `base_model`."""
    model = tomllib.loads(path.read_text())
    if "base_model" not in model:
        return model
    base = tomllib.loads((checkout / "models" / f"{model['base_model']}.toml").read_text())
    for key_path in model.get("base_model_omit", ()):
        *parents, key = key_path.split(".")
        table = base
        for parent in parents:
            table = table.get(parent, {})
        table.pop(key, None)
    return merge_tables(base, model)


def build_reasoning(reasoning: Table | None) -> Reasoning | None:
    """Return the settings in `reasoning`, or None if the model reasons and the source lists no setting."""
    if not reasoning:
        return None
    efforts = tuple(effort for effort in EFFORT_ORDER if effort in reasoning.get("effort", ()))
    settings = Reasoning(efforts, bool(reasoning.get("toggle")), "budget" in reasoning)
    return None if reasoning["supported"] and settings == Reasoning() else settings


def build_capabilities(model: Table, api_name: str) -> Capabilities:
    """Return what `model` accepts on the API `api_name`."""
    api_features = model.get("api", {}).get(api_name, {}).get("capabilities", {})
    features, limits = merge_tables(model.get("capabilities", {}), api_features), model.get("limit", {})
    return Capabilities(
        context_tokens=limits.get("input") or limits.get("context") or None,
        output_tokens=limits.get("output") or None,
        reasoning=build_reasoning(features.get("reasoning")),
        accepts_temperature=features.get("temperature", True),
        accepts_images=any(modality.startswith("image") for modality in model["modalities"]["input"]),
        accepts_schema=features.get("structured_output", True),
    )


def format_rows(checkout: Path, source_name: str) -> Iterator[str]:
    """Yield a TSV row for each text model of the provider `source_name`."""
    directory = checkout / "providers" / source_name / "models"
    for path in filter(Path.exists, directory.rglob("*.toml")):
        model = load_model(checkout, path)
        if model["modalities"]["output"] == ["text"] and "text" in model["modalities"]["input"]:
            name = path.relative_to(directory).as_posix().removesuffix(".toml").lower()
            capabilities = build_capabilities(model, API_NAMES.get(source_name, "chat-completions"))
            yield f"{PROVIDER_NAMES[source_name]}/{name}\t{json.encode(capabilities).decode()}"


def main(checkout: Path) -> None:
    header = [
        f"Model, and what it accepts, as of {datetime.now(UTC):%Y-%m-%d}",
        "By scripts/snapshot_capabilities.py, from models.dev (github.com/anomalyco/models.dev):",
        *(checkout / "LICENSE").read_text().splitlines(),
    ]
    rows = sorted(row for source_name in PROVIDER_NAMES for row in format_rows(checkout, source_name))
    lines = [*(f"# {line}".strip() for line in header), *rows]
    Path(get_snapshot_path("capabilities.tsv")).write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
