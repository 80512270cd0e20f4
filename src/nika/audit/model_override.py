"""`--model`, as one transformation of a workflow tree. `check` and `run` both work on its result."""

from msgspec import Struct, structs

from nika.language.model import Agent, Infer, InvokeWorkflow, Task, Workflow

ALL_TASKS = "*"


class ModelOverride(Struct, frozen=True):
    """A model that replaces the default of every workflow in a tree. A `mock/` model replaces every model.

    Attributes:
        model: The replacement, as `PROVIDER/NAME`.
        exempt_tasks: The addresses (`caller/task`) of tasks that keep a model that they or their child workflow name,
            so that only the top-level default and missing defaults apply to them. `ALL_TASKS` exempts every task.
    """

    model: str
    exempt_tasks: frozenset[str] = frozenset()

    @property
    def is_mock(self) -> bool:
        return self.model.startswith("mock/")

    def apply(self, workflow: Workflow) -> Workflow:
        """Return a copy of `workflow`, and of its descendants, with the models replaced."""
        return _TreeRewriter(self).rewrite_workflow(structs.replace(workflow, model=self.model), self.exempt_tasks)


class _TreeRewriter:
    """Rewrites a child once, however many tasks call it, so the result shares children as the input does."""

    def __init__(self, override: ModelOverride) -> None:
        self._override = override
        self._children: dict[tuple[int, frozenset[str]], Workflow] = {}

    def rewrite_workflow(self, workflow: Workflow, exempt_tasks: frozenset[str]) -> Workflow:
        tasks = {name: self._rewrite_task(task, workflow, exempt_tasks) for name, task in workflow.tasks.items()}
        if ALL_TASKS in exempt_tasks:
            return structs.replace(workflow, model=workflow.model or self._override.model, tasks=tasks)
        fence = workflow.fence
        if self._override.is_mock:
            workflow = structs.replace(workflow, access=None, reasoning=None)
        if self._override.is_mock and fence.supervisors:
            supervisors = tuple(structs.replace(supervisor, model=None) for supervisor in fence.supervisors)
            fence = structs.replace(fence, supervisors=supervisors)
        return structs.replace(workflow, model=self._override.model, tasks=tasks, fence=fence)

    def _rewrite_task(self, task: Task, workflow: Workflow, exempt_tasks: frozenset[str]) -> Task:
        verb = task.verb
        is_exempt = ALL_TASKS in exempt_tasks or task.name in exempt_tasks
        if isinstance(verb, InvokeWorkflow) and verb.workflow:
            prefix = f"{task.name}/"
            nested = (address.removeprefix(prefix) for address in exempt_tasks if address.startswith(prefix))
            child = self._rewrite_child(verb.workflow, frozenset((ALL_TASKS,) if is_exempt else nested))
            return structs.replace(task, verb=structs.replace(verb, workflow=child))
        if is_exempt:
            loses_default = ALL_TASKS not in exempt_tasks and workflow.model != self._override.model
            if loses_default and isinstance(verb, Infer | Agent) and verb.model is None:
                return structs.replace(task, verb=structs.replace(verb, model=workflow.model))
            return task
        if not self._override.is_mock:
            return task
        if isinstance(verb, Infer | Agent):
            verb = structs.replace(verb, model=None, access=None, reasoning=None)
        return structs.replace(task, verb=verb, mock_model=self._override.model)

    def _rewrite_child(self, child: Workflow, exempt_tasks: frozenset[str]) -> Workflow:
        key = (id(child), exempt_tasks)
        if key not in self._children:
            self._children[key] = self.rewrite_workflow(child, exempt_tasks)
        return self._children[key]
