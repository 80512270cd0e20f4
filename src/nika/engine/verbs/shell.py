"""Turns a `shell:` line into a command. Its values are passed in the environment, so the shell never parses them."""

from nika.errors import NikaError
from nika.language.shell import VALUE_PLACEHOLDER, quote_placeholders


def build_shell_command(parts: list[tuple[str, bool]]) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the argv and the extra environment for a line, given as (text, whether the author wrote it) parts."""
    if any(VALUE_PLACEHOLDER in text for text, _ in parts):
        raise NikaError("NIKA-EXEC-002", "a `shell:` line cannot hold a NUL character. Pass the value through `stdin`.")
    values = [text for text, is_literal in parts if not is_literal]
    env = {f"NIKA_VALUE_{number}": text for number, text in enumerate(values, 1)}
    first, *rest = quote_placeholders(
        "".join(text if is_literal else VALUE_PLACEHOLDER for text, is_literal in parts)
    ).split(VALUE_PLACEHOLDER)
    script = first + "".join(f"${{{name}}}{text}" for name, text in zip(env, rest, strict=True))
    return ("/bin/sh", "-c", script), env
