"""Loads a workflow and its child workflows. Every error in a file becomes a finding, and none stops the parser."""

import os
import sys
from collections.abc import Callable
from hashlib import sha256

from msgspec import Struct, structs

from nika.errors import UsageError
from nika.language.findings import Finding, Hint, Span
from nika.language.model import Workflow
from nika.language.parser.context import ParseContext
from nika.language.parser.source_file import parse_source, read_source
from nika.language.parser.workflow import parse_workflow
from nika.language.permits import Permits, is_reserved_path
from nika.language.yaml_parser import MAX_DOCUMENT_BYTES

MAX_CHILD_DEPTH = 8


class ParseResult(Struct, frozen=True):
    """A workflow with its findings. `workflow` is None if the file is not a YAML mapping."""

    workflow: Workflow | None
    findings: list[Finding]  # those of a child workflow have `file` set
    text: str
    hints: list[Hint] = []  # of this file only


def load_workflow_file(path: str, *, root: str, portable: bool = False) -> ParseResult:
    """Load the workflow at `path`.

    Args:
        path: Absolute, relative to `root`, or `-` for standard input.
        root: The project's root directory.
        portable: Whether to reject what the specification does not accept.

    Raises:
        UsageError: The file cannot be read.
    """
    try:
        data = sys.stdin.buffer.read(MAX_DOCUMENT_BYTES + 1) if path == "-" else read_source(os.path.join(root, path))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UsageError("NIKA-USAGE-002", f"cannot read `{path}`: {reason}. Name a workflow file.") from None
    return _WorkflowLoader(root, portable=portable).load_root(data, path)


def load_workflow_text(
    text: str,
    *,
    path: str = "-",
    root: str,
    portable: bool = False,
    allow_includes: bool = True,
    permits: Permits | None = None,
) -> ParseResult:
    """Load `text` as if it were the file `path`.

    Args:
        text: The workflow's source.
        path: Child workflows and included files are resolved relative to its directory.
        root: The project's root directory.
        portable: Whether to reject what the specification does not accept.
        allow_includes: If false, no other file is opened, and naming one is a finding.
        permits: Replaces the file's own `permits` block.
    """
    loader = _WorkflowLoader(root, portable=portable, can_open_files=allow_includes)
    return loader.load_root(text.encode(errors="surrogatepass"), path, permits)


def load_workflow_guarded(data: bytes, *, path: str, root: str, guard: Callable[[str], None]) -> ParseResult:
    """Load `data` as the file `path`. Before any other file is opened, `guard(real_path)` may raise NikaError."""
    return _WorkflowLoader(root, guard=guard).load_root(data, path)


class _WorkflowLoader:
    """Loads one tree of workflows. Each file is parsed once, however often it is called."""

    def __init__(
        self,
        root: str,
        *,
        portable: bool = False,
        can_open_files: bool = True,
        guard: Callable[[str], None] | None = None,
    ) -> None:
        self._root = os.path.realpath(root)
        self._source_root = self._root
        self._portable = portable
        self._can_open_files = can_open_files
        self._guard = guard
        self._call_stack: dict[str, str] = {}  # real path -> display path of each file being parsed, outermost first
        self._children: dict[str, Workflow | None] = {}  # by real path
        self._heights: dict[str, int] = {}  # real path -> the number of levels of calls below that file
        self._child_findings: list[Finding] = []

    def load_root(self, data: bytes, path: str, permits: Permits | None = None) -> ParseResult:
        absolute_path = os.path.join(self._root, path)
        real_path = absolute_path if path == "-" else os.path.realpath(absolute_path)
        is_in_project = real_path.startswith(os.path.join(self._root, ""))
        if not (is_in_project and os.path.isfile(os.path.join(self._root, "nika.yaml"))):
            self._source_root = os.path.dirname(real_path)
        result = self._parse_file(data, path, real_path, permits)
        return structs.replace(result, findings=result.findings + self._child_findings)

    def _parse_file(self, data: bytes, path: str, real_path: str, permits: Permits | None = None) -> ParseResult:
        self._heights[real_path] = 0
        text, tree, findings = parse_source(data, portable=self._portable)
        if tree is None:
            return ParseResult(None, findings, text)
        context = ParseContext(
            root=self._root,
            source_root=self._source_root,
            directory=os.path.dirname(real_path),
            portable=self._portable,
            is_child=bool(self._call_stack),
            permits=permits,
            load_child=self._load_child if self._can_open_files else None,
            guard=self._guard,
        )
        self._call_stack[real_path] = path
        workflow = parse_workflow(context, tree, path, sha256(data).hexdigest())
        del self._call_stack[real_path]
        invalid_yaml_spans = {finding.span for finding in findings}
        findings += (finding for finding in context.findings if finding.span not in invalid_yaml_spans)
        findings.sort(key=lambda finding: (finding.span.line, finding.span.column))
        return ParseResult(workflow, findings, text, context.hints)

    def _load_child(self, context: ParseContext, target: str, span: Span) -> Workflow | None:
        """Return the workflow at `target`, or add a finding at `span` and return None."""
        if "${{" in target or "\0" in target or target.startswith("registry:") or "://" in target:
            fix = "Write the path of a file, relative to this workflow's directory. Nothing is downloaded."
            context.add("NIKA-COMP-001", span, f"`{target}` is not a plain path.", fix)
            return None
        real_path = os.path.realpath(os.path.join(context.directory, target))
        if not context.check_guard(target, real_path, span):
            return None
        if real_path in self._call_stack:
            cycle_start = list(self._call_stack).index(real_path)
            cycle = [*self._call_stack.values(), self._call_stack[real_path]][cycle_start:]
            detail = f"A workflow cannot call itself: {' → '.join(cycle)}."
            context.add("NIKA-COMP-003", span, detail, "Remove one of these calls.")
            return None
        if len(self._call_stack) + self._heights.get(real_path, 0) > MAX_CHILD_DEPTH:
            detail = f"With `{target}`, workflows call each other more than {MAX_CHILD_DEPTH} levels deep."
            context.add("NIKA-SEC-003", span, detail, "Merge some of them.")
            return None
        if real_path not in self._children:
            try:
                data = self._read_child(real_path)
            except (OSError, ValueError) as error:
                detail = f"Cannot read the workflow `{target}`: {getattr(error, 'strerror', error)}."
                context.add("NIKA-COMP-001", span, detail, "Paths are relative to this workflow's directory.")
                return None
            self._children[real_path] = self._parse_child(context, data, target, real_path, span)
        caller_path = next(reversed(self._call_stack))
        self._heights[caller_path] = max(self._heights[caller_path], self._heights[real_path] + 1)
        return self._children[real_path]

    def _read_child(self, real_path: str) -> bytes:
        if is_reserved_path("read", real_path, self._root):
            raise ValueError("it is among the engine's own files")
        if not os.path.isfile(real_path):
            raise ValueError("there is no such file")
        return read_source(real_path)

    def _parse_child(
        self, context: ParseContext, data: bytes, target: str, real_path: str, span: Span
    ) -> Workflow | None:
        display_path = real_path.removeprefix(os.path.join(self._root, ""))
        result = self._parse_file(data, display_path, real_path)
        if result.workflow is None or not result.workflow.node.get("nika"):
            # No permit covers this read, so findings must not quote a file that may not be a workflow.
            detail = f"`{target}` cannot be read as a workflow."
            context.add("NIKA-COMP-001", span, detail, f"`nika check {display_path}` says why.")
            return None
        self._child_findings += (structs.replace(finding, file=display_path) for finding in result.findings)
        return result.workflow
