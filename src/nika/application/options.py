"""The options of a run, which the command line, the Python API, the web page and the MCP server all use."""

import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from os import PathLike
from typing import Any, TypedDict, cast

from nika.catalog.formatting import format_suggestion
from nika.errors import UsageError
from nika.language.questions import Answerer

StrPath = str | PathLike[str]


class Options(TypedDict, total=False):
    """The keywords of `nika.run`. An option that is None counts as absent."""

    inputs: Mapping[str, Any]
    variables: Mapping[str, str]  # inputs as text, read the way `--var` is
    model: str | None  # replaces the workflow's default model
    max_cost_usd: float | None
    scheduled_for: datetime | str | None  # `run.scheduled_for`; by default, the run's start
    missed: Mapping[str, Any] | None  # `run.missed`: {first, last, count} of the scheduled times that the run covers
    resume: StrPath | None  # a trace's path, a run ID, or "last"
    answers: Mapping[str, Any]  # to the open questions of that run, by task
    by: str | None  # who answers; by default, the user's login name
    answerer: Answerer  # the role of whoever answers; by default, a person
    from_task: str | None
    retry_items: Sequence[str]  # the tasks whose failed items run again, even if `on_error` handled them
    retry_interrupted: bool
    confirm_interrupted: Sequence[str]  # the tasks whose interrupted effect did happen
    accept_changes: bool  # apply answers although the reviewed files changed
    task: str | None
    skip: Sequence[str]
    pause_before: Sequence[str]
    cwd: StrPath | None
    config: StrPath | None
    tools: Mapping[str, Sequence[Callable[..., Any]]]  # offered as mcp:NAME/function


# By option: its type, and that type in words.
_OPTION_TYPES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("inputs", "answers", "tools"), (Mapping, "a dict by name")),
    "variables": (Mapping, "a dict of text by name (`inputs` takes other values)"),
    **dict.fromkeys(
        ("skip", "pause_before", "confirm_interrupted", "retry_items"), (list | tuple, "a list of task names")
    ),
    **dict.fromkeys(("resume", "cwd", "config"), (str | PathLike, "text or a path")),
    **dict.fromkeys(("model", "by", "answerer", "from_task", "task"), (str, "text")),
    "scheduled_for": (datetime | str, "a datetime or RFC 3339 text"),
    "missed": (Mapping, "a dict with `first`, `last` and `count`"),
    "max_cost_usd": (int | float, "a number"),
    **dict.fromkeys(("retry_interrupted", "accept_changes"), (bool, "True or False")),
}


def validate_options(options: Options) -> Options:
    """Return the `options` that are not None.

    Raises:
        UsageError: An option is unknown, has the wrong type or is empty. An unset variable in a script must not turn a
            resume into a new run.
    """
    provided_options = {name: value for name, value in options.items() if value is not None}
    for name, value in provided_options.items():
        if name not in _OPTION_TYPES:
            raise UsageError("NIKA-USAGE-001", f"there is no option `{name}`.{format_suggestion(name, _OPTION_TYPES)}")
        expected_type, description = _OPTION_TYPES[name]
        if not isinstance(value, expected_type) or value == "" or not _has_string_entries(name, value):
            actual = "empty" if value == "" else repr(value)[:80]
            raise UsageError("NIKA-USAGE-001", f"`{name}` must be {description}, and is {actual}.")
    max_cost_usd = options.get("max_cost_usd")
    if max_cost_usd is not None and (isinstance(max_cost_usd, bool) or not 0 <= max_cost_usd <= sys.float_info.max):
        raise UsageError("NIKA-USAGE-001", f"--max-cost-usd must be zero or more, and is {max_cost_usd}.")
    return cast(Options, provided_options)


def _has_string_entries(name: str, value: Any) -> bool:
    """Return whether a dict's keys or a list's items are all strings. For `variables`, its values must be too."""
    if not isinstance(value, Mapping | list | tuple):
        return True
    dict_values = value.values() if isinstance(value, Mapping) and name == "variables" else ()
    return all(isinstance(entry, str) for entry in (*value, *dict_values))
