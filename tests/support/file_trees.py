"""Reads a whole directory tree, and a run's list of changed files."""

import os
import stat

from support.project import WORKFLOW_FILE

import nika


def read_tree(root):
    """Return the mode and content of each entry under `root`, except the workflow and `.nika`."""
    entries = {}
    for path in root.rglob("*"):
        if (name := path.relative_to(root)).parts[0] not in (".nika", WORKFLOW_FILE):
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            entries[str(name)] = (oct(mode), content)
    return entries


def get_changes(project, trace="last"):
    return {file.path: file.change for file in nika.diff(trace, cwd=project.root).files}
