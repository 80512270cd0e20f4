"""The workflows that are timed, each with its expected result. The trivial task adds one to a number."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

WORKFLOW_FILE = "flow.nika.yaml"
MODEL = "openai/bench"
PRICE_SETTINGS = f"nika: bench\nprices:\n  {MODEL}: {{input: 1.0, output: 4.0}}\n"

type Task = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    """A workflow whose one output, `result`, is the output of its last task."""

    tasks: dict[str, Task]
    expected_result: Any  # a value, or a predicate
    expected_requests: int = 0
    top_level_keys: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)  # by relative path

    def write_project(self, directory: Path) -> None:
        """Write the workflow and its `files` into `directory`."""
        outputs = {"result": format_output_reference(next(reversed(self.tasks)))}
        workflow = {"nika": "bench", "model": MODEL, **self.top_level_keys, "tasks": self.tasks, "outputs": outputs}
        deep_copy = json.loads(json.dumps(workflow))  # shared objects would become YAML aliases, which are rejected
        text = yaml.dump(deep_copy, Dumper=yaml.CSafeDumper, sort_keys=False, width=10**6)
        for name, content in {WORKFLOW_FILE: text, **self.files}.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(content)


def format_output_reference(task_name: str) -> str:
    return f"${{{{ tasks.{task_name}.output }}}}"


def build_tool_task(tool: str, /, **args: Any) -> Task:
    return {"invoke": {"tool": f"nika:{tool}", "args": args}}


def _build_trivial_task(operand: str) -> Task:
    return build_tool_task("value", value=f"${{{{ {operand} + 1 }}}}")


def _build_model_task(value: Any) -> Task:
    return {"infer": {"prompt": f"Add one to {value}.", "max_tokens": 16}}


def _build_for_each(
    size: int,
    task: Task,
    expected_result: list[Any],
    *,
    max_parallel: int = 0,
    expected_requests: int = 0,
    **top_level_keys: Any,
) -> Workload:
    for_each = {"items": "${{ const.items }}"} | ({"max_parallel": max_parallel} if max_parallel else {})
    tasks = {"each": {"for_each": for_each, **task}}
    top_level_keys = {"const": {"items": list(range(size))}, **top_level_keys}
    return Workload(tasks, expected_result, expected_requests, top_level_keys)


def _build_graph(size: int, get_producers: Callable[[int], Sequence[int]]) -> Workload:
    """Task `index` binds the outputs of the tasks `get_producers(index)`, and computes from the last of them."""
    tasks, values = {"t0": _build_trivial_task("0")}, [1]
    for index in range(1, size):
        producers = get_producers(index)
        bindings = {
            f"v{binding_index}": format_output_reference(f"t{producer}")
            for binding_index, producer in enumerate(reversed(producers))
        }
        tasks[f"t{index}"] = {"with": bindings, **_build_trivial_task("with.v0")}
        values.append(values[producers[-1]] + 1)
    return Workload(tasks, values[-1])


def build_single_call(value: int) -> Workload:
    """One model call, which adds one to `value`."""
    return Workload({"ask": _build_model_task(value)}, str(value + 1), expected_requests=1)


def build_chain(size: int) -> Workload:
    """Trivial tasks that each read the previous one."""
    return _build_graph(size, lambda index: [index - 1])


def build_wide_graph(size: int) -> Workload:
    """Trivial tasks that all read the first one."""
    return _build_graph(size, lambda index: [0])


def build_dense_graph(size: int) -> Workload:
    """Trivial tasks that each read the previous ten."""
    return _build_graph(size, lambda index: range(max(0, index - 10), index))


def build_fan_out(size: int) -> Workload:
    """One trivial task over `size` items."""
    return _build_for_each(size, _build_trivial_task("item"), [value + 1 for value in range(size)])


def build_jq_fan_out(size: int) -> Workload:
    """The same fan-out as a jq program, which runs in a worker."""
    task = build_tool_task("jq", expression=". + 1", input="${{ item }}")
    return _build_for_each(size, task, [value + 1 for value in range(size)])


def build_chain_loop(size: int) -> Workload:
    """The chain as one task that a loop repeats, which is how the peers write it."""
    loop = {"max_iterations": size, "initial": 0}
    return Workload({"add": {"loop": loop, **_build_trivial_task("loop.previous")}}, size)


def build_loop(size: int, is_inline: bool = False) -> Workload:
    """A counter that a loop of `size` iterations increments, directly or in an inline workflow of one task."""
    task = build_tool_task("value", value={"count": "${{ loop.previous.count + 1 }}"})
    if is_inline:
        task = {"invoke": {"tasks": {"add": task}, "outputs": {"count": "${{ tasks.add.output.count }}"}}}
    loop = {"max_iterations": size, "until": f"${{{{ loop.output.count == {size} }}}}", "initial": {"count": 0}}
    return Workload({"counter": {"loop": loop, **task}}, {"count": size})


def build_concurrent_calls(size: int, max_parallel: int = 64, **top_level_keys: Any) -> Workload:
    """One model call for each of `size` items."""
    task, expected_result = _build_model_task("${{ item }}"), [str(value + 1) for value in range(size)]
    return _build_for_each(
        size, task, expected_result, max_parallel=max_parallel, expected_requests=size, **top_level_keys
    )


def build_agent(turn_count: int, **top_level_keys: Any) -> Workload:
    """An agent that adds one with `nika:jq` in every turn but the last."""
    prompt = f"Count to {turn_count - 1}."
    task = {"agent": {"prompt": prompt, "tools": ["nika:jq"], "max_turns": turn_count}}
    return Workload({"count": task}, str(turn_count - 1), turn_count, top_level_keys)


def build_processes(size: int) -> Workload:
    """`size` processes, one at a time."""
    task, expected_result = {"exec": {"command": ["echo", "${{ item }}"]}}, [str(value) for value in range(size)]
    return _build_for_each(size, task, expected_result, max_parallel=1, permits={"exec": ["echo"]})
