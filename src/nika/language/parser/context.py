"""The state that the parser's modules share while they parse one workflow file."""

from collections.abc import Callable, Sequence
from typing import Any

from nika.errors import NikaError
from nika.language.expressions.parser import ExpressionSyntaxError
from nika.language.expressions.syntax_tree import Constant, Index, ListLiteral, describe_extension
from nika.language.findings import Span, build_portability_finding
from nika.language.model import ITEM_ROWS_FIELD, Workflow
from nika.language.parser.diagnostics import DiagnosticCollector
from nika.language.parser.single_braces import report_single_braces
from nika.language.permits import Permits
from nika.language.templates import Template, iter_references, parse_template
from nika.language.yaml_tree import Node

INVALID_VALUE_CODE = "NIKA-PARSE-019"  # for an invalid value that has no more specific code


def build_placeholder_template(span: Span) -> Template:
    """Build the replacement for a rejected value. It is `[][0]`, about which the audit can infer nothing."""
    return Template((Index(ListLiteral(()), Constant(0)),), span, ())


class ParseContext(DiagnosticCollector):
    """The findings, settings and included files of one workflow file.

    Args:
        root: The project's real root directory.
        source_root: The real directory that the specification confines `{file:}` paths to.
        directory: The real directory of the file, from which its relative paths are resolved.
        portable: Whether to reject what the specification does not accept.
        is_child: Whether another workflow calls this one.
        permits: Replaces the file's own `permits` block, which otherwise sets this attribute.
        load_child: Loads the workflow at a path. None if no other file may be opened.
        guard: Called with the real path of each other file before it is opened; raises NikaError to deny it.
    """

    def __init__(
        self,
        *,
        root: str,
        source_root: str,
        directory: str,
        portable: bool,
        is_child: bool,
        permits: Permits | None,
        load_child: Callable[[ParseContext, str, Span], Workflow | None] | None,
        guard: Callable[[str], None] | None,
    ) -> None:
        super().__init__(portable=portable)
        self.root = root
        self.source_root = source_root
        self.directory = directory
        self.is_child = is_child
        self.permits = permits
        self.load_child = load_child
        self._guard = guard
        self.is_list_form = False
        self.has_inline_workflows = False
        self.inline_depth = 0  # the number of inline workflows around what is being parsed
        self.has_expression_extensions = False
        self.row_producers: set[str] = set()  # the NAME of each `tasks.NAME.items` parsed so far
        self.include_texts: dict[str, str] = {}  # by real path
        self.include_hashes: dict[str, str] = {}  # by real path
        self.required_read_paths: dict[str, None] = {}  # an ordered set of the includes that `fs.read` must cover

    def check_guard(self, path: str, real_path: str, span: Span) -> bool:
        """Return whether the guard allows opening `path`, whose target is `real_path`. If not, add a finding."""
        try:
            if self._guard:
                self._guard(real_path)
        except NikaError as error:
            self.add(error.code, span, f"`{path}` was not opened.", error.message)
            return False
        return True

    def parse_node_template(self, text: str, node: Node) -> Any:
        return self.parse_text_template(text, node.span, node.source)

    def parse_text_template(self, text: str, span: Span, lines: Sequence[str]) -> str | Template:
        """Like `parse_template`, but a syntax error becomes a finding and a placeholder."""
        try:
            template = parse_template(text, span, lines)
        except NikaError as error:
            self.add(error.code, error.span if isinstance(error, ExpressionSyntaxError) else span, error.message)
            return build_placeholder_template(span)
        if isinstance(template, Template) and (extension := template.extension):
            self.has_expression_extensions = True
            if self.portable:
                finding = build_portability_finding(describe_extension(extension), extension.span, self.task)
                self.add("NIKA-VAR-005", finding.span, finding.detail, "Use `nika:jq`, or check without `--portable`.")
        if text.count("${") > text.count("${{"):
            report_single_braces(self, template, span)
        if ITEM_ROWS_FIELD in text:
            self.row_producers.update(
                str(reference.path[0])
                for reference in iter_references(template)
                if reference.root == "tasks" and reference.path[1:2] == (ITEM_ROWS_FIELD,)
            )
        return template
