"""Quotes the interpolated values of a `shell:` script, so that each stays one word of plain text.

A value is never written into the script; only a reference to a variable is. This scanner therefore decides only how
to quote that reference. If it misread a script, a value could be split into words, but could still not be parsed.
"""

import re

from nika.errors import NikaError

VALUE_PLACEHOLDER = "\0"  # marks a value while the script is scanned; no script can contain this character

_MAX_DEPTH = 64
_WORD_DELIMITERS = " \t\n;&|()<>"
_COMMAND_PREFIXES = frozenset({"if", "then", "elif", "else", "while", "until", "do", "!", "{", "command", "time"})
_EVALUATING_COMMANDS = frozenset({"eval", "trap", "alias", "let", "[["})
_SHELLS = frozenset({"sh", "ash", "bash", "dash", "ksh", "zsh"})
_ASSIGNMENT = re.compile(r"\w+=")
_SCRIPT_FLAG = re.compile(r"-[a-z]*c[a-z]*")
_HERE_DOCUMENT = re.compile(r"""<<(?P<dash>-?)[ \t]*(?P<delimiter>(?:'[^']*'|"[^"]*"|\\.|[^\s;&|()<>'"\\])+)""")
_QUOTED_TEXT = re.compile(r"""'([^']*)'|"([^"]*)"|\\(.)""")


def quote_placeholders(script: str) -> str:
    """Return `script` quoted so that `${name}` can replace each `VALUE_PLACEHOLDER` in it.

    Raises:
        NikaError: NIKA-EXEC-004, if a placeholder is in a context where the shell would evaluate the value.
    """
    return _Scanner(script).scan_commands() if VALUE_PLACEHOLDER in script else script


def _reject_placeholders(text: str, context: str, fix: str) -> str:
    """Return `text`, or raise if it has a placeholder. `context` and `fix` complete the error message."""
    if VALUE_PLACEHOLDER in text:
        raise NikaError("NIKA-EXEC-004", f"a value in `shell:` cannot be kept as plain text {context}. {fix}")
    return text


def _check_word(word: str, previous_words: list[str]) -> None:
    """Reject a placeholder in `word` if the command, `previous_words`, would parse that argument as a script."""
    if VALUE_PLACEHOLDER not in word or not previous_words:
        return
    if previous_words[0] in _EVALUATING_COMMANDS:
        fix = "Use it as an argument of a program, or of `[ ]`."
        _reject_placeholders(word, f"after `{previous_words[0]}`, which evaluates it", fix)
    if _SCRIPT_FLAG.fullmatch(previous_words[-1]) and _is_shell_invocation(previous_words):
        fix = "Pass it after the script: sh -c 'echo \"$1\"' sh VALUE"
        _reject_placeholders(word, "in the script of another shell", fix)


def _is_shell_invocation(words: list[str]) -> bool:
    program = next((word for word in reversed(words) if not word.startswith("-") and word != "pipefail"), "")
    return program.rpartition("/")[2] in _SHELLS


class _Scanner:
    """Each `scan_*` method consumes one shell construct, and returns its text with the placeholders quoted."""

    def __init__(self, text: str, depth: int = 0) -> None:
        self._text = text
        self._offset = 0
        self._depth = depth

    def _peek_text(self, length: int = 1) -> str:
        return self._text[self._offset : self._offset + length]

    def _consume_text(self, length: int = 1) -> str:
        text = self._peek_text(length)
        self._offset += len(text)
        return text

    def _consume_until(self, terminator: str) -> str:
        index = self._text.find(terminator, self._offset)
        return self._consume_text((len(self._text) if index < 0 else index) - self._offset)

    def scan_commands(self, *, is_substitution: bool = False) -> str:
        """Scan a list of commands: to the end of the text, or through the `)` that closes a command substitution."""
        output: list[str] = []
        words: list[str] = []  # of the current command
        open_constructs: list[str] = []  # "(" and "case": inside a `case`, `)` ends a pattern and closes nothing
        pending_documents: list[tuple[int, re.Match[str], list[str]]] = []  # index in `output`, redirection, command
        while char := self._peek_text():
            if char == "#":
                output.append(self._consume_until("\n"))
            elif self._peek_text(2) == "\\\n":
                output.append(self._consume_text(2))
            elif self._peek_text(2) == "((":
                output.append(self.scan_arithmetic())
            elif self._peek_text(3) == "<<<":
                output.append(self._consume_text(3))
            elif redirection := _HERE_DOCUMENT.match(self._text, self._offset):
                pending_documents.append((len(output), redirection, words))
                operator = self._consume_text(len(redirection[0]))
                output.append(_reject_placeholders(operator, "as a here-document's delimiter", "Use a fixed word."))
            elif char not in _WORD_DELIMITERS:
                word = self.scan_word()
                output.append(word)
                _check_word(word, words)
                if not words and word == "case":
                    open_constructs.append(word)
                elif not words and word == "esac" and open_constructs[-1:] == ["case"]:
                    open_constructs.pop()
                if words or not (word in _COMMAND_PREFIXES or _ASSIGNMENT.match(word)):
                    words.append(word)
            else:
                output.append(self._consume_text())
                if char == "(":
                    open_constructs.append(char)
                elif char == ")" and open_constructs[-1:] == ["("]:
                    open_constructs.pop()
                elif char == ")" and is_substitution and not open_constructs:
                    break
                elif char == "\n":
                    for index, redirection, command in pending_documents:
                        output[index], body = self.scan_here_document(redirection, command)
                        output.append(body)
                    pending_documents.clear()
                is_inside_test = words[:1] == ["[["] and words[-1] != "]]"
                if char in "\n;&|()" and not is_inside_test:
                    words = []
        return "".join(output)

    def scan_word(self) -> str:
        output = []
        while (char := self._peek_text()) and char not in _WORD_DELIMITERS:
            if char == "'":
                output.append(self.scan_single_quoted().replace(VALUE_PLACEHOLDER, f"'\"{VALUE_PLACEHOLDER}\"'"))
            elif char == '"':
                output.append(self._consume_text() + self.scan_expanded_text('"'))
            elif char == VALUE_PLACEHOLDER:
                output.append(f'"{self._consume_text()}"')
            elif self._peek_text(2) == "$'":
                text = self._consume_text() + self.scan_escaped_text("'")
                output.append(_reject_placeholders(text, "inside $'...'", "Close the quotes before it."))
            else:
                output.append(self.scan_element(is_quoted=False))
        return "".join(output)

    def scan_single_quoted(self) -> str:
        return self._consume_text() + self._consume_until("'") + self._consume_text()

    def scan_expanded_text(self, terminator: str) -> str:
        """Scan the rest of a double-quoted string or, with an empty `terminator`, the body of a here-document."""
        output = []
        while (char := self._peek_text()) and char != terminator:
            output.append(self.scan_element(is_quoted=True))
        return "".join(output) + self._consume_text()

    def scan_element(self, *, is_quoted: bool) -> str:
        """Scan one character, escape sequence or expansion."""
        prefix = self._peek_text(2)
        if prefix == "$" + VALUE_PLACEHOLDER or (is_quoted and prefix == "\\" + VALUE_PLACEHOLDER):
            return "\\" + self._consume_text()  # keeps the author's character literal, apart from the reference
        if prefix == "\\" + VALUE_PLACEHOLDER:
            self._consume_text()  # the backslash would only have quoted the value's first character
            return ""
        if prefix[0] == "\\" or prefix == "$$":
            return self._consume_text(2)
        if prefix[0] == "`":
            return _reject_placeholders(self.scan_escaped_text("`"), "inside backticks", "Write $( ) instead.")
        if prefix not in ("$(", "${", "$["):
            return self._consume_text()
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise NikaError("NIKA-EXEC-004", f"a `shell:` line with values nests more than {_MAX_DEPTH} deep.")
        if prefix == "${":
            expansion = self.scan_parameter_expansion(is_quoted=is_quoted)
            text = _reject_placeholders(expansion, "inside ${...}", "Assign it to a variable first.")
        elif prefix == "$[" or self._peek_text(3) == "$((":
            text = self._consume_text() + self.scan_arithmetic()
        else:
            text = self._consume_text(2) + self.scan_commands(is_substitution=True)
        self._depth -= 1
        return text

    def scan_escaped_text(self, terminator: str) -> str:
        """Scan from an opening quote through `terminator`, skipping backslash escapes."""
        output = [self._consume_text()]
        while (char := self._peek_text()) and char != terminator:
            output.append(self._consume_text(2 if char == "\\" else 1))
        return "".join(output) + self._consume_text()

    def scan_parameter_expansion(self, *, is_quoted: bool) -> str:
        output = [self._consume_text(2)]
        while (char := self._peek_text()) and char != "}":
            if char == '"':
                output.append(self._consume_text() + self.scan_expanded_text('"'))
            elif char == "'" and not is_quoted:
                output.append(self.scan_single_quoted())
            else:
                output.append(self.scan_element(is_quoted=is_quoted))
        return "".join(output) + self._consume_text()

    def scan_arithmetic(self) -> str:
        start, bracket_depth = self._offset, 0
        while char := self._consume_text():
            bracket_depth += (char in "([") - (char in ")]")
            if not bracket_depth:
                break
        fix = "Compute it inside the `${{ }}`, as in `${{ with.count + 1 }}`."
        return _reject_placeholders(self._text[start : self._offset], "in arithmetic", fix)

    def scan_here_document(self, redirection: re.Match[str], command: list[str]) -> tuple[str, str]:
        """Return a here-document's redirection operator, and its body with the closing line."""
        delimiter = _QUOTED_TEXT.sub(lambda match: match[match.lastindex or 0], redirection["delimiter"])
        lines, closing_line = [], ""
        while self._peek_text() and not closing_line:
            line = self._consume_until("\n") + self._consume_text()
            if (line.lstrip("\t") if redirection["dash"] else line).removesuffix("\n") == delimiter:
                closing_line = line
            else:
                lines.append(line)
        body = "".join(lines)
        if _is_shell_invocation(command):
            _reject_placeholders(body, "in the script of another shell", "Pass it as an argument: sh -s VALUE <<'END'")
        if VALUE_PLACEHOLDER not in body:
            return redirection[0], body + closing_line
        if delimiter == redirection["delimiter"]:
            return redirection[0], _Scanner(body, self._depth).scan_expanded_text("") + closing_line
        # A quoted delimiter disables expansion. Use an unquoted one, and escape everything except the placeholders.
        delimiter = "NIKA_END"
        while delimiter in body:
            delimiter += "_"
        escaped_body = re.sub(r"[\\$`]", r"\\\g<0>", body)
        return f"<<{redirection['dash']}{delimiter}", escaped_body + (closing_line and delimiter + "\n")
