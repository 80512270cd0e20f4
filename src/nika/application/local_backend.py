"""The backend that executes runs in this process."""

from nika.application.backend import RunCallbacks, RunHandle, RunRequest
from nika.application.preparation import PreparedRun
from nika.application.prestart import prestart_workers
from nika.errors import UsageError
from nika.language.model import Secret
from nika.security.secrets import read_secret
from nika.trace.store import TraceStore


class LocalBackend:
    """Implements `RunBackend` in the caller's event loop."""

    is_remote = False

    def resolve_secret(self, name: str, secret: Secret, root: str) -> str:
        return read_secret(name, secret, root)

    async def start_run(self, prepared: PreparedRun, request: RunRequest, callbacks: RunCallbacks) -> RunHandle:
        prestart_workers(prepared.workflow)  # before the engine is imported, so that the two overlap
        from nika.application.local_run_handle import LocalRunHandle

        handle = LocalRunHandle(prepared, request, callbacks)
        await handle.open_trace()
        return handle

    async def attach_run(self, store: TraceStore, trace: str, by: str, callbacks: RunCallbacks) -> RunHandle:
        raise UsageError("NIKA-USAGE-001", "only a run on a Temporal cluster can be attached to.")
