"""Follows untrusted content: what a server, an MCP tool, a program or a trigger supplies, and all made from it."""

from msgspec import structs

from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.data_flow import RecordPart
from nika.audit.effective_permits import get_permits
from nika.audit.effects import Effects, get_effects
from nika.audit.taint import Flow, Taint
from nika.language.state_directory import is_state_path

UNTRUSTED = 1  # the only label


def returns_untrusted_content(effects: Effects) -> bool:
    """Return whether a task with `effects` receives content that the workflow's author did not write."""
    return "nika:fetch" in effects.tools or effects.uses_mcp or bool(effects.commands)


@cached_analysis
def get_trigger_inputs(context: AnalysisContext) -> dict[str, str]:
    """Return the inputs that a webhook or a file trigger of the project fills, each with that trigger's name."""
    project = context.project
    if not project.triggers or context.is_child or context.portable:
        return {}
    from nika.project.triggers import find_untrusted_inputs

    return find_untrusted_inputs(project.triggers.values(), project.root, context.workflow.path)


@cached_analysis
def has_untrusted_source(file_context: AnalysisContext) -> bool:
    """Return whether any untrusted content can enter the file of `file_context`."""
    all_effects = get_effects(file_context).values()
    return any(map(returns_untrusted_content, all_effects)) or bool(get_trigger_inputs(file_context))


class UntrustedContent(Taint):
    """Labels a trigger's inputs, and the results of the tasks that receive untrusted content or read it from state."""

    def get_own_mask(self, flow: Flow) -> int:
        context, source = flow
        if source.root == "inputs":
            return UNTRUSTED if source.name in get_trigger_inputs(context) else 0
        if source.part not in (RecordPart.OUTPUT, RecordPart.ERROR_TEXT) or source.name in context.children:
            return 0
        effects = get_effects(context)[source.name]
        return UNTRUSTED if returns_untrusted_content(effects) or _may_read_state(context, effects) else 0


class PortableUntrustedContent(UntrustedContent):
    """Adds what the specification also labels: the text of any error, and the status and times of a labelled task."""

    def get_own_mask(self, flow: Flow) -> int:
        return UNTRUSTED if flow.source.part is RecordPart.ERROR_TEXT else super().get_own_mask(flow)

    def find_upstream_flows(self, flow: Flow) -> list[Flow]:
        if flow.source.part is RecordPart.METADATA:
            return [Flow(flow.context, structs.replace(flow.source, part=RecordPart.OUTPUT))]
        return super().find_upstream_flows(flow)


def _may_read_state(context: AnalysisContext, effects: Effects) -> bool:
    paths = (access.exact_target for access in effects.accesses if access.mode == "read")
    return any(map(is_state_path, get_permits(context).read)) and any(not path or is_state_path(path) for path in paths)
