"""The `.nika/` directory of a project, which only its owner can enter and which git ignores."""

import os


class StateDirectory:
    """The run state of the project at `root`. Creating this object touches no file."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.state_directory = f"{root}/.nika"

    def ensure_directory(self, name: str) -> str:
        """Return the path of the subdirectory `name`, creating it and `.nika/` if they are missing."""
        path = f"{self.state_directory}/{name}"
        if not os.path.isdir(path):
            os.makedirs(self.state_directory, exist_ok=True)
            with open(f"{self.state_directory}/.gitignore", "w") as file:
                file.write("*\n")
            os.makedirs(path, mode=0o700, exist_ok=True)
        if os.stat(self.state_directory).st_mode & 0o077:
            os.chmod(self.state_directory, 0o700)
        return path


def sync_directory(path: str) -> None:
    """Make the entries of the directory at `path` survive a power failure."""
    directory_fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(directory_fd)
    finally:
        os.close(directory_fd)
