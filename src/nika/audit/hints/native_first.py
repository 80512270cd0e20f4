"""A program that does the work of a built-in tool, whose effects the audit could see. Only literal text is checked."""

import re
from collections.abc import Iterator
from posixpath import basename
from typing import NamedTuple

from nika.audit.context import AnalysisContext
from nika.audit.effects import get_verb_span
from nika.audit.template_fields import get_literal_argv
from nika.language.commands import INTERPRETER_PATTERN
from nika.language.findings import Hint
from nika.language.model import Exec

_SCRIPT_PATTERN = r"[^-\s]\S*\.(?:py|[cm]?js|ts|rb|pl|php|sh|bash|zsh)"
_MEDIA_API_PATTERN = r"images/(?:generations|edits)|/audio/speech|/text-to-speech"
_HTTP_CALL_PATTERN = r"fetch\(|axios|https?\.request"
_REPLACEMENTS = {
    program: (rule_number, replacement)
    for rule_number, programs, replacement in (
        ("001", "curl wget xh http https", "`nika:fetch`"),
        ("002", "cat head tail", "`nika:read`"),
        ("002", "tee touch mkdir", "`nika:write`"),
        ("002", "cp mv", "`nika:read` and `nika:write`"),
        ("002", "ls", "`nika:glob`"),
        ("003", "jq awk", "`nika:jq` or `extract:`"),
        ("003", "sed", "`nika:edit` or `nika:jq`"),
        ("006", "sleep", "`nika:wait` with `duration:`"),
        ("006", "date", "`nika:date` with `op:`"),
        ("006", "uuidgen", "`nika:uuid`"),
        ("006", "sha256sum shasum md5sum b3sum", "`nika:hash` with `algo:`"),
        ("006", "yq", "`nika:convert` with `from:` and `to:`"),
        ("006", "grep rg ag", "`nika:grep`"),
        ("006", "find", "`nika:glob`"),
    )
    for program in programs.split()
}


class _RuleMatch(NamedTuple):
    rule_number: str
    detail: str
    fix: str


def check_native_first(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at each `exec` task that a built-in tool or an MCP server could replace."""
    for name, task in context.workflow.tasks.items():
        argv = get_literal_argv(task.verb) if isinstance(task.verb, Exec) else []
        if argv and argv[0] and (match := _match_rule(basename(argv[0]), argv[1:])):
            yield Hint(f"native-first/{match.rule_number}", match.detail, get_verb_span(task), name, match.fix)


def _match_rule(program: str, arguments: list[str]) -> _RuleMatch | None:
    """Return the most specific rule that applies."""
    is_interpreter, argument_text = re.fullmatch(INTERPRETER_PATTERN, program), " ".join(arguments)
    operand = next((word for word in arguments if word in ("-c", "-e", "-m") or not word.startswith("-")), "")
    if is_interpreter and re.fullmatch(_SCRIPT_PATTERN, operand):
        fix = "If it only fetches, reads, writes or transforms data, use the built-in tools."
        return _RuleMatch("005", f"The audit cannot see what the script `{operand}` does.", fix)
    if re.search(_MEDIA_API_PATTERN, argument_text):
        detail = f"`{program}` calls an image or speech service directly."
        return _RuleMatch("004", detail, "Use an MCP server for that service.")
    equivalent_program = "curl" if is_interpreter and re.search(_HTTP_CALL_PATTERN, argument_text) else program
    if equivalent_program not in _REPLACEMENTS:
        return None
    rule_number, replacement = _REPLACEMENTS[equivalent_program]
    return _RuleMatch(rule_number, f"`{program}` is started for work that a built-in tool does.", f"Use {replacement}.")
