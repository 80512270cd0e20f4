"""Which files an effect could read or write, and when the run's own effects could write them."""

from msgspec.structs import replace

from nika.catalog.tools import TOOLS
from nika.engine.effects import Effect, ProcessEffect, ToolEffect, WriteWindow
from nika.language.permits import Permits
from nika.project.settings import Project

ALL_PATHS = ("/**",)
_WINDOW_MERGE_NS = 20_000_000  # write windows that are closer than this become one


def get_process_patterns(permits: Permits, *, is_confined: bool) -> tuple[str, ...]:
    """Return the patterns to watch for a process. For an unconfined one, they include the whole project."""
    return permits.process_read if is_confined else ("./**", *permits.read)


def get_read_patterns(effect: Effect, permits: Permits, project: Project) -> tuple[str, ...]:
    """Return the patterns to watch if `effect` involves a process, which a local MCP server is too."""
    if isinstance(effect, ProcessEffect):
        return get_process_patterns(permits, is_confined=project.sandbox)
    if isinstance(effect, ToolEffect) and effect.tool.startswith("mcp:"):
        server = project.mcp_servers.get(effect.tool.removeprefix("mcp:").partition("/")[0])
        if server and isinstance(server.entry, dict) and "command" in server.entry:
            return get_process_patterns(permits, is_confined=False)
    return ()


def get_write_scope(effect: Effect, permits: Permits, project: Project) -> WriteWindow:
    """Return what `effect` could write, as a window without times."""
    if isinstance(effect, ToolEffect) and effect.tool in TOOLS:
        if TOOLS[effect.tool].uses_change_log:
            return WriteWindow(patterns=permits.write)
        accesses = TOOLS[effect.tool].get_required_access(effect.args)
        return WriteWindow(paths=tuple(entry.target for entry in accesses if entry.access == "write" and entry.target))
    is_confined = isinstance(effect, ProcessEffect) and project.sandbox
    return WriteWindow(patterns=permits.write if is_confined else ALL_PATHS)


class WriteLog:
    """The write windows of one attempt. A `scope` is a result of `get_write_scope`."""

    def __init__(self) -> None:
        self.has_unscanned_writes = False
        self._windows_by_scope: dict[WriteWindow, list[WriteWindow]] = {}
        self._in_flight_counts: dict[WriteWindow, int] = {}

    def open_window(self, scope: WriteWindow, now_ns: int) -> None:
        """Note that an effect begins. It extends the previous window if that is open or has only just closed."""
        windows = self._windows_by_scope.setdefault(scope, [])
        self._in_flight_counts[scope] = self._in_flight_counts.get(scope, 0) + 1
        is_adjacent = windows and now_ns - (windows[-1].end_ns or now_ns) < _WINDOW_MERGE_NS
        start_ns = windows.pop().start_ns if is_adjacent else now_ns
        windows.append(replace(scope, start_ns=start_ns))

    def close_window(self, scope: WriteWindow, now_ns: int) -> None:
        """Note that an effect has ended. The window closes with the last effect in flight."""
        self.has_unscanned_writes = True
        self._in_flight_counts[scope] -= 1
        if not self._in_flight_counts[scope]:
            windows = self._windows_by_scope[scope]
            windows[-1] = replace(windows[-1], end_ns=now_ns)

    def list_windows(self) -> list[WriteWindow]:
        return [window for windows in self._windows_by_scope.values() for window in windows]
