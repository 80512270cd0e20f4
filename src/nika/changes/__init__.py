"""Records the files that a run writes, so that its changes can be shown as a diff and undone."""
