"""Chooses the sandbox backend: the first that this machine supports and that passes its self-test."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256

from nika.catalog.version import VERSION
from nika.errors import UsageError
from nika.project.settings import BackendName
from nika.project.user_state import get_user_state_directory
from nika.security.sandbox import UNCONFINED_ADVICE
from nika.security.sandbox.interface import SandboxBackend, SandboxUnavailableError

_selected_backends: dict[BackendName | None, SandboxBackend] = {}  # by the project's setting
_selection_lock = threading.Lock()


class NoSandboxError(UsageError):
    """No backend can confine processes. `causes` and `remedies` are sentences about each backend that was tried."""

    def __init__(self, causes: str, remedies: str) -> None:
        super().__init__("NIKA-USAGE-008", f"`exec:` needs a sandbox, and none works here. {causes} {remedies}")
        self.causes = causes
        self.remedies = remedies

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.causes, self.remedies)


def select_backend(name: BackendName | None = None) -> SandboxBackend:
    """Return the backend `name`, or by default the first that works. Blocks while a self-test runs.

    Raises:
        NoSandboxError: This machine does not support the backend, or it fails its self-test.
    """
    with _selection_lock:
        if name not in _selected_backends:
            _selected_backends[name] = find_working_backend(name, repeat_self_test=False)
        return _selected_backends[name]


def find_working_backend(name: BackendName | None, *, repeat_self_test: bool) -> SandboxBackend:
    """As `select_backend`, but examine the machine again. With `repeat_self_test`, ignore a recorded pass too."""
    causes, remedies = [], []
    for candidate in [name] if name else _iter_platform_backends():
        try:
            backend = _create_backend(candidate)
            _require_passed_self_test(backend, repeat=repeat_self_test)
            return backend
        except SandboxUnavailableError as error:
            causes.append(f"`{candidate}`: {error.cause}.")
            remedies.append(error.remedy if name else f"For `{candidate}`: {error.remedy}")
    if name:
        remedies.append("`sandbox: on` in nika.yaml tries every backend.")
    raise NoSandboxError(" ".join(causes), " ".join([*remedies, UNCONFINED_ADVICE]))


def _iter_platform_backends() -> Iterator[BackendName]:
    if sys.platform == "linux":
        yield "landlock"
    yield "srt"


def _create_backend(name: BackendName) -> SandboxBackend:
    if name == "srt":
        from nika.security.sandbox.srt.backend import SrtBackend

        return SrtBackend()
    if sys.platform != "linux":
        raise SandboxUnavailableError("only Linux has Landlock", "Use Linux 6.7 or later.")
    from nika.security.sandbox.linux.backend import LandlockBackend

    return LandlockBackend()


def _require_passed_self_test(backend: SandboxBackend, *, repeat: bool) -> None:
    """A pass is recorded for this machine, kernel, user, engine and backend version. A failure is never recorded."""
    identity = repr((tuple(os.uname()), os.geteuid(), VERSION, backend.version)).encode()
    record_path = os.path.join(get_user_state_directory(), "self-tests", backend.name)
    digest = sha256(identity).hexdigest().encode()
    with suppress(OSError):
        if repeat:
            os.unlink(record_path)
        with open(record_path, "rb") as record:
            if record.read() == digest:
                return
    from nika.security.sandbox.self_test import run_self_test

    run_self_test(backend)
    with suppress(OSError):  # without a writable home directory, each engine process repeats the test
        os.makedirs(os.path.dirname(record_path), mode=0o700, exist_ok=True)
        with open(record_path, "wb") as new_record:
            new_record.write(digest)
