"""Reads the credential of one of the project's connections."""

from nika.errors import NikaError, UsageError
from nika.project.settings import Project
from nika.security.secrets import read_secret


def read_credential(name: str, project: Project) -> str:
    """Return the credential of the connection `name`. Raises NIKA-VAR-001 if it is missing or cannot be sent."""
    connection = project.connections[name]
    subject = f"the credential of the connection `{name}`, in {connection.credential.key},"
    if connection.has_external_credential(project.config):
        raise NikaError("NIKA-VAR-001", f"{subject} is a link that leads out of the project. Put the file inside it.")
    try:
        credential = read_secret(name, connection.credential, project.config).strip()
    except UsageError:
        raise NikaError("NIKA-VAR-001", f"{subject} is missing, empty or unreadable. Set it, and resume.") from None
    if not (credential and credential.isascii() and credential.isprintable()):
        raise NikaError("NIKA-VAR-001", f"{subject} must be one line of ASCII text.")
    return credential
