"""However a valid workflow is mutated, `check` gives findings that render, and `--fix` keeps a valid file valid."""

import copy
import io
import json
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.sample_workflows import LIST_FORM, MAP_FORM

from nika.audit import rules
from nika.audit.check import check_text
from nika.audit.repairs.pipeline import repair_workflow
from nika.audit.rule_selection import select_rules
from nika.audit.sarif import build_sarif_log
from nika.catalog.codes.registry import get_declared_codes
from nika.cli.check_summary import print_check_summary
from nika.cli.findings import print_findings
from nika.language.yaml_parser import load_yaml
from nika.project.settings import load_project

CHECKS_PAGE = (Path(__file__).parents[2] / "docs" / "checks.md").read_text("utf-8")
PAGE_EXAMPLES = re.findall(r"(?s)```yaml(?: refused)?\n(nika: (?!broken-yaml|profile).*?)```", CHECKS_PAGE)
EXPRESSIONS = [
    "",
    "null",
    "item",
    "with",
    "with.all[0].x",
    "tasks",
    "tasks[0]",
    "group",
    "secrets",
    "inputs[0]",
    "const",
]
EDGE_VALUES = [
    *(None, True, 0, -1, 1.5, 10**30, 1e308),
    *("", "x", "*", "!", "..", "a\0b", "[", "http://["),
    *([], [[]], [None], {}, {"a": None}, {"file": "."}, {"type": 3}),
    *(f"${{{{ {expression} }}}}" for expression in EXPRESSIONS),
]


def iter_entries(data):
    """Yield the container and the key or index of every nested value."""
    keys = data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    for key in keys:
        yield data, key
        yield from iter_entries(data[key])


DONOR_ENTRIES = [
    (str(key), container[key])
    for text in (MAP_FORM, LIST_FORM, *PAGE_EXAMPLES)
    for container, key in iter_entries(load_yaml(text))
]


@st.composite
def mutate_data(draw, texts):
    """Draw one of `texts` as JSON, with up to three values deleted, added or replaced."""
    document = load_yaml(draw(st.sampled_from(texts)))
    for _ in range(draw(st.integers(1, 3))):
        container, key = draw(st.sampled_from(list(iter_entries(document))))
        donor_key, donor_value = DONOR_ENTRIES[draw(st.integers(0, len(DONOR_ENTRIES) - 1))]
        value = copy.deepcopy(draw(st.sampled_from(EDGE_VALUES)) if draw(st.booleans()) else donor_value)
        match draw(st.sampled_from(["replace", "add", "delete"])):
            case "add" if isinstance(container, dict):
                container[donor_key] = value
            case "delete" if len(container) > 1:
                del container[key]
            case _:
                container[key] = value
    return json.dumps(document, indent=1)


@st.composite
def mutate_text(draw, texts):
    """Draw one of `texts`, with a few characters replaced by a few from elsewhere in it."""
    text = draw(st.sampled_from(texts))
    offsets, lengths = st.integers(0, len(text) - 1), st.sampled_from([0, 1, 9])
    target, source = draw(offsets), draw(offsets)
    return text[:target] + text[source : source + draw(lengths)] + text[target + draw(lengths) :]


MUTATED_SAMPLES = mutate_data([MAP_FORM, LIST_FORM]) | mutate_text([MAP_FORM, LIST_FORM])
seeded_settings = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.fixture(scope="module")
def empty_project(tmp_path_factory):
    return load_project(str(tmp_path_factory.mktemp("project")))


@pytest.mark.parametrize("workflows", [MUTATED_SAMPLES, mutate_data(PAGE_EXAMPLES)], ids=["samples", "page"])
@seeded_settings
@given(data=st.data(), portable=st.booleans())
def test_check_gives_declared_errors_that_render(empty_project, workflows, data, portable):
    text = data.draw(workflows)

    report = check_text(text, empty_project, portable=portable)

    print_findings(report, io.StringIO())
    print_check_summary(report, io.StringIO(), strict=False)
    json.dumps([report.to_json(), build_sarif_log([report])], allow_nan=False)
    for error in report.errors:
        assert get_declared_codes()[error.code].category != "internal_error"
        assert error.span.line <= text.count("\n") + 1


@seeded_settings
@given(text=MUTATED_SAMPLES)
def test_repair_keeps_a_valid_workflow_valid(empty_project, text):
    repaired = repair_workflow(text, "-", empty_project).text

    if check_text(text, empty_project, hints=False).valid:
        assert check_text(repaired, empty_project, hints=False).errors == []


RULE_NAMES = [module.name for module in pkgutil.iter_modules(rules.__path__)]
ALL_RULES = {getattr(import_module(f"{rules.__name__}.{name}"), f"check_{name}") for name in RULE_NAMES}


@st.composite
def isolate_task(draw, texts):
    """Draw a mutated workflow that keeps one or two tasks and few other keys, so that few rules apply to it."""
    document = json.loads(draw(mutate_data(texts)))
    tasks = document.pop("tasks", None)
    names = list(tasks) if isinstance(tasks, dict) and tasks else ["missing"]
    kept_names = draw(st.lists(st.sampled_from(names), min_size=1, max_size=2))
    kept_keys = draw(st.lists(st.sampled_from(["inputs", "const", "secrets", "permits", "fence", "model"]), max_size=2))
    workflow = {key: document[key] for key in ("nika", *kept_keys) if key in document}
    kept_tasks = {name: tasks.get(name) for name in kept_names} if isinstance(tasks, dict) else tasks
    return json.dumps({**workflow, "tasks": kept_tasks})


@seeded_settings
@given(text=mutate_data(PAGE_EXAMPLES) | isolate_task([MAP_FORM, *PAGE_EXAMPLES]))
def test_rules_that_are_not_selected_would_report_nothing(empty_project, text):
    context = check_text(text, empty_project, hints=False).context
    assume(context)

    for rule in ALL_RULES - set(select_rules(context)):
        assert list(rule(context)) == []
