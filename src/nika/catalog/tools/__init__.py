"""The declarations of the built-in tools, by name. Nothing here imports an implementation."""

from nika.catalog.tools.changes import CHANGE_TOOLS
from nika.catalog.tools.control import CONTROL_TOOLS
from nika.catalog.tools.data import DATA_TOOLS
from nika.catalog.tools.decisions import DECISION_TOOLS
from nika.catalog.tools.declaration import Tool
from nika.catalog.tools.files import FILE_TOOLS
from nika.catalog.tools.media import MEDIA_TOOLS
from nika.catalog.tools.network import NETWORK_TOOLS
from nika.catalog.tools.tables import TABLE_TOOLS

GROUPS: dict[str, tuple[Tool, ...]] = {
    "Control": CONTROL_TOOLS,
    "Files": FILE_TOOLS,
    "Tables": TABLE_TOOLS,
    "Changes": CHANGE_TOOLS,
    "Data": DATA_TOOLS,
    "Network": NETWORK_TOOLS,
    "Decisions": DECISION_TOOLS,
    "Media": MEDIA_TOOLS,
}

TOOLS: dict[str, Tool] = {tool.name: tool for tools in GROUPS.values() for tool in tools}
