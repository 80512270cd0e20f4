"""The `response` and `redirects` arguments of `nika:fetch`, which make an HTTP response a value."""

from collections.abc import Iterable, Sequence

from nika.catalog.tools.declaration import (
    INVALID_ARGUMENT_CODE,
    UNKNOWN_VALUE,
    Args,
    ArgumentError,
    declare_object,
    declare_parameter,
)

_STATUS_CLASSES = ("2xx", "3xx", "4xx", "5xx")

RESPONSE_PARAMETER = {
    "description": "Return `{status_code, url, body}` for each status in `accept`, instead of failing outside 2xx.",
    **declare_object(
        "accept",
        accept=declare_parameter(
            "array",
            "Statuses such as `404`, and classes such as `2xx`.",
            items={"type": ["integer", "string"], "minimum": 200, "maximum": 599},
            minItems=1,
            maxItems=16,
        ),
        headers=declare_parameter("boolean", "Add `headers` and `links`.", default=False),
        tls=declare_parameter("boolean", "Add the TLS version and the server's certificate.", default=False),
    ),
}
REDIRECTS_PARAMETER = {
    "description": "Return `{status_code, url, body, hops}`, with one entry in `hops` for each response.",
    **declare_object(
        follow=declare_parameter("boolean", "Follow redirects.", default=True),
        max=declare_parameter("integer", "The maximum number of redirects to follow.", minimum=0, maximum=20),
    ),
}


def get_status_class(status: int) -> str:
    """Return the class of `status`, such as `4xx`. An invalid status is in `5xx` (RFC 9110, section 15)."""
    return f"{status // 100}xx" if 100 <= status <= 599 else "5xx"


def is_status_accepted(status: int, accepted: Sequence[int | str]) -> bool:
    """Return whether `accepted`, a list of statuses and classes, includes `status`."""
    return status in accepted or get_status_class(status) in accepted


def validate_response_options(args: Args) -> Iterable[ArgumentError]:
    """Yield the errors in `response` and `redirects` that their schemas cannot express."""
    match args.get("redirects"):
        case {"follow": False, "max": _}:
            message = "`redirects.max` has no effect with `follow: false`; remove one of them"
            yield ArgumentError(INVALID_ARGUMENT_CODE, message, "redirects", ("max",))
    match args.get("response"):
        case {"accept": list(accepted)}:
            for index, entry in enumerate(accepted):
                if entry is not UNKNOWN_VALUE and (problem := _find_entry_problem(accepted, index)):
                    message = f"`response.accept` has {entry!r}, which {problem}"
                    yield ArgumentError(INVALID_ARGUMENT_CODE, message, "response", ("accept", index))


def _find_entry_problem(accepted: list[int | str], index: int) -> str | None:
    entry = accepted[index]
    if isinstance(entry, str) and entry not in _STATUS_CLASSES:
        return f"is neither an integer nor one of {', '.join(_STATUS_CLASSES)}"
    if entry in accepted[:index]:
        return "is listed twice"
    if isinstance(entry, int) and get_status_class(entry) in accepted:
        return f"`{get_status_class(entry)}` already includes"
    return None
