"""The money, tokens and calls that a run consumes."""

from msgspec import Struct

from nika.catalog.formatting import format_count, format_dollars


class Spend(Struct, frozen=True, gc=False, omit_defaults=True):
    """An amount of consumption. Amounts add up with `+`."""

    cost_usd: float = 0.0
    tokens: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    unpriced_calls: int = 0  # calls to cloud models whose price is unknown, so `cost_usd` leaves them out

    def __add__(self, other: Spend) -> Spend:
        return Spend(
            self.cost_usd + other.cost_usd,
            self.tokens + other.tokens,
            self.model_calls + other.model_calls,
            self.tool_calls + other.tool_calls,
            self.unpriced_calls + other.unpriced_calls,
        )

    def format_model_usage(self) -> str:
        """Return the tokens, the cost and the number of unpriced calls, for display."""
        parts = [format_count(self.tokens, "token")]
        if self.cost_usd:
            parts.append(format_dollars(self.cost_usd))
        if self.unpriced_calls:
            parts.append("unpriced" if self.unpriced_calls == self.model_calls else f"{self.unpriced_calls:,} unpriced")
        return " · ".join(parts)

    def __str__(self) -> str:
        parts = [format_count(self.model_calls, "model call"), self.format_model_usage()] if self.model_calls else []
        if self.tool_calls:
            parts.append(format_count(self.tool_calls, "tool call"))
        return " · ".join(parts)


ZERO_SPEND = Spend()
