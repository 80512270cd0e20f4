import re
from pathlib import Path

import pytest

import nika
from nika.catalog.codes.registry import get_declared_codes
from nika.catalog.hints import HINTS
from nika.cli.main import main

SOURCE = "\n".join(
    path.read_text() for path in Path(nika.__file__).parent.rglob("*") if path.suffix in (".py", ".yaml")
)


def test_each_code_in_the_source_is_declared():
    assert set(re.findall(r"NIKA-[A-Z][A-Z0-9_-]*-\d{3,4}", SOURCE)) <= {*get_declared_codes(), *HINTS}


def test_each_hint_in_the_source_is_explained():
    assert set(re.findall(r'\bHint\(\s*"([^"]+)"', SOURCE)) <= HINTS.keys()


@pytest.mark.parametrize("name", ["NIKA-VAR-021", "nika-var-021", "var-021"])
def test_code_lookup_ignores_case_and_prefix(capsys, name):
    assert main(["explain", name]) == 0
    out = capsys.readouterr().out
    assert out.startswith("NIKA-VAR-021 (validation error)")
    assert "What to do: Bind it under `with:`" in out


def test_hint_is_explained(capsys):
    assert main(["explain", "Dead-Spend"]) == 0
    assert "reads the answer" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("user_input", "suggestion"), [("NIKA-DEFALT-001", "NIKA-DEFAULT-001"), ("deadspend", "dead-spend")]
)
def test_unknown_name_suggests_closest_match(capsys, user_input, suggestion):
    assert main(["explain", user_input]) == 3
    assert f"Did you mean `{suggestion}`?" in capsys.readouterr().err


def test_lists_one_family_or_all_codes(capsys):
    main(["explain", "native-first"])
    assert len(capsys.readouterr().out.splitlines()) == 6
    main(["explain"])
    assert {line.split()[0] for line in capsys.readouterr().out.splitlines()} == {*get_declared_codes(), *HINTS}
