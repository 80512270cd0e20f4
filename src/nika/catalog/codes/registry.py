"""Looks up the declared error codes."""

from functools import cache

from nika.catalog.codes import Code


@cache
def get_declared_codes() -> dict[str, Code]:
    """Return every declaration, by code, in sorted order. They are imported only here, since most runs need none."""
    from nika.catalog.codes.assistant import CODES as MCP_SERVER_CODES
    from nika.catalog.codes.changes import CODES as CHANGE_CODES
    from nika.catalog.codes.decisions import CODES as DECISION_CODES
    from nika.catalog.codes.evaluation import CODES as EVALUATION_CODES
    from nika.catalog.codes.models import CODES as MODEL_CODES
    from nika.catalog.codes.network import CODES as NETWORK_CODES
    from nika.catalog.codes.parsing import CODES as PARSER_CODES
    from nika.catalog.codes.process import CODES as PROCESS_CODES
    from nika.catalog.codes.runtime import CODES as RUNTIME_CODES
    from nika.catalog.codes.safety import CODES as SAFETY_CODES
    from nika.catalog.codes.semantics import CODES as SEMANTIC_CODES
    from nika.catalog.codes.serving import CODES as WEB_CODES
    from nika.catalog.codes.temporal import CODES as TEMPORAL_CODES
    from nika.catalog.codes.testing import CODES as TESTING_CODES
    from nika.catalog.codes.tools import CODES as TOOL_CODES

    declarations = (
        *PARSER_CODES,
        *SEMANTIC_CODES,
        *SAFETY_CODES,
        *RUNTIME_CODES,
        *MODEL_CODES,
        *TOOL_CODES,
        *NETWORK_CODES,
        *PROCESS_CODES,
        *DECISION_CODES,
        *TESTING_CODES,
        *EVALUATION_CODES,
        *CHANGE_CODES,
        *TEMPORAL_CODES,
        *WEB_CODES,
        *MCP_SERVER_CODES,
    )
    return {declaration.code: declaration for declaration in sorted(declarations)}


def get_category(code: str) -> str:
    """Return the declared category of `code`; `internal_error` for an undeclared one."""
    declaration = get_declared_codes().get(code)
    return declaration.category if declaration else "internal_error"
