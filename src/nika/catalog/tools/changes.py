"""Tools that show and undo the run's own file changes."""

from nika.catalog.tools.declaration import Tool, declare_object

CHANGE_TOOLS = (
    Tool(
        name="nika:diff",
        description="Show the files that this run has created, modified and deleted so far.",
        parameters=declare_object(),
        returns="{diff, files: [{path, change}]}: a unified diff, and `created`, `modified` or `deleted` for each file",
        implementation="nika.tools.files.changes:get_diff",
        needs_permit=False,
        uses_change_log=True,
        read_only=True,
        is_extension=True,
    ),
    Tool(
        name="nika:undo",
        description="Restore every file that this run has changed so far. Fails if one has been edited since.",
        parameters=declare_object(),
        returns="{restored}: the paths",
        implementation="nika.tools.files.changes:undo_run",
        needs_permit=False,
        uses_change_log=True,
        is_extension=True,
    ),
)
