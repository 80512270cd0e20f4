"""A private key in the text of a prompt, whether that is written inline or in a file."""

import re
from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.catalog.hints import HINTS
from nika.language.findings import Hint
from nika.language.model import Agent, Infer
from nika.language.yaml_tree import find_span

_RULE = "egress/001"
_PEM_HEADER_PATTERN = "-----BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY-----"


def check_private_keys(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at each `prompt` and `system` that holds the header of a PEM private key."""
    for name, task in context.workflow.tasks.items():
        if isinstance(verb := task.verb, Infer | Agent):
            for key, text in (("prompt", str(verb.prompt)), ("system", str(verb.system))):
                if "PRIVATE KEY" in text and re.search(_PEM_HEADER_PATTERN, text):
                    span = find_span(task.node, verb.keyword, key, key=True)
                    yield Hint(_RULE, f"`{key}` contains a private key.", span, name, HINTS[_RULE].remedy)
