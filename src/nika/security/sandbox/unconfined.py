"""The backend for `sandbox: off`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from nika.security.sandbox import UNCONFINED_BACKEND_NAME
from nika.security.sandbox.interface import LaunchSpec, SandboxPolicy, SandboxSupport, SpawnedProcess
from nika.security.sandbox.process_groups import ProcessGroups


class UnconfinedBackend:
    """Starts a process with all of the user's privileges."""

    name = UNCONFINED_BACKEND_NAME
    version = start_remedy = ""

    def describe_support(self) -> SandboxSupport:
        return SandboxSupport("none", "processes run unconfined")

    @contextmanager
    def spawn(self, process: LaunchSpec, policy: SandboxPolicy) -> Iterator[SpawnedProcess]:
        """Start `process` and ignore `policy`. Leaving the context kills the process's own group."""
        with closing(ProcessGroups()) as groups:
            child = process.start_process()
            groups.add_group(child.pid, is_session_leader=True)
            yield SpawnedProcess(child=child, groups=groups, build_advice=lambda output, egress: "")
