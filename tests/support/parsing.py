"""Loads workflow text for the tests of the parser."""

import textwrap

from nika.catalog.codes.registry import get_declared_codes
from nika.language.loader import load_workflow_text


def load_text(root, text, **options):
    result = load_workflow_text(textwrap.dedent(text), path="flow.nika", root=str(root), **options)
    assert {finding.code for finding in result.findings} <= get_declared_codes().keys()
    return result


def get_codes(result):
    return [finding.code.removeprefix("NIKA-") for finding in result.findings]
