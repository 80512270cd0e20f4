"""The settings in `nika.yaml`."""

import pytest

from nika.errors import UsageError
from nika.project.settings import ProviderLimits, load_project


def test_settings_are_loaded_from_the_config_directory(tmp_path):
    assert load_project(str(tmp_path)).sandbox
    (tmp_path / "nika.yaml").write_text(
        "sandbox: off\nprices: {openai/mine: {input: 1, output: 4}}\nlimits: {openai: {concurrency: 2}}"
    )
    project = load_project(str(tmp_path))
    assert not project.sandbox
    assert project.prices["openai/mine"].output == 4
    assert project.limits == {"openai": ProviderLimits(concurrency=2)}
    (tmp_path / "trusted").mkdir()
    assert load_project(str(tmp_path), "trusted").sandbox


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ("sandbx: off", "Did you mean `sandbox`"),
        ("sandbox: no", "`on`, `off`"),
        ("limits: {opnai: {concurrency: 1}}", "Did you mean `openai`"),
        ("prices: {openai/m: {input: -1, output: 1}}", "at least 0"),
        ("prices: {openai: {input: 1, output: 1}}", "openai/MODEL"),
        ("limits: {openai/m: {concurrency: 1}}", "a whole provider"),
        ("tasks: {}", "reserved for settings"),
    ],
)
def test_invalid_setting_error_names_its_line(tmp_path, settings, expected_text):
    (tmp_path / "nika.yaml").write_text(f"nika: mine\n{settings}\n")
    with pytest.raises(UsageError, match=f"USAGE-006.*line 2.*{expected_text}"):
        load_project(str(tmp_path))
