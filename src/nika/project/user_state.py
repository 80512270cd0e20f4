"""The location of the engine's records for one user, outside every project."""

import os


def get_user_state_directory() -> str:
    """Return the path of the directory, which need not exist."""
    state_home = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state_home):  # a relative path would lead into the project
        state_home = os.path.expanduser("~/.local/state")
    return os.path.join(state_home, "nika")
