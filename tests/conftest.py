import os
import signal

import pytest
from support.model_server import model  # noqa: F401
from support.project import project  # noqa: F401

# httpcore2, which downloads the tokenizers and the encoder, raises OverflowError for a connect timeout over 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86400))

# A background job ignores Ctrl-C, and so would every command that the tests start. A handler is not inherited.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def trusted_projects(tmp_path_factory):
    """Trust every scratch project, and keep trust records out of the real home directory."""
    os.environ["NIKA_TRUST"] = "1"
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
