"""The settings under which a server fires triggers: the latest that were both valid and trusted."""

import logging
import os
import time
from collections.abc import Collection

from msgspec.structs import replace

from nika.application.project_directory import ProjectDirectory
from nika.application.triggers.validation import validate_triggers
from nika.errors import NikaError
from nika.project.mcp_servers import SERVER_FILES
from nika.project.settings import SETTINGS_FILE, Project
from nika.storage.fingerprints import ABSENT, compute_fingerprint, has_same_content

_POLLS_BETWEEN_RETRIES = 5  # of settings that were refused, because the cause may be in a workflow file
_SETTLE_SECONDS = 0.05

_logger = logging.getLogger("nika")


class LiveSettings:
    """Follows the edits to a project's settings. Creating it loads them, and blocks.

    Attributes:
        current: The settings in force. Triggered runs use them too, so a broken `nika.yaml` stops none.
        error: Why the latest edit is not in force, or None if it is.

    Raises:
        UsageError: The settings are invalid, or declare triggers and are not trusted (UntrustedProjectError).
    """

    def __init__(self, project: ProjectDirectory) -> None:
        self._project = project
        config_directory = project.config or project.root
        paths = [os.path.join(config_directory, name) for name in (SETTINGS_FILE, *dict(SERVER_FILES))]
        self._fingerprints = {path: compute_fingerprint(path) for path in paths}
        self.current = project.load_settings()
        self.error: str | None = None
        self._validate_settings(self.current)
        self._trust_record = self.current.get_privileged_settings().get_record_path()
        self._fingerprints[self._trust_record] = compute_fingerprint(self._trust_record)
        self._polls_since_load = 0

    def reload_if_changed(self) -> None:
        """Update `current` and `error`. It blocks."""
        previous_fingerprints = self._fingerprints
        self._fingerprints = {path: compute_fingerprint(path, old) for path, old in previous_fingerprints.items()}
        self._polls_since_load += 1
        is_retry_due = self.error is not None and self._polls_since_load >= _POLLS_BETWEEN_RETRIES
        is_unchanged = all(
            map(has_same_content, self._fingerprints.values(), previous_fingerprints.values(), strict=True)
        )
        if is_unchanged and not is_retry_due:
            return
        time.sleep(_SETTLE_SECONDS)  # a file that is being saved is briefly empty or absent, and so declares no trigger
        if self._fingerprints[self._trust_record] == ABSENT != previous_fingerprints[self._trust_record]:
            self._retain_triggers(())  # `nika trust --revoke`
        previous_error, self.error, self._polls_since_load = self.error, self._reload_settings(), 0
        if self.error and self.error != previous_error:
            _logger.warning("The current settings are not in force: %s", self.error)

    def _reload_settings(self) -> str | None:
        """Put the settings on disk in force, or return why they are refused."""
        try:
            edited = self._project.load_settings()
            if not edited.trusted:
                self._retain_triggers(edited.triggers)  # removing one needs no trust
            self._validate_settings(edited)
        except NikaError as error:
            return error.message
        self.current = edited
        return None

    def _validate_settings(self, settings: Project) -> None:
        validate_triggers(settings.triggers.values(), self._project, settings, for_server=True)
        settings.require_trust(triggers=settings.triggers, sends_alerts=True)

    def _retain_triggers(self, names: Collection[str]) -> None:
        triggers = {name: trigger for name, trigger in self.current.triggers.items() if name in names}
        if len(triggers) < len(self.current.triggers):
            self.current = replace(self.current, triggers=triggers)
