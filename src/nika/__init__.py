"""An engine for AI workflows. The names below are imported on first use, to keep startup fast."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from nika.api import TemporalOptions, aevaluate, arun, check, control, diff, evaluate, inbox, read, run, runs, undo
    from nika.application.options import Options
    from nika.application.preparation import InvalidWorkflowError
    from nika.application.result import Result
    from nika.audit.report import Report
    from nika.changes.results import Diff, UndoResult
    from nika.errors import NikaError, RefusedError, UsageError
    from nika.evaluation.options import EvaluationOptions
    from nika.evaluation.results import Evaluation
    from nika.tools.functions import tool
    from nika.trace.checkpoint import Question
    from nika.trace.codec.lines import Frame
    from nika.trace.live_responses import TextChunk

__all__ = [
    "Diff",
    "Evaluation",
    "EvaluationOptions",
    "Frame",
    "InvalidWorkflowError",
    "NikaError",
    "Options",
    "Question",
    "RefusedError",
    "Report",
    "Result",
    "TemporalOptions",
    "TextChunk",
    "UndoResult",
    "UsageError",
    "aevaluate",
    "arun",
    "check",
    "control",
    "diff",
    "evaluate",
    "inbox",
    "read",
    "run",
    "runs",
    "tool",
    "undo",
]

if not TYPE_CHECKING:  # a type checker would otherwise accept any attribute of the package

    def __getattr__(name: str) -> object:
        value = globals()[name] = getattr(_import_defining_module(name), name)
        return value

    def __dir__() -> list[str]:
        return __all__


def _import_defining_module(name: str) -> object:
    match name:
        case (
            "TemporalOptions"
            | "aevaluate"
            | "arun"
            | "check"
            | "control"
            | "diff"
            | "evaluate"
            | "inbox"
            | "read"
            | "run"
            | "runs"
            | "undo"
        ):
            from nika import api

            return api
        case "Evaluation":
            from nika.evaluation import results as evaluation_results

            return evaluation_results
        case "EvaluationOptions":
            from nika.evaluation import options as evaluation_options

            return evaluation_options
        case "NikaError" | "RefusedError" | "UsageError":
            from nika import errors

            return errors
        case "InvalidWorkflowError":
            from nika.application import preparation

            return preparation
        case "Options":
            from nika.application import options

            return options
        case "Result":
            from nika.application import result

            return result
        case "Report":
            from nika.audit import report

            return report
        case "Question":
            from nika.trace import checkpoint

            return checkpoint
        case "Diff" | "UndoResult":
            from nika.changes import results

            return results
        case "Frame":
            from nika.trace.codec import lines

            return lines
        case "TextChunk":
            from nika.trace import live_responses

            return live_responses
        case "tool":
            from nika.tools import functions

            return functions
    raise AttributeError(f"module 'nika' has no attribute {name!r}")
