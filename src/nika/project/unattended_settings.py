"""The `alerts` and `traces` sections of `nika.yaml`."""

from typing import Any, Literal

from msgspec import Struct

from nika.language.durations import parse_age
from nika.language.parser.blocks import Block, Key
from nika.language.parser.node_parsers import Converted, ListOf, LiteralData, OneOf, String

type AlertEvent = Literal["failure", "question"]


class AlertSettings(Struct, frozen=True, kw_only=True):
    """`alerts`. The receiver is named only by a variable, so a checkout cannot supply its URL."""

    url_env: str
    events: tuple[AlertEvent, ...] = ("failure", "question")
    page_url: str | None = None

    @property
    def needs_trust(self) -> bool:
        """Whether the variable may hold a URL that is meant for something else, such as a deployment hook."""
        return {"ALERT", "ALERTS"}.isdisjoint(self.url_env.split("_"))


class TraceSettings(Struct, frozen=True, kw_only=True):
    """`traces`."""

    keep: float  # seconds


def build_alerts_parser() -> Block:
    """Return the parser of `alerts`."""
    variable_name = String("the name of an environment variable, not its value", r"[A-Za-z_]\w*")
    events = Converted(ListOf(OneOf("failure", "question"), allow_empty=False), tuple)
    page_url = String("an http or https URL with no query", r"https?://[^\s?#<>]+")
    keys = {
        "url_env": Key(variable_name, "The variable that holds the webhook's URL.", required=True),
        "events": Key(events, "What to report; both by default."),
        "page_url": Key(page_url, "The address at which people open the page of `nika serve`, for links."),
    }
    return Block(keys, build=AlertSettings)


def build_traces_parser() -> Block:
    """Return the parser of `traces`."""
    keep = Key(Converted(LiteralData(), _parse_keep), "How long a trace is kept, such as `30d`.", required=True)
    return Block({"keep": keep}, build=TraceSettings)


def _parse_keep(value: Any) -> float:
    if not (keep_seconds := parse_age(str(value))):
        raise ValueError("the duration must be above zero")
    return keep_seconds
