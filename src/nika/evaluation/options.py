"""The options of an evaluation, which the command line and the Python API both use."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from nika.application.options import StrPath, validate_options
from nika.catalog.formatting import format_suggestion
from nika.errors import UsageError

type CaseSource = StrPath | Sequence[Mapping[str, Any]]  # a table's path, or its rows
type _Name = Annotated[str, Meta(min_length=1)]


class EvaluationOptions(TypedDict, total=False):
    """The keywords of `nika.evaluate`. An option that is None counts as absent."""

    models: Sequence[str]  # each replaces the workflow's default model in turn
    repeat: int  # the number of runs of each case
    scorer: StrPath | None  # a workflow that takes `inputs`, `outputs` and `expected`, and outputs `score`
    min_score: float | None
    baseline: str | None  # an evaluation's ID, or "last"
    max_cost_usd: float | None  # of all runs together
    concurrency: int | None  # the number of cases that run at once; by default, the provider's limit
    record: StrPath | None  # the directory to store the models' replies in
    replay: StrPath | None  # the directory to take the models' replies from
    junit: StrPath | None  # the file to write a JUnit XML report to
    cwd: StrPath | None
    config: StrPath | None
    tools: Mapping[str, Sequence[Callable[..., Any]]]  # offered as mcp:NAME/function


class EvaluationSettings(Struct, frozen=True, kw_only=True):
    """`EvaluationOptions` after validation, with its defaults."""

    models: tuple[_Name, ...] = ()
    repeat: Annotated[int, Meta(ge=1, le=1000)] = 1
    scorer: _Name | None = None
    min_score: Annotated[float, Meta(ge=0, le=1)] | None = None
    baseline: _Name | None = None
    max_cost_usd: float | None = None
    concurrency: Annotated[int, Meta(ge=1, le=256)] | None = None
    record: _Name | None = None
    replay: _Name | None = None
    junit: _Name | None = None
    cwd: _Name | None = None
    config: _Name | None = None
    tools: dict[str, Any] = {}


def parse_options(options: EvaluationOptions) -> EvaluationSettings:
    """Return the settings that `options` describe. Raises UsageError if one is unknown or invalid."""
    values = {}
    for name, value in options.items():
        if name not in EvaluationSettings.__struct_fields__:
            suggestion = format_suggestion(name, EvaluationSettings.__struct_fields__)
            raise UsageError("NIKA-USAGE-001", f"there is no option `{name}`.{suggestion}")
        if value is not None:
            values[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    try:
        settings = msgspec.convert(values, EvaluationSettings)
    except msgspec.ValidationError as error:
        raise UsageError("NIKA-USAGE-001", f"an option is invalid: {str(error).replace('`$.', '`')}.") from None
    validate_options({"max_cost_usd": settings.max_cost_usd})
    if settings.record and settings.replay:
        raise UsageError("NIKA-USAGE-001", "give either `record` or `replay`, and not both.")
    return replace(settings, models=tuple(dict.fromkeys(settings.models)))
