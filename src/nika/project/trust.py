"""Project trust: the record that the user accepts the settings that run programs outside the sandbox, or unattended.

A checkout can bring any file, so the record is kept outside the project. It holds a digest of those settings, and
stops applying when they change.
"""

import os
from contextlib import suppress
from hashlib import sha256
from typing import Any

from msgspec import Struct

from nika.language.values import to_sorted_json
from nika.project.mcp_servers import ServerDeclaration
from nika.project.user_state import get_user_state_directory


class PrivilegedSettings(Struct, frozen=True, kw_only=True):
    """The settings of one project that apply only once they are trusted."""

    root: str
    config: str
    sandbox_off: bool
    mcp_servers: dict[str, ServerDeclaration]
    triggers: dict[str, Any]  # each entry as it is written, by name
    alert_variable: str | None  # `alerts.url_env`, if it needs trust

    def __bool__(self) -> bool:
        return self.sandbox_off or bool(self.mcp_servers or self.triggers or self.alert_variable)

    def is_trusted(self) -> bool:
        """Return whether exactly these settings are recorded as trusted."""
        with suppress(OSError), open(self.get_record_path(), "rb") as record:
            return record.read() == self._compute_digest()
        return False

    def record_trust(self) -> None:
        """Record these settings as trusted. A partly written record matches no digest, so it grants nothing."""
        path = self.get_record_path()
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with open(path, "wb") as record:
            record.write(self._compute_digest())

    def revoke_trust(self) -> bool:
        """Remove the project's record, and return whether there was one."""
        with suppress(FileNotFoundError):
            os.unlink(self.get_record_path())
            return True
        return False

    def _compute_digest(self) -> bytes:
        optional_settings = filter(None, (self.triggers, self.alert_variable))  # a record without them stays valid
        return sha256(to_sorted_json((self.sandbox_off, self.mcp_servers, *optional_settings))).hexdigest().encode()

    def get_record_path(self) -> str:
        """Return the path of the project's record, which need not exist."""
        name = sha256(os.fsencode(f"{self.root}\0{self.config}")).hexdigest()
        return os.path.join(get_user_state_directory(), "trust", name)
