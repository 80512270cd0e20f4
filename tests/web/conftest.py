import pytest
from support.nika_server import NikaServer, server  # noqa: F401


@pytest.fixture
def untrusted_server(project, monkeypatch):
    """A server without the `NIKA_TRUST=1` that other tests have."""
    monkeypatch.delenv("NIKA_TRUST")
    nika_server = NikaServer(project)
    yield nika_server
    nika_server.http.close()
