"""Parses and audits a workflow for an assistant, and decides whether it may run.

A workflow is trusted if the user wrote all of its files, or approved exactly their current content. Any other workflow
is a draft. A draft may open no file except the project's workflows, because findings quote their sources and a model
can repeat its prompt, and it may run only if it needs no privileges.
"""

import os
from collections.abc import Container
from typing import Literal

from msgspec import Struct

from nika.application.project_directory import ProjectDirectory
from nika.application.workflow_approvals import ApprovalStore, FileDigests, get_file_digests, list_capabilities
from nika.audit.check import check_parse_result
from nika.audit.model_override import ModelOverride
from nika.audit.report import Report
from nika.errors import NikaError
from nika.language.loader import ParseResult, load_workflow_guarded
from nika.mcp_server.authorship import AuthorshipTracker
from nika.mcp_server.workflow_files import WorkflowFiles

type ReviewStatus = Literal["unchanged", "approved", "draft"]

_FILE_DENIED_CODE = "NIKA-ASSISTANT-002"
_FILE_DENIED_MESSAGE = (
    "A draft may reference only other workflows of the project. Write the text into the workflow, or have a person "
    "check and approve it with `nika approve`."
)


class Review(Struct, frozen=True):
    """A workflow's audit and approval status.

    Attributes:
        hashes: The SHA-256 of every file that the workflow was parsed from.
        privileges: A description of each thing that a run could do beyond local computation.
    """

    path: str
    report: Report
    hashes: FileDigests
    status: ReviewStatus
    privileges: list[str]

    @property
    def needs_approval(self) -> bool:
        """Whether a person must run `nika approve` before an assistant may run the workflow."""
        was_denied_a_file = any(error.code == _FILE_DENIED_CODE for error in self.report.errors)
        return self.status == "draft" and (bool(self.privileges) or was_denied_a_file)


class Reviewer:
    """Produces reviews from the current files, approvals and settings."""

    def __init__(self, project: ProjectDirectory, files: WorkflowFiles, authorship: AuthorshipTracker) -> None:
        self.approvals = ApprovalStore(project.store)
        self._project = project
        self._files = files
        self._authorship = authorship

    def review_workflow(self, path: str, data: bytes | None = None, *, model: ModelOverride | None = None) -> Review:
        """Review the file at `path`, or `data` as if it were that file's content. Blocks."""
        data = self._files.read_file(path) if data is None else data
        approved_hashes = self.approvals.read_approved_digests(path)
        known_files = approved_hashes.keys() | self._authorship.initial_hashes.keys()
        parse_result, referenced_files = self._parse_workflow(path, data, known_files)
        hashes = self._get_hashes(parse_result)
        is_complete = bool(hashes) and referenced_files <= hashes.keys()
        status: ReviewStatus = "draft"
        if is_complete and hashes == approved_hashes:
            status = "approved"
        elif is_complete and self._authorship.is_user_authored(hashes):
            status = "unchanged"
        elif referenced_files:  # the report must not quote them, so parse again without opening them
            parse_result, _ = self._parse_workflow(path, data, ())
            hashes = self._get_hashes(parse_result)
        settings = self._project.load_settings()
        report = check_parse_result(parse_result, path, settings, model=model)
        return Review(path, report, hashes, status, list_capabilities(report, settings))

    def _get_hashes(self, parse_result: ParseResult) -> FileDigests:
        return get_file_digests(parse_result.workflow, self._project.root) if parse_result.workflow else {}

    def _parse_workflow(self, path: str, data: bytes, allowed_files: Container[str]) -> tuple[ParseResult, set[str]]:
        """Parse `data`, opening only workflows and `allowed_files`. Also return the non-workflows it references."""
        referenced_files = set()

        def check_access(real_path: str) -> None:
            if self._files.is_accessible(real_path):
                return
            referenced_files.add(relative_path := os.path.relpath(real_path, self._project.root))
            if relative_path not in allowed_files:
                raise NikaError(_FILE_DENIED_CODE, _FILE_DENIED_MESSAGE)

        return load_workflow_guarded(data, path=path, root=self._project.root, guard=check_access), referenced_files
