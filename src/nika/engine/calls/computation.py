"""Runs an internal operation that only reads or computes, such as the jq programs of `extract:`."""

from typing import Any

from nika.engine.context import UnitContext
from nika.engine.effects import ComputeEffect, unwrap_result
from nika.tools.computations import Computation


async def compute(context: UnitContext, computation: Computation, args: dict[str, Any]) -> Any:
    """Return the result of `computation` for `args`. It is neither budgeted nor recorded, so a resume repeats it."""
    return unwrap_result(await context.execute_effect(ComputeEffect(computation, args)))
