"""The built-in tools that need no executor: they act on the run itself, or return their argument."""

from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

from nika.engine.context import UnitContext
from nika.errors import NikaError
from nika.language.durations import parse_duration
from nika.language.graph import compute_waves
from nika.language.model import Workflow
from nika.language.templates import format_as_text
from nika.trace.events import CustomEventEmitted, TaskLogged
from nika.trace.reducer import RunState
from nika.trace.spend import Spend
from nika.trace.status import TaskStatus

type Arguments = dict[str, Any]


async def _get_value(context: UnitContext, args: Arguments) -> Any:
    return args["value"]


async def _log_message(context: UnitContext, args: Arguments) -> None:
    try:
        message = format_as_text(args["message"])
    except NikaError:
        message = "(binary data)"
    level = args.get("level", "info")
    context.run.journal.append(
        TaskLogged(context.unit, level=level, message=message, has_data="data" in args, data=args.get("data"))
    )


async def _emit_event(context: UnitContext, args: Arguments) -> None:
    event = CustomEventEmitted(context.unit, event_type=args["event_type"], payload=args.get("payload"))
    context.run.journal.append(event)


async def _wait(context: UnitContext, args: Arguments) -> None:
    now_ns = context.run.clock.get_time_ns()
    try:
        if "duration" in args:
            delay_seconds = parse_duration(args["duration"])
        else:
            until = datetime.fromisoformat(args["until"])
            delay_seconds = until.replace(tzinfo=until.tzinfo or UTC).timestamp() - now_ns / 1e9
        timeout_seconds = parse_duration(args["timeout"]) if "timeout" in args else delay_seconds
    except ValueError as error:
        raise NikaError("NIKA-BUILTIN-WAIT-003", f"the time to wait cannot be read: {error}.") from None
    if delay_seconds < (context.run.first_started_ns - now_ns) / 1e9:  # a time that passed during the run is valid
        raise NikaError("NIKA-BUILTIN-WAIT-002", f"{args['until']} is in the past.")
    if delay_seconds > timeout_seconds:
        raise NikaError("NIKA-BUILTIN-WAIT-001", f"{args['until']} is further off than `timeout: {args['timeout']}`.")
    await context.sleep(max(delay_seconds, 0))


async def _inspect_run(context: UnitContext, args: Arguments) -> dict[str, Any]:
    state = context.run.journal.state
    match args["view"]:
        case "cost":
            return _describe_cost(state)
        case "records":
            return _describe_tasks(state)
        case "dag_info":
            return _describe_graph(context.task.workflow.definition)
        case _:
            return _count_tasks(state)


def _describe_cost(state: RunState) -> dict[str, Any]:
    def get_known_cost(spend: Spend) -> float | None:
        return None if spend.unpriced_calls else spend.cost_usd

    return {
        "total_usd": get_known_cost(state.total_spend),
        "by_task": {task.name: get_known_cost(task.spend) for task in state.tasks.values() if task.spend.model_calls},
        "by_provider": {provider: get_known_cost(spend) for provider, spend in state.spend_by_provider.items()},
    }


def _describe_tasks(state: RunState) -> dict[str, Any]:
    tasks = [
        {"id": task.name, "status": task.status.value, "duration_ms": task.duration_ms, "attempts": task.attempts}
        for task in state.tasks.values()
    ]
    return {"tasks": tasks}


def _describe_graph(workflow: Workflow) -> dict[str, Any]:
    edges = [
        {"from": edge.producer, "to": task.name, "kind": edge.kind}
        for task in workflow.tasks.values()
        for edge in task.edges
    ]
    return {"nodes": list(workflow.tasks), "edges": edges, "waves": compute_waves(workflow)}


def _count_tasks(state: RunState) -> dict[str, Any]:
    counts = Counter(task.status for task in state.tasks.values())
    active, queued = counts[TaskStatus.RUNNING], counts[TaskStatus.PENDING] + counts[TaskStatus.WAITING]
    return {"active": active, "queued": queued, "completed": len(state.tasks) - active - queued}


async def _audit_workflow(context: UnitContext, args: Arguments) -> Any:
    from nika.audit.check import check_text

    return check_text(args["workflow_yaml"], context.run.project, allow_includes=False).to_json()


ENGINE_TOOLS: dict[str, Callable[[UnitContext, Arguments], Awaitable[Any]]] = {
    "nika:value": _get_value,
    "nika:log": _log_message,
    "nika:emit": _emit_event,
    "nika:wait": _wait,
    "nika:inspect": _inspect_run,
    "nika:compose": _audit_workflow,
}
