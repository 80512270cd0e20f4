"""A workflow uses a connection only as `nika.yaml` declares it, and never reaches a connection's credential."""

import os
from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.effective_permits import get_permits, get_task_permits, lacks_permits_block
from nika.audit.effects import get_effects, get_verb_span
from nika.catalog.formatting import format_suggestion
from nika.catalog.tools.network import CONNECTION_ERROR_CODE
from nika.language.findings import Finding, build_portability_finding
from nika.language.hosts import is_loopback
from nika.language.model import InvokeTool, Secret, Task
from nika.language.permits import Access, Permits
from nika.language.templates import Template, TemplatedValue
from nika.language.yaml_tree import find_span
from nika.project.connections import Connection

_STORE_CODE = "NIKA-AUTH-012"
_PROCESS_ENVIRONMENTS = "/proc/**/environ"


def check_connections(context: AnalysisContext) -> Iterator[Finding]:
    """Report invalid requests through a connection, and each secret or permit that exposes a credential."""
    for task in context.workflow.tasks.values():
        match task.verb:
            case InvokeTool(tool="nika:fetch", args={"connection": name} as args):
                yield from _check_request(context, task, name, args)
        for access in () if task.name in context.children else get_effects(context)[task.name].accesses:
            if access.connection:
                yield from _check_use(context, task, access.connection)
    for name, connection in () if context.caller else context.project.connections.items():
        yield from _check_secrets(context, name, connection)
        yield from _check_permits(context, name, connection)


def _check_request(
    context: AnalysisContext, task: Task, name: TemplatedValue, args: dict[str, TemplatedValue]
) -> Iterator[Finding]:
    def report(code: str, detail: str, fix: str, *key_path: str) -> Finding:
        return Finding(code, detail, find_span(task.node, "invoke", "args", *key_path), task.name, fix)

    connections = context.project.connections
    if not isinstance(name, str):
        yield report(CONNECTION_ERROR_CODE, "`connection` must be a literal name.", "Write the name.", "connection")
        return
    connection = connections.get(name)
    if connection is None or connection.http is None:
        detail = f"nika.yaml has no connection `{name}` with an `http` key."
        detail += "" if connection else format_suggestion(name, connections)
        yield report(CONNECTION_ERROR_CODE, detail, "Declare it there, under `connections`.", "connection")
        return
    path = args.get("path", "/")
    first_part = (path.to_interpolation() or path).parts[0] if isinstance(path, Template) else path
    if not (isinstance(first_part, str) and first_part.startswith("/")):
        yield report(CONNECTION_ERROR_CODE, "`path` must start with a literal `/`.", "Add the `/`.", "path")
    elif isinstance(path, str) and not connection.contains_path(path):
        detail = f"`{path}` leads out of {connection.base_url}, the `base_url` of `{name}`."
        yield report("NIKA-SEC-017", detail, "Remove its `..` segments.", "path")
    headers = args.get("headers")
    for header in filter(connection.reserves_header, headers if isinstance(headers, dict) else ()):
        yield report(
            "NIKA-SEC-018", f"A request through `{name}` cannot set `{header}`.", "Remove it.", "headers", header
        )


def _check_use(context: AnalysisContext, task: Task, name: str) -> Iterator[Finding]:
    """Report a use of the connection `name`, by a request or an MCP server, that the root workflow does not declare."""
    host, span = context.project.connections[name].host, get_verb_span(task)
    if context.file_context.is_child:
        fix = "Make the request in the calling workflow, and pass its output under `args`."
        yield Finding(_STORE_CODE, f"A child workflow cannot use the connection `{name}`.", span, task.name, fix)
    elif not lacks_permits_block(context.workflow) and host not in get_permits(context).named_hosts:
        detail = f"The connection `{name}` sends its credential to `{host}`, which the permits must name."
        yield Finding(_STORE_CODE, detail, span, task.name, f'Add "{host}" to `permits.net.http`.')
    if context.portable and is_loopback(host):
        yield build_portability_finding("A connection to loopback", span, task.name)


def _check_secrets(context: AnalysisContext, name: str, connection: Connection) -> Iterator[Finding]:
    for secret_name, secret in context.workflow.secrets.items():
        if _is_same_store(context, secret, connection):
            detail = f"Secret `{secret_name}` is the credential of the connection `{name}`, which no workflow may read."
            fix = f"Call the API with `connection: {name}`, or store the secret separately."
            yield Finding(_STORE_CODE, detail, find_span(context.workflow.node, "secrets", secret_name), None, fix)


def _is_same_store(context: AnalysisContext, secret: Secret, connection: Connection) -> bool:
    if secret.source != "file":
        return (secret.source, secret.key) == (connection.credential.source, connection.credential.key)
    path = os.path.realpath(os.path.join(context.project.root, os.path.expanduser(secret.key)))
    if credential_path := connection.find_credential_file(context.project.config):
        return path.lower() == credential_path.lower()
    return path.startswith("/proc/") and path.endswith("/environ")


def _check_permits(context: AnalysisContext, name: str, connection: Connection) -> Iterator[Finding]:
    permits, node, store = get_permits(context), context.workflow.node, connection.credential.key
    subject = f"`{store}`, the credential of the connection `{name}`"
    credential_path = connection.find_credential_file(context.project.config)
    if credential_path is None:
        if store in permits.env:
            detail = f"`permits.env` gives programs {subject}."
            yield Finding(
                _STORE_CODE, detail, find_span(node, "permits", "env"), None, "Use another variable for them."
            )
        if permits.overlaps_pattern("read", _PROCESS_ENVIRONMENTS, context.project.root):
            detail = f"`permits.fs.read` covers the environments under `/proc`, which hold {subject}."
            yield Finding(_STORE_CODE, detail, find_span(node, "permits", "fs", "read"), None, "Grant fewer paths.")
        return
    fix = "Grant only the paths that are needed, or give the credential `source: env`."
    accesses: tuple[Access, ...] = ("read", "write")
    for access in accesses:
        if _covers_file(context, permits, access, credential_path):
            detail = f"`permits.fs.{access}` covers {subject}."
            yield Finding(_STORE_CODE, detail, find_span(node, "permits", "fs", access), None, fix)
    for task_name, effects in () if permits.read else get_effects(context).items():
        task = context.workflow.tasks[task_name]
        process_permits = Permits(read=get_task_permits(context, task).process_read)
        if effects.commands and _covers_file(context, process_permits, "read", credential_path):
            detail = (
                f"Without `fs.read`, the program of `{task_name}` reads the working directory, which holds {subject}."
            )
            yield Finding(_STORE_CODE, detail, get_verb_span(task), task_name, fix)


def _covers_file(context: AnalysisContext, permits: Permits, access: Access, path: str) -> bool:
    """Return whether `permits` grant `access` to `path` on a file system that ignores case."""
    patterns = tuple(pattern.lower() for pattern in getattr(permits, access))
    return Permits(read=patterns).allows_path("read", path.lower(), context.project.root.lower())
