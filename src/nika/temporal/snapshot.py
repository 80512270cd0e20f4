"""The workflow and settings of a run as they were audited, so that editing their files does not affect the run."""

import io
import os
import pickle
from enum import Enum
from typing import Any

from msgspec import Struct

from nika.catalog.version import VERSION
from nika.engine.spec import RunSpec
from nika.errors import UsageError
from nika.language.model import Workflow
from nika.language.values import Bytes
from nika.language.yaml_tree import SourceText
from nika.project.settings import Project
from nika.temporal.messages import RunLocator
from nika.temporal.payloads import PayloadStore
from nika.trace.unit_key import UnitKey

_DATA_TYPES = (Bytes, SourceText, UnitKey)  # besides the engine's structs and enums


class RunSnapshot(Struct, frozen=True, kw_only=True):
    workflow: Workflow
    project: Project
    spec: RunSpec
    started_ns: int
    random_seed: int
    is_attended: bool  # a terminal is attached that can present questions


def save_snapshot(snapshot: RunSnapshot, payloads: PayloadStore) -> RunLocator:
    """Store `snapshot`, and return what a worker needs to load it."""
    return RunLocator(snapshot.project.root, snapshot.spec.id, payloads.write_blob(pickle.dumps(snapshot)), VERSION)


def load_snapshot(locator: RunLocator) -> RunSnapshot:
    """Return the snapshot of a run.

    Raises:
        UsageError: Another version of the engine started the run, or the snapshot is unreadable or was modified.
    """
    if locator.engine_version != VERSION:
        raise UsageError(
            "NIKA-TEMPORAL-003",
            f"the worker on {os.uname().nodename} has nika-py {VERSION}, and the run was started with "
            f"{locator.engine_version}. Give each version a --task-queue of its own.",
        )
    data = PayloadStore(locator.project_root, locator.run_id).read_blob(locator.snapshot_name)
    snapshot: RunSnapshot = _DataUnpickler(io.BytesIO(data)).load()
    return snapshot


class _DataUnpickler(pickle.Unpickler):
    """Constructs the engine's data types, and refuses to call anything else."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(("nika.", "msgspec.")) and "." not in name:
            member = super().find_class(module, name)
            if member in _DATA_TYPES or (isinstance(member, type) and issubclass(member, Struct | Enum)):
                return member
            if module.startswith("msgspec.") and name.lstrip("_") == "rebuild":  # builds a struct from keywords
                return member
        raise UsageError("NIKA-TEMPORAL-004", f"the run's snapshot holds `{module}.{name}`, which is not engine data.")
