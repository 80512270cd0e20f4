"""What each model accepts, from the snapshot in capabilities.tsv (written by scripts/snapshot_capabilities.py)."""

from functools import lru_cache

from msgspec import Struct, json

from nika.catalog import prices
from nika.catalog.snapshots import find_row


class Reasoning(Struct, frozen=True, omit_defaults=True):
    """The ways in which a model's reasoning can be set. With none of them, it has no setting."""

    efforts: tuple[str, ...] = ()  # its own effort levels, lowest first
    has_switch: bool = False  # it can be turned on and off
    has_budget: bool = False  # it takes a number of tokens


class Capabilities(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one model accepts. The defaults describe an unknown model, which is sent every option."""

    context_tokens: int | None = None  # the maximum input
    output_tokens: int | None = None  # the maximum output, reasoning included
    reasoning: Reasoning | None = None  # None if unknown
    accepts_temperature: bool = True
    accepts_images: bool = True
    accepts_schema: bool = True  # it can enforce a JSON schema on its answer


@lru_cache(maxsize=1024)
def get_capabilities(model: str) -> Capabilities:
    """Return what `model`, written as `provider/name`, accepts."""
    row = None if prices.is_free(model) else find_row("capabilities.tsv", model, date_replacement="")
    return json.decode(row[0], type=Capabilities) if row else Capabilities()


def get_context_window(model: str) -> int | None:
    """Return the maximum input tokens of `model`, or None if no snapshot has a figure."""
    return get_capabilities(model).context_tokens or prices.get_context_window(model)


def get_output_limit(model: str) -> int | None:
    """Return the maximum output tokens of `model`, or None if the snapshot has no figure."""
    return get_capabilities(model).output_tokens
