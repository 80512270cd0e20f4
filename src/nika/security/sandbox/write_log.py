"""The paths that a sandboxed process asked to write, which tell its changes from those of other programs.

A process can race the backend and write another path than the one logged. So a change that is not in the log is
doubtful, and never omitted from a diff.
"""

import os


class WriteLog:
    """Real paths. A call that then failed is logged too."""

    def __init__(self) -> None:
        self.paths: set[str] = set()
        self.renamed_paths: set[str] = set()  # sources and targets, each of which stands for its descendants too

    def merge(self, other: WriteLog) -> None:
        """Add the paths of `other`."""
        self.paths |= other.paths
        self.renamed_paths |= other.renamed_paths

    def has_path(self, path: str) -> bool:
        """Return whether a logged call can have changed `path`."""
        if path in self.paths:
            return True
        while path != "/" and path not in self.renamed_paths:
            path = os.path.dirname(path)
        return path != "/"
