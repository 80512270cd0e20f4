import pytest
from support.triggers import SECRET


@pytest.fixture(autouse=True)
def hook_secret(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)


@pytest.fixture
def anyio_backend():
    return "asyncio"
