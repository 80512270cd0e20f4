"""Imports the implementation of a tool or a computation on first use."""

from collections.abc import Awaitable, Callable
from functools import cache
from importlib import import_module
from typing import Any

from nika.catalog.tools.declaration import Tool
from nika.tools.computations import Computation
from nika.tools.context import ToolContext

type ToolFunction = Callable[[dict[str, Any], Any], Awaitable[Any]]  # takes the arguments and the tool's context


def load_implementation(tool: Tool) -> ToolFunction:
    """Return the function that implements the built-in `tool`."""
    return _import_function(tool.implementation)


@cache
def _import_function(reference: str) -> ToolFunction:
    module_name, _, function_name = reference.partition(":")
    function: ToolFunction = getattr(import_module(module_name), function_name)
    return function


async def run_computation(computation: Computation, args: dict[str, Any], context: ToolContext) -> Any:
    """Import the implementation of `computation`, and return its result for `args`."""
    match computation:
        case Computation.EXTRACT:
            from nika.tools.jq import evaluate_extracts

            return await evaluate_extracts(args, context)
        case Computation.LOAD_IMAGES:
            from nika.tools.images import load_images

            return await load_images(args, context)
        case Computation.LOAD_CALIBRATIONS:
            from nika.tools.decisions.calibration_store import load_calibrations

            return await load_calibrations(args, context)
        case Computation.LOAD_ANSWERS | Computation.SAVE_ANSWERS | Computation.PREDICT_ANSWERS:
            from nika.tools.decisions.backends import run_cascade_computation

            return await run_cascade_computation(computation, args, context)
        case Computation.REFRESH_FINGERPRINTS:
            from nika.tools.files.fingerprints import refresh_fingerprints

            return await refresh_fingerprints(context.project.root, args)
