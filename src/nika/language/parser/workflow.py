"""Builds a `Workflow` from the root node of a file."""

from typing import Any

from msgspec import structs

from nika.language.model import NO_FENCE, Agent, InvokeRequest, InvokeTool, InvokeWorkflow, Task, Workflow
from nika.language.parser.context import INVALID_VALUE_CODE, ParseContext
from nika.language.parser.diagnostics import INVALID
from nika.language.parser.edges import link_tasks
from nika.language.parser.node_parsers import describe_node
from nika.language.parser.task_keys import TASK
from nika.language.parser.tasks import UnlinkedTask, parse_task
from nika.language.parser.workflow_keys import WORKFLOW
from nika.language.permits import Permits, matches_tool
from nika.language.yaml_tree import Node, find_span


def parse_workflow(context: ParseContext, root: Node, path: str, sha256: str) -> Workflow | None:
    """Return the workflow in `root`, or None if that is not a mapping. Every error is added to `context`."""
    if type(root.value) is not dict:
        detail = f"A workflow is a mapping with `nika` and `tasks`, but this file is {describe_node(root)}."
        span = root.source.get_span(root.start, root.start)
        context.add("NIKA-PARSE-002", span, detail, "`nika new` writes a first one.")
        return None
    fields, root = _parse_top_level(context, root)
    if "permits" in fields and context.permits is None:
        context.permits = Permits(**fields["permits"])
    tasks = link_tasks(context, _parse_tasks(context, fields["tasks"])) if "tasks" in fields else {}
    constants = fields.get("const", {})
    workflow = Workflow(
        name=fields.get("nika", ""),
        path=path,
        text=root.source.text,
        sha256=sha256,
        node=root,
        form="list" if context.is_list_form else "map",
        tasks=tasks,
        description=fields.get("description", ""),
        model=fields.get("model"),
        access=fields.get("run", {}).get("access"),
        reasoning=fields.get("run", {}).get("reasoning"),
        inputs=fields.get("inputs", {}),
        const={name: constant["value"] for name, constant in constants.items()},
        const_types={name: constant["type"] for name, constant in constants.items() if "type" in constant},
        secrets=fields.get("secrets", {}),
        permits=context.permits,
        outputs=fields.get("outputs", {}),
        fence=fields.get("fence", NO_FENCE),
        includes=context.include_hashes,
        has_expression_extensions=context.has_expression_extensions,
        included_read_paths=tuple(context.required_read_paths),
        **_resolve_run_settings(context, fields.get("run", {}), root, tasks),
    )
    if not context.has_inline_workflows:
        return workflow
    from nika.language.parser.inline import convert_inline_workflows

    return convert_inline_workflows(workflow)


def _parse_top_level(context: ParseContext, root: Node) -> tuple[dict[str, Any], Node]:
    """Detect the source form, and return the accepted values and the root node, both with the map form's keys."""
    if (name_node := root.get("nika")) and name_node.value == "v1":
        from nika.language.parser.list_form import LIST_WORKFLOW, is_list_form, lower_top_level

        if is_list_form(root):
            context.is_list_form = True
            fields = LIST_WORKFLOW.parse_node(root, "workflow", INVALID_VALUE_CODE, context)
            if context.portable:
                detail = "The list form is no longer part of the specification."
                context.add("NIKA-PARSE-022", name_node.span, detail, "`check --fix` rewrites it as the map form.")
            return fields, lower_top_level(fields, root)
    return WORKFLOW.parse_node(root, "workflow", INVALID_VALUE_CODE, context), root


def _parse_tasks(context: ParseContext, tasks_node: Node) -> dict[str, UnlinkedTask]:
    if not tasks_node.value or not isinstance(tasks_node.value, dict | list):
        detail = f"`tasks` must hold at least one task, but it is {describe_node(tasks_node)}."
        context.add("NIKA-PARSE-002", tasks_node.key_span, detail, "Write each task under its name.")
        return {}
    nodes = tasks_node.value
    if isinstance(nodes, list):
        from nika.language.parser.list_form import index_tasks_by_id, parse_listed_tasks

        if context.is_list_form:
            return parse_listed_tasks(context, index_tasks_by_id(context, tasks_node))
        fix = "Write `NAME:` in place of each `- id: NAME`. `check --fix` can do it."
        context.add("NIKA-PARSE-022", tasks_node.key_span, "`tasks` is a mapping from names to tasks, not a list.", fix)
        nodes = {
            name: structs.replace(node, value={key: value for key, value in node.value.items() if key != "id"})
            for name, node in index_tasks_by_id(context, tasks_node).items()
        }
    tasks = {name: parse_task(context, name, node, TASK) for name, node in nodes.items()}
    for task in tasks.values():
        if task.inline_nodes:
            task.verb = structs.replace(task.verb, workflow=_parse_inline_workflow(context, task, task.inline_nodes))
    return tasks


def _parse_inline_workflow(context: ParseContext, caller: UnlinkedTask, nodes: dict[str, Node]) -> Workflow:
    """Return the tasks and outputs in `nodes`. `convert_inline_workflows` adds what they take from `caller`."""
    context.has_inline_workflows, context.task = True, caller.name
    outputs = {}
    if "outputs" in nodes:
        outputs = WORKFLOW.keys["outputs"].parser.parse_node(nodes["outputs"], "outputs", INVALID_VALUE_CODE, context)
    context.inline_depth += 1
    tasks = link_tasks(context, _parse_tasks(context, nodes["tasks"]))
    context.inline_depth -= 1
    return Workflow(
        name="",
        path="",
        text="",
        sha256="",
        node=caller.node.get("invoke") or caller.node,
        form="map",
        tasks=tasks,
        outputs={} if outputs is INVALID else outputs,
        is_inline=True,
    )


def _resolve_run_settings(
    context: ParseContext, run: dict[str, Any], root: Node, tasks: dict[str, Task]
) -> dict[str, Any]:
    """Convert the `run` block to the `entropy`, `seed` and `virtual_clock` fields of `Workflow`."""
    entropy, clock = run.get("entropy"), run.get("clock")
    if entropy in (None, "ambient"):
        if entropy and clock == "virtual":
            detail = "`entropy: ambient` is live, and `clock: virtual` is for runs that repeat exactly."
            context.add("NIKA-PARSE-026", find_span(root, "run", "clock"), detail, "Remove one, or give a seed.")
        return {"virtual_clock": clock == "virtual"}
    if clock == "system":
        detail = "A run that must repeat exactly cannot read the system's clock."
        context.add("NIKA-PARSE-027", find_span(root, "run", "clock"), detail, "Write `clock: virtual`.")
    if entropy != "none":
        return {"entropy": "seeded", "seed": entropy["seeded"], "virtual_clock": True}
    for task in tasks.values():
        _report_randomness(context, task)
    return {"entropy": "none", "seed": 0, "virtual_clock": True}


def _report_randomness(context: ParseContext, task: Task) -> None:
    context.task = task.name
    retry = task.retry
    if retry and retry.jitter and retry.max_attempts > 1 and retry.backoff_ms:
        fix = "Write `jitter: false`, or `entropy: {seeded: N}`."
        context.add("NIKA-PARSE-028", find_span(task.node, "retry", "jitter"), "`entropy: none` rules out jitter.", fix)
    match task.verb:
        case InvokeTool(tool=tool):
            tool_patterns: tuple[str, ...] = (tool,)
        case Agent(tools=tool_patterns) | InvokeRequest(allow=tool_patterns):
            pass
        case InvokeWorkflow(workflow=Workflow(is_inline=True, tasks=inline_tasks)):
            for inline_task in inline_tasks.values():
                _report_randomness(context, inline_task)
            return
        case _:
            return
    if matches_tool(tool_patterns, "nika:uuid"):
        detail = "`entropy: none` rules out `nika:uuid`."
        context.add("NIKA-PARSE-028", task.node.key_span, detail, "Write `entropy: {seeded: N}`.")
