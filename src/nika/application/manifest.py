"""The parts of a run's manifest that describe its workflow and its environment."""

import os
import sys
from contextlib import suppress
from hashlib import sha256

from nika.audit.model_override import ALL_TASKS, ModelOverride
from nika.catalog.version import SPEC_COMMIT, VERSION
from nika.language.model import Workflow
from nika.language.values import to_json
from nika.project.settings import Project
from nika.trace.events import RunStarted


def build_base_manifest(workflow: Workflow, project: Project, sandbox: str) -> RunStarted:
    """Return a manifest with the fields that depend neither on the options nor on a previous attempt."""
    system = os.uname()
    return RunStarted(
        workflow_name=workflow.name,
        workflow_path=workflow.path,
        workflow_sha256=workflow.sha256,
        normalized_sha256=sha256(workflow.text.encode()).hexdigest(),
        permits_json=to_json(workflow.permits.to_mapping() if workflow.permits else {}).decode(),
        sandbox=sandbox,
        engine_version=VERSION,
        spec_commit=SPEC_COMMIT,
        platform=f"{system.sysname.lower()}/{system.machine}",
        has_virtual_clock=workflow.virtual_clock or workflow.seed is not None,
        seed=workflow.seed,
        config_directory=None if project.config == project.root else project.config,
    )


def get_model_override(manifest: RunStarted) -> ModelOverride | None:
    """Return the `model` option that a stored run used, or None if it used none.

    Without `model_exempt_tasks`, the run is from a release in which the option replaced only the top-level default.
    """
    if manifest.model is None:
        return None
    exempt_tasks = (ALL_TASKS,) if manifest.model_exempt_tasks is None else manifest.model_exempt_tasks
    return ModelOverride(manifest.model, frozenset(exempt_tasks))


def list_output_files(root: str, previous_manifest: RunStarted) -> list[str]:
    """Return the files under `root` that the standard output or error of this or an earlier attempt went to."""
    names = list(previous_manifest.output_files or ())
    for descriptor in (1, 2):
        with suppress(OSError):
            path = _get_descriptor_path(descriptor)
            if path.startswith(root + "/") and path.isprintable():
                names.append(path.removeprefix(root + "/"))
    return list(dict.fromkeys(names))


def _get_descriptor_path(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
    return os.readlink(f"/proc/self/fd/{descriptor}")
