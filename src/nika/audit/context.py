"""One workflow under audit, and the cache for the analyses that several rules share."""

from collections import deque
from collections.abc import Callable
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any

from nika.audit.constant_evaluator import ConstantEvaluator
from nika.language.model import InvokeWorkflow, Task, Workflow

if TYPE_CHECKING:
    from nika.audit.data_flow import DataFlow
    from nika.project.settings import Project


class AnalysisContext:
    """A workflow, the options of its audit, and its graph. Analyses are `cached_analysis` functions of this.

    Attributes:
        workflow: The workflow to analyze, with `--model` applied.
        source_workflow: The same workflow as it was written.
        portable: Whether only what the specification accepts is valid.
        max_cost_usd: The value of `--max-cost-usd`; None for a child workflow.
        is_child: Whether another workflow of the audit calls this one.
        caller: For an inline workflow, the context and the task that call it.
        has_errors: Whether any rule reported an error. It is set before the hint rules run.
    """

    def __init__(
        self,
        workflow: Workflow,
        project: Project,
        portable: bool = False,
        *,
        max_cost_usd: float | None = None,
        source_workflow: Workflow | None = None,
        child_contexts: dict[int, AnalysisContext] | None = None,
        caller: tuple[AnalysisContext, Task] | None = None,
    ) -> None:
        self.workflow = workflow
        self.source_workflow = source_workflow or workflow
        self.project = project
        self.portable = portable
        self.max_cost_usd = max_cost_usd
        self.is_child = child_contexts is not None
        self.caller = caller
        self.has_errors = False
        self.analysis_cache: dict[Callable[[AnalysisContext], Any], Any] = {}
        # Shared by the whole tree and keyed by id(workflow), so a child with many callers is analyzed once.
        self._child_contexts = {} if child_contexts is None else child_contexts

    @cached_property
    def children(self) -> dict[str, AnalysisContext]:
        """The context of each child workflow, by the name of the task that calls it."""
        children = {}
        for name, task in self.workflow.tasks.items():
            if isinstance(task.verb, InvokeWorkflow) and (child := task.verb.workflow):
                if id(child) not in self._child_contexts:
                    self._child_contexts[id(child)] = AnalysisContext(
                        child,
                        self.project,
                        self.portable,
                        child_contexts=self._child_contexts,
                        caller=(self, task) if child.is_inline else None,
                    )
                children[name] = self._child_contexts[id(child)]
        return children

    @property
    def file_context(self) -> AnalysisContext:
        """The context of the whole file, which differs from this one for an inline workflow."""
        return self.caller[0].file_context if self.caller else self

    def list_with_inline_workflows(self) -> list[AnalysisContext]:
        """Return this context and those of the inline workflows in it, at any depth."""
        contexts = [self]
        for context in contexts:
            contexts += (child for child in context.children.values() if child.caller)
        return contexts

    def list_with_descendants(self) -> list[AnalysisContext]:
        """Return this context and those of its descendants, breadth first, each once."""
        contexts = [self]
        visited = {self}
        for context in contexts:
            for child in context.children.values():
                if child not in visited:
                    visited.add(child)
                    contexts.append(child)
        return contexts

    @cached_property
    def dependencies(self) -> dict[str, tuple[str, ...]]:
        """By task name: the producers of its edges, the tasks that it unwinds, and those that its `recover` reads."""
        tasks = self.workflow.tasks
        dependencies = {}
        for name, task in tasks.items():
            producers = [edge.producer for edge in task.edges]
            if task.unwind_targets or task.on_error:
                producers += [*task.unwind_targets, *(task.on_error.referenced_tasks if task.on_error else ())]
            dependencies[name] = tuple(other for other in dict.fromkeys(producers) if other in tasks and other != name)
        return dependencies

    @cached_property
    def sorted_tasks(self) -> list[Task]:
        """The tasks in topological order, each unwind task as early as possible. Tasks in a cycle are omitted."""
        tasks = self.workflow.tasks
        pending_counts = {name: len(producers) for name, producers in self.dependencies.items()}
        dependents: dict[str, list[str]] = {name: [] for name in tasks}
        for name, producers in self.dependencies.items():
            for producer in producers:
                dependents[producer].append(name)
        ready = deque(name for name, pending_count in pending_counts.items() if not pending_count)
        sorted_tasks = []
        while ready:
            name = ready.popleft()
            sorted_tasks.append(tasks[name])
            ready_unwinds: list[str] = []
            for dependent in dependents[name]:
                pending_counts[dependent] -= 1
                if not pending_counts[dependent]:
                    (ready_unwinds if tasks[dependent].unwind_targets else ready).append(dependent)
            ready.extendleft(reversed(ready_unwinds))
        return sorted_tasks

    @cached_property
    def data_flow(self) -> DataFlow:
        from nika.audit.data_flow import DataFlow

        return DataFlow(self.workflow)

    @cached_property
    def default_evaluator(self) -> ConstantEvaluator:
        """Evaluates values on the assumption that every input keeps its default."""
        return ConstantEvaluator(self.workflow, self._evaluate_captures(lambda caller: caller.default_evaluator))

    @cached_property
    def constant_evaluator(self) -> ConstantEvaluator:
        """Evaluates only what no input can change."""
        captures = self._evaluate_captures(lambda caller: caller.constant_evaluator)
        return ConstantEvaluator(self.workflow, captures, use_defaults=False)

    def _evaluate_captures(self, get_evaluator: Callable[[AnalysisContext], ConstantEvaluator]) -> Any:
        """Return the values that an inline workflow takes from its caller, by input name. Return None for any other."""
        match self.caller:
            case (context, Task(verb=InvokeWorkflow(args=args)) as task):
                return get_evaluator(context).evaluate_value(task, args)
        return None


def cached_analysis[T](analyze: Callable[[AnalysisContext], T]) -> Callable[[AnalysisContext], T]:
    """Decorate `analyze` so that it runs once per context. Callers share the result, and must not modify it."""

    @wraps(analyze)
    def get_result(context: AnalysisContext) -> T:
        # The wrapper is the key because, unlike `analyze`, it can be pickled with a Report.
        if get_result not in context.analysis_cache:
            context.analysis_cache[get_result] = analyze(context)
        result: T = context.analysis_cache[get_result]
        return result

    return get_result
