"""A person's approval of a workflow that an assistant wrote: what it covers, when it is needed, and its storage.

Approvals are in `.nika/`, which no permit, sandboxed program or MCP tool reaches. Only `nika approve` grants one.
"""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256

import msgspec
from msgspec import Struct

from nika.audit.model_uses import get_model_uses
from nika.audit.report import Report
from nika.catalog.prices import is_free
from nika.catalog.tools.decisions import EMBEDDED_MODEL
from nika.engine.workflow_tree import iter_workflow_tree
from nika.errors import RefusedError
from nika.language.model import Workflow
from nika.project.settings import Project
from nika.storage.atomic import write_atomically
from nika.trace.file import generate_run_id
from nika.trace.store import TraceStore

type FileDigests = dict[str, str]  # the SHA-256 of each file, by its path relative to the project root


def get_file_digests(workflow: Workflow, root: str) -> FileDigests:
    """Return the digests of the bytes that `workflow` was parsed from, its own file first.

    They cover its descendants, and the skills and `{file:}` includes of each.
    """
    digests: FileDigests = {}
    for member in iter_workflow_tree(workflow):
        for path, digest in (member.path, member.sha256), *member.includes.items():
            name = os.path.relpath(os.path.realpath(os.path.join(root, path)), root)
            # A file that was read twice and changed in between matches nothing.
            digests[name] = digest if digests.get(name, digest) == digest else os.urandom(32).hex()
    return digests


def hash_path(path: str) -> str:
    """Return a file name that identifies `path`."""
    return sha256(os.fsencode(path)).hexdigest()


def format_approve_command(path: str) -> str:
    """Return the shell command that approves the workflow at `path`."""
    return shlex.join(["nika", "approve", f"./{path}" if path.startswith("-") else path])


def list_capabilities(report: Report, project: Project) -> list[str]:
    """Describe everything that a run of the audited workflow could use, other than local computation."""
    return list(dict.fromkeys(_iter_capabilities(report, project)))


def _iter_capabilities(report: Report, project: Project) -> Iterator[str]:
    permits = report.permits
    programs = ("any program",) if permits.exec is True else permits.exec or ()
    for action, names in (
        ("read", permits.read),
        ("write", permits.write),
        ("reach", permits.hosts),
        ("run", programs),
        ("call", permits.tools),
        ("pass the variable", permits.env),
    ):
        yield from (f"{action} {name}" for name in names)
    for member in report.context.list_with_descendants() if report.context else ():
        for secret in member.workflow.secrets.values():
            yield f"use the secret in {secret.source} {secret.key}"
        for path in member.workflow.includes:
            yield f"include the file {os.path.relpath(path, project.root)}"
        for use in get_model_uses(member):
            if use.is_missing:
                continue
            if use.model is None or not use.is_constant:
                yield f"call any model, since that of `{use.caller.name}` is chosen during the run"
            elif not _is_local_model(use.model) or use.model in project.prices:
                yield f"call the model {use.model}"


def _is_local_model(model: str) -> bool:
    if model.startswith("embedded/"):  # any other one is a download or a directory
        return model == EMBEDDED_MODEL
    return is_free(model) and not model.lower().endswith((":cloud", "-cloud"))  # Ollama forwards these


class _Approval(Struct, frozen=True):
    path: str
    digests: FileDigests = msgspec.field(name="content")
    approved_by: str = msgspec.field(name="by")


class ApprovalStore:
    """The project's approvals, at most one for each workflow path, and the record of what assistants wrote."""

    def __init__(self, store: TraceStore) -> None:
        self._store = store

    def read_approved_digests(self, path: str) -> FileDigests:
        """Return the digests that were approved for the workflow at `path`, or an empty mapping."""
        with suppress(FileNotFoundError, msgspec.MsgspecError), open(self._get_approval_path(path), "rb") as file:
            return msgspec.json.decode(file.read(), type=_Approval).digests
        return {}

    def grant(self, path: str, digests: FileDigests, approved_by: str) -> None:
        """Approve the workflow at `path` with exactly the content of `digests`."""
        write_atomically(self._get_approval_path(path), msgspec.json.encode(_Approval(path, digests, approved_by)))

    def revoke(self, path: str) -> bool:
        """Remove the approval of the workflow at `path`, and return whether there was one."""
        with suppress(FileNotFoundError):
            os.unlink(self._get_approval_path(path))
            return True
        return False

    def record_write(self, path: str, data: bytes) -> None:
        """Record that an assistant is about to write `data` to `path`. A run ID is the timestamp: IDs sort by time."""
        directory = self._store.ensure_directory("assistant/written")
        write_atomically(f"{directory}/{hash_path(path + sha256(data).hexdigest())}", generate_run_id().encode())

    def is_written_since(self, run_id: str, path: str, digest: str) -> bool:
        """Return whether an assistant wrote the content `digest` to `path` after run `run_id` began."""
        record_path = f"{self._store.state_directory}/assistant/written/{hash_path(path + digest)}"
        with suppress(FileNotFoundError), open(record_path) as file:
            return file.read() > run_id
        return False

    def _get_approval_path(self, path: str) -> str:
        return f"{self._store.ensure_directory('assistant/approvals')}/{hash_path(path)}"


def require_approved_rewrite(report: Report, project: Project, run_id: str, original_sha256: str) -> None:
    """Raise RefusedError if an assistant rewrote the workflow after run `run_id` began, and nobody has approved that.

    A resume runs the files as they are now, and a person who answers a question has not agreed to new content.
    `original_sha256` is the digest of the workflow file that the run began with.
    """
    approvals = ApprovalStore(TraceStore(project.root))
    digests = get_file_digests(report.workflow, project.root) if report.workflow else {}
    for path, digest in digests.items():
        if digest != original_sha256 and approvals.is_written_since(run_id, path, digest):
            workflow_path = next(iter(digests))
            if digests == approvals.read_approved_digests(workflow_path) or not list_capabilities(report, project):
                return
            raise RefusedError(
                "NIKA-ASSISTANT-001",
                f"an assistant rewrote `{path}` after run {run_id} began. "
                f"Look at it, then resume: {format_approve_command(workflow_path)}",
            )


def require_approved_content(workflow: Workflow, project: Project) -> None:
    """Raise RefusedError if an assistant wrote any file of `workflow` as it is now, and nobody has approved that.

    A trigger starts its workflow with no person present, so it must not give an assistant a way to run its own content.
    """
    approvals, digests = ApprovalStore(TraceStore(project.root)), get_file_digests(workflow, project.root)
    written_paths = [path for path, digest in digests.items() if approvals.is_written_since("", path, digest)]
    workflow_path = next(iter(digests))
    if written_paths and digests != approvals.read_approved_digests(workflow_path):
        raise RefusedError(
            "NIKA-ASSISTANT-001",
            f"an assistant wrote `{written_paths[0]}`, so no trigger runs it until you have looked at it: "
            f"{format_approve_command(workflow_path)}",
        )
