"""Errors: their stored form, their declared codes, and advice for a missing extra."""

import pkgutil
import sys

import pytest

from nika.catalog import codes
from nika.catalog.codes.registry import get_declared_codes
from nika.errors import NikaError, build_missing_extra_error


@pytest.mark.parametrize("hard_stop", [True, False])
def test_hard_stop_survives_the_stored_record(hard_stop):
    record = NikaError("NIKA-FENCE-001", "exhausted", details={"limit": "tokens"}, hard_stop=hard_stop).to_record()
    assert record["details"] == {"limit": "tokens", "hard_stop": hard_stop}
    assert NikaError.from_record(record).hard_stop is hard_stop


def test_unbilled_survives_the_stored_record():
    record = NikaError("NIKA-INFER-001", "no key", unbilled=True).to_record()
    assert record["details"] == {"unbilled": True}
    assert NikaError.from_record(record).unbilled


def test_error_without_flags_stores_no_details():
    error = NikaError("NIKA-INFER-001", "connection reset")
    assert (error.hard_stop, error.unbilled) == (False, False)
    assert "details" not in error.to_record()


def test_setting_unbilled_does_not_change_an_error_with_shared_details():
    cause = NikaError("NIKA-INFER-001", "not found", details={"status_code": 404})
    wrapper = NikaError(cause.code, "wrapped", details=cause.details)
    wrapper.unbilled = True
    assert wrapper.details == {"status_code": 404, "unbilled": True}
    assert not cause.unbilled


def test_every_module_of_codes_is_registered_and_no_code_is_declared_twice():
    modules = [
        pkgutil.resolve_name(module.name) for module in pkgutil.iter_modules(codes.__path__, f"{codes.__name__}.")
    ]
    declared = [declaration.code for module in modules for declaration in getattr(module, "CODES", ())]
    assert sorted(declared) == list(get_declared_codes())


@pytest.mark.parametrize(
    ("extra", "version", "is_uv_tool", "expected_command"),
    [
        ("web", (3, 15), False, 'pip install ".[web]"'),
        ("embedded", (3, 14), False, 'pip install ".[embedded]"'),
        ("embedded", (3, 15), False, "uv tool install --force --python 3.14"),
        ("web", (3, 14), True, "uv tool install --force --python 3.14"),
    ],
)
def test_missing_extra_advice_works_on_this_python(tmp_path, monkeypatch, extra, version, is_uv_tool, expected_command):
    if is_uv_tool:
        (tmp_path / "uv-receipt.toml").touch()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "prefix", str(tmp_path))
        patch.setattr(sys, "version_info", version)
        message = build_missing_extra_error(extra).message
    assert expected_command in message
