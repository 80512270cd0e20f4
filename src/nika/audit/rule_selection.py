"""Selects the rules that can apply to a workflow, so that a run neither imports nor executes the others.

Invariant: a rule that is not selected would report nothing. So a rule's condition here must hold whenever the rule can
report anything; a property test in `tests/audit/test_mutated_workflows.py` checks this.
"""

from collections.abc import Callable, Iterable, Iterator

from nika.audit.context import AnalysisContext
from nika.audit.effects import Effects, get_effects
from nika.audit.model_uses import DECISION_TOOL_NAMES, get_model_uses, get_tree_model_uses
from nika.audit.rules.references import check_references
from nika.catalog.tools import TOOLS
from nika.language.classification import is_decision_model
from nika.language.findings import Finding, Hint
from nika.language.model import Agent, Exec, Infer, InvokeRequest, InvokeTool, Verb

AuditRule = Callable[[AnalysisContext], Iterable[Finding | Hint]]


def select_rules(context: AnalysisContext) -> Iterator[AuditRule]:
    """Yield the rules to apply to the workflow. Findings that start at the same position are reported in this order."""
    workflow, features = context.workflow, _Features(context)
    supervisors = workflow.fence.supervisors
    if features.names_tools:
        from nika.audit.rules.tool_arguments import check_tool_arguments

        yield check_tool_arguments
    if context.children:
        from nika.audit.rules.child_calls import check_child_calls

        yield check_child_calls
    if context.children:
        from nika.audit.rules.child_permits import check_child_permits

        yield check_child_permits
    if features.has_agent_images:
        from nika.audit.rules.agent_images import check_agent_images

        yield check_agent_images
    if features.has_classification:
        from nika.audit.rules.classification import check_classification

        yield check_classification
    if features.has_commands:
        from nika.audit.rules.commands import check_commands

        yield check_commands
    if features.has_conditions or supervisors:
        from nika.audit.rules.conditions import check_conditions

        yield check_conditions
    if context.project.connections or features.names_connection:
        from nika.audit.rules.connections import check_connections

        yield check_connections
    if features.has_questions or context.children:
        from nika.audit.rules.consent import check_consent

        yield check_consent
    if features.has_decisions:
        from nika.audit.rules.decisions import check_decisions

        yield check_decisions
    if workflow.has_expression_extensions:
        from nika.audit.rules.expressions import check_expressions

        yield check_expressions
    if features.has_questions or supervisors:
        from nika.audit.rules.oversight import check_oversight

        yield check_oversight
    if features.has_grants:
        from nika.audit.rules.grants import check_grants

        yield check_grants
    if features.has_lifts or features.uses_network:
        from nika.audit.rules.lifts import check_lifts

        yield check_lifts
    if features.has_conditions or features.has_non_success_edges or "status" in workflow.text:
        from nika.audit.rules.liveness import check_liveness

        yield check_liveness
    if "via" in workflow.text:
        from nika.audit.rules.routes import check_routes

        yield check_routes
    if workflow.model or workflow.access or get_tree_model_uses(context):
        from nika.audit.rules.models import check_models

        yield check_models
    if features.has_commands and (features.uses_network or features.uses_mcp):
        from nika.audit.rules.exec_after_network import check_exec_after_network

        yield check_exec_after_network
    if features.needs_permits:
        from nika.audit.rules.permits import check_permits

        yield check_permits
    if features.accesses_files or (workflow.permits and workflow.permits.write):
        from nika.audit.rules.portable_permits import check_portable_permits

        yield check_portable_permits
    if features.has_jq_programs:
        from nika.audit.rules.jq_programs import check_jq_programs

        yield check_jq_programs
    if features.has_recovery_dependencies:
        from nika.audit.rules.recovery import check_recovery

        yield check_recovery
    yield check_references
    if features.has_retries and features.uses_network:
        from nika.audit.rules.retries import check_retries

        yield check_retries
    if workflow.secrets:
        from nika.audit.rules.secrets import check_secrets

        yield check_secrets
    if context.children or (context.portable and features.has_grants):
        from nika.audit.rules.state_directory import check_state_directory

        yield check_state_directory
    if features.has_external_effects:
        from nika.audit.rules.trifecta import check_trifecta

        yield check_trifecta
    if features.has_typed_values:
        from nika.audit.rules.types import check_types

        yield check_types
    if features.has_external_effects:
        from nika.audit.rules.write_conflicts import check_write_conflicts

        yield check_write_conflicts


class _Features:
    """The language features that one workflow uses. Its effects include those of its child workflows."""

    def __init__(self, context: AnalysisContext) -> None:
        workflow = context.workflow
        tasks = workflow.tasks.values()
        tool_names = {task.verb.tool for task in tasks if isinstance(task.verb, InvokeTool)}
        other_verbs = [task.verb for task in tasks if not isinstance(task.verb, InvokeTool)]
        effects = set(get_effects(context).values()) - {Effects()}

        self.needs_permits = bool(effects)
        self.has_commands = any(task_effects.commands for task_effects in effects)
        self.uses_network = any(task_effects.uses_network for task_effects in effects)
        self.uses_mcp = any(task_effects.uses_mcp for task_effects in effects)
        self.accesses_files = any(access.mode != "net" for task_effects in effects for access in task_effects.accesses)
        self.has_external_effects = any(task_effects.is_external for task_effects in effects)
        has_declared_grants = bool(workflow.permits and workflow.permits.to_mapping())
        self.has_grants = has_declared_grants or any(task.fence.permits for task in tasks)
        self.has_lifts = any(task.lifts for task in tasks)

        self.has_conditions = any(task.when is not True or task.loop for task in tasks)
        self.has_non_success_edges = any(
            "success" not in edge.accepted_statuses for task in tasks for edge in task.edges
        )
        self.has_retries = any(task.retry for task in tasks)
        self.has_recovery_dependencies = any(task.on_error and task.on_error.referenced_tasks for task in tasks)

        self.names_tools = bool(tool_names) or any(map(_offers_tools, other_verbs))
        self.names_connection = self.uses_network and "connection" in workflow.text
        self.has_questions = "nika:prompt" in tool_names
        self.has_decisions = not DECISION_TOOL_NAMES.isdisjoint(tool_names)
        takes_jq = any("jq" in TOOLS[name].grammars.values() for name in tool_names & TOOLS.keys())
        self.has_jq_programs = takes_jq or any(task.extract for task in tasks)
        self.has_agent_images = any(isinstance(verb, Agent) and (verb.vision or verb.images) for verb in other_verbs)
        self.has_classification = any(isinstance(verb, Infer) and verb.classify for verb in other_verbs) or any(
            use.model and is_decision_model(use.model) for use in get_model_uses(context)
        )
        self.has_typed_values = (
            bool(workflow.inputs or workflow.const_types or context.children)
            or self.has_decisions
            or self.has_classification
            or self.has_agent_images
            or any(task.for_each and task.for_each.has_row_readers for task in tasks)
            or any(task.returns or task.loop for task in tasks)
            or any(map(_has_structured_output, other_verbs))
        )


def _offers_tools(verb: Verb) -> bool:
    return isinstance(verb, Agent | InvokeRequest) or (isinstance(verb, Infer) and verb.propose is not None)


def _has_structured_output(verb: Verb) -> bool:
    if isinstance(verb, Exec):
        return verb.capture == "structured"
    return (isinstance(verb, Infer) and verb.propose is not None) or (
        isinstance(verb, Infer | Agent) and bool(verb.schema)
    )
