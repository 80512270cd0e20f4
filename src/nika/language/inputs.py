"""A workflow's inputs: the values that a caller provides, checked against what the file declares."""

from collections.abc import Mapping
from typing import Any

import msgspec

from nika.catalog.formatting import format_suggestion
from nika.errors import UsageError
from nika.language.model import Input, Workflow
from nika.language.types import find_type_mismatch


def parse_json_or_text(text: str) -> Any:
    """Return the value of `text` if it is JSON, and otherwise `text` itself."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError, UnicodeError:
        return text


def parse_input_text(text: str, declaration: Input | None) -> Any:
    """Parse the value of `--var` as JSON, unless the input accepts text and the JSON would not fit or is a string."""
    value = parse_json_or_text(text)
    if declaration is None:
        return value
    if declaration.type is None:
        return text if isinstance(declaration.default, str) else value
    accepts_text = find_type_mismatch(text, declaration.type) is None
    if accepts_text and (isinstance(value, str) or find_type_mismatch(value, declaration.type)):
        return text
    return value


def find_input_error(workflow: Workflow, name: str, value: Any) -> str | None:
    """Return why `workflow` does not accept `value` as its input `name`, or None if it does."""
    declarations = workflow.inputs
    if name not in declarations:
        alternatives = f"It takes: {', '.join(declarations)}." if declarations else "It takes none."
        return f"`{workflow.name}` has no input `{name}`.{format_suggestion(name, declarations)} {alternatives}"
    if (expected_type := declarations[name].type) and (mismatch := find_type_mismatch(value, expected_type)):
        return f"input `{name}` does not fit its type: {mismatch}."
    return None


def bind_inputs(
    workflow: Workflow, provided_inputs: Mapping[str, Any], *, usage: str = "with --var {name}=VALUE"
) -> dict[str, Any]:
    """Return the value of every input of `workflow`, from `provided_inputs` or from its default.

    Args:
        workflow: Declares the inputs.
        provided_inputs: The caller's values, by name.
        usage: Tells the user how to provide the missing input `{name}`.

    Raises:
        UsageError: An input is unknown, missing or of the wrong type. The message lists every such input.
    """
    declarations = workflow.inputs
    errors = [error for name, value in provided_inputs.items() if (error := find_input_error(workflow, name, value))]
    for name, declaration in declarations.items():
        if declaration.required and declaration.default is None and name not in provided_inputs:
            description = f" ({declaration.description})" if declaration.description else ""
            errors.append(f"input `{name}`{description} is required. Give it {usage.format(name=name)}.")
    if errors:
        raise UsageError("NIKA-USAGE-003", " ".join(errors))
    return {name: provided_inputs.get(name, declaration.default) for name, declaration in declarations.items()}
