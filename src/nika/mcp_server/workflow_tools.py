"""The MCP tools that list, read, check and write workflows. An assistant sees each tool's docstring."""

import re
from collections import Counter
from typing import Any

from nika.application.workflow_approvals import format_approve_command, hash_path
from nika.application.workflow_metadata import build_inputs_schema, get_description
from nika.errors import NikaError, UsageError
from nika.language.loader import load_workflow_text
from nika.language.model import Workflow
from nika.mcp_server.authorship import AuthorshipTracker
from nika.mcp_server.review import Review, Reviewer
from nika.mcp_server.workflow_files import WorkflowFiles

WORKFLOW_TOOL_PREFIX = "workflow_"
_MAX_FINDINGS = 50
_MAX_STEM_LENGTH = 46  # with the prefix and a hash suffix, a tool name has at most 64 characters


class WorkflowTools:
    """Every method blocks."""

    def __init__(self, files: WorkflowFiles, reviewer: Reviewer, authorship: AuthorshipTracker) -> None:
        self._files = files
        self._reviewer = reviewer
        self._authorship = authorship

    def list_workflows(self) -> dict[str, Any]:
        """List the project's workflows, each with its inputs and whether it may run now."""
        return {"workflows": [self._summarize_workflow(path) for path in self._files.list_paths()]}

    def read_workflow(self, path: str) -> str:
        """Read a workflow's text.

        Args:
            path: Relative to the project directory, ending in `.nika`.
        """
        try:
            return self._files.read_file(self._files.resolve_path(path)).decode("utf-8-sig")
        except UnicodeError:
            raise UsageError("NIKA-YAML-011", f"`{path}` is not UTF-8. Save it as UTF-8.") from None

    def check_workflow(self, path: str = "draft.nika", content: str | None = None) -> dict[str, Any]:
        """Audit a workflow without running or saving it: errors with their fixes, the plan, the cost and the permits.

        Args:
            path: Relative to the project directory, ending in `.nika`.
            content: Text to check as if it were that file. Without it, the file is read.
        """
        data = None if content is None else content.encode()
        return _serialize_review(self._reviewer.review_workflow(self._files.resolve_path(path), data))

    def write_workflow(self, path: str, content: str) -> dict[str, Any]:
        """Create or replace a workflow, then audit it. It is saved even if it has errors.

        Args:
            path: Relative to the project directory, ending in `.nika`.
            content: The whole file.
        """
        path, data = self._files.resolve_path(path), content.encode()
        review = self._reviewer.review_workflow(path, data)
        is_change = review.status != "unchanged"
        if is_change:
            self._reviewer.approvals.record_write(path, data)
        backup_path = self._files.write_file(path, data)
        if is_change:
            self._authorship.mark_changed(path)
        backup = {"previous_kept_as": backup_path} if backup_path else {}
        return {"written": path, **backup, **_serialize_review(review)}

    def find_callable_workflows(self) -> dict[str, Workflow]:
        """Return the workflows that have inputs, all of them typed, by tool name. This is not itself a tool."""
        stems = {path: _build_tool_stem(path) for path in self._files.list_paths()}
        stem_counts = Counter(stems.values())
        workflows = {}
        for path, stem in stems.items():
            try:
                workflow = load_workflow_text(
                    self.read_workflow(path), path=path, root=self._files.root, allow_includes=False
                ).workflow
            except NikaError:
                continue
            if workflow and workflow.inputs and all(declaration.type for declaration in workflow.inputs.values()):
                suffix = "" if stem_counts[stem] == 1 else f"_{hash_path(path)[:8]}"
                workflows[WORKFLOW_TOOL_PREFIX + stem + suffix] = workflow
        return workflows

    def _summarize_workflow(self, path: str) -> dict[str, Any]:
        try:
            review = self._reviewer.review_workflow(path)
        except NikaError as error:
            return {"path": path, "valid": False, "error": str(error)}
        row = {"path": path, "valid": review.report.valid, "needs_approval": review.needs_approval}
        if workflow := review.report.workflow:
            row |= {"name": workflow.name, "about": get_description(workflow), "inputs": build_inputs_schema(workflow)}
        return row


def _build_tool_stem(path: str) -> str:
    """Derive it from the path, because two files may declare the same `nika:` name."""
    return re.sub(r"[^A-Za-z0-9-]", "_", path.rpartition(".nika")[0])[-_MAX_STEM_LENGTH:]


def _serialize_review(review: Review) -> dict[str, Any]:
    audit = review.report.to_json()
    for key in ("errors", "hints"):
        if len(audit[key]) > _MAX_FINDINGS:
            audit |= {key: audit[key][:_MAX_FINDINGS], f"more_{key}": len(audit[key]) - _MAX_FINDINGS}
    # Only the names: a command or URL may contain a credential, and an assistant may not read `.mcp.json`.
    audit["project"]["mcp_servers"] = list(review.report.project.mcp_servers)
    audit |= {"authority": review.privileges, "needs_approval": review.needs_approval}
    if review.needs_approval:
        audit["next"] = (
            f"Before you can run it, ask a person to run this at a terminal: {format_approve_command(review.path)}"
        )
    return audit
