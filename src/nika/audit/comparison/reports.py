"""Compares the audits of two versions of a workflow: models, secrets, project settings and the cost ceiling."""

from collections.abc import Iterator
from hashlib import sha256
from math import inf, isclose

from nika.audit.comparison.changes import Change, ChangeKind, compare_abilities, compare_limits, describe_gains
from nika.audit.comparison.tasks import TaskComparison
from nika.audit.context import AnalysisContext
from nika.audit.model_uses import get_tree_model_uses
from nika.audit.report import Report
from nika.catalog.formatting import format_dollars
from nika.language.model import Egress
from nika.language.values import to_sorted_json
from nika.project.settings import Project

_SERVER_KEYS = ("env", "headers", "cwd", "connection")  # what a server gets, besides its command line or URL


def compare_reports(old: Report, new: Report) -> list[Change]:
    """Return the changes from `old` to `new`, those that widen first. Both files must have been parsed."""
    assert old.context and new.context
    comparison = TaskComparison(new.context.project.root)
    comparison.compare_workflows(old.context, new.context, None, None, "", frozenset())
    changes = [*comparison.changes, *_compare_cost(old, new), *_compare_secrets(old.context, new.context)]
    changes += compare_abilities(ChangeKind.MODEL, _iter_models(old.context), _iter_models(new.context))
    changes += compare_abilities(ChangeKind.PROJECT, _iter_project_uses(old), _iter_project_uses(new))
    changes += compare_limits(_get_project_limits(old.context.project), _get_project_limits(new.context.project))
    return sorted(changes, key=lambda change: not change.widens)


def _iter_models(context: AnalysisContext) -> Iterator[str]:
    for use in get_tree_model_uses(context):
        if use.model and not use.model.startswith("mock/"):
            yield f"send prompts to `{use.model}`"
        if not (use.is_constant or use.is_missing):
            yield "send prompts to a model that is chosen at run time"


def _iter_project_uses(report: Report) -> Iterator[str]:
    assert report.context
    usage, project = report.project, report.context.project
    for name, route in usage.connections.items():
        yield f"use the connection `{name}` ({route})"
        if project.connections[name].on_echo == "mask":
            yield f"continue after the connection `{name}` echoes its credential"
        if not project.connections[name].reads_private:
            yield f"treat the data of the connection `{name}` as public"
    for name, target in usage.mcp_servers.items():
        yield f"start the MCP server `{name}` ({target})"
        entry = project.mcp_servers[name].entry
        for key in _SERVER_KEYS:
            if isinstance(entry, dict) and key in entry:
                digest = sha256(to_sorted_json(entry[key])).hexdigest()[:4]  # the value may hold a credential
                yield f"give the MCP server `{name}` the `{key}` that has the digest {digest}"
    if usage.sandbox_off:
        yield "run programs without the sandbox"


def _get_project_limits(project: Project) -> dict[str, float]:
    limits = {"ceiling": project.ceiling, "daily_cost_usd": project.daily_cost_usd}
    return {name: limit for name, limit in limits.items() if limit is not None}


def _compare_cost(old: Report, new: Report) -> Iterator[Change]:
    old_usd, new_usd = (inf if report.cost.ceiling_usd is None else report.cost.ceiling_usd for report in (old, new))
    if isclose(old_usd, new_usd):
        return
    old_text, new_text = ("none" if amount == inf else format_dollars(amount) for amount in (old_usd, new_usd))
    if old_text == new_text:
        old_text = "slightly less" if new_usd > old_usd else "slightly more"
    yield Change(ChangeKind.COST, new_usd > old_usd, f"has the cost ceiling {new_text}, and had {old_text}")


def _compare_secrets(old: AnalysisContext, new: AnalysisContext) -> Iterator[Change]:
    old_secrets, new_secrets = _collect_secrets(old), _collect_secrets(new)
    gained, lost = _iter_added_secrets(old_secrets, new_secrets), _iter_added_secrets(new_secrets, old_secrets)
    return describe_gains(ChangeKind.SECRET, gained, lost)


def _collect_secrets(context: AnalysisContext) -> dict[str, list[Egress]]:
    """Return the destinations of each secret, by where it is stored, since its name can change."""
    destinations: dict[str, list[Egress]] = {}
    for member in context.list_with_descendants():
        for secret in member.workflow.secrets.values():
            destinations.setdefault(f"`{secret.key}` ({secret.source})", []).extend(secret.egress)
    return destinations


def _iter_added_secrets(old: dict[str, list[Egress]], new: dict[str, list[Egress]]) -> Iterator[str]:
    for secret, destinations in new.items():
        if secret not in old:
            yield f"read the secret {secret}"
        for egress in dict.fromkeys(destinations):
            if {egress, Egress(egress.to)}.isdisjoint(old.get(secret, ())):
                host = "its own host" if egress.host_from_self else egress.host and f"`{egress.host}`"
                yield f"send the secret {secret} to `{egress.to}`" + (f" at {host}" if host else "")
