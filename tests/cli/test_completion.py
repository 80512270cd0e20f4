"""Tab completion in a real bash."""

import os
import shutil
import sys
from pathlib import Path

import pexpect
import pytest

HELLO = "nika: hello\nmodel: mock/echo\ntasks: {say: {infer: {prompt: Hi}}}\n"


@pytest.fixture
def complete_line(project):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TERM": "dumb"}
    with pexpect.spawn("bash", ["--norc"], cwd=project.root, env=env, encoding="utf-8") as bash:
        bash.sendline('eval "$(nika completion bash)"')

        def complete_line(user_input):
            # Ctrl-A and Ctrl-E move the cursor, to quote the completed line and print it.
            bash.sendline(f"{user_input}\t\x01printf '<%s>\\n' \"\x05\"")
            bash.expect(r"<(nika [^>]*)>")
            return bash.match[1].strip()

        yield complete_line


def test_completes_commands_files_templates_and_codes(project, complete_line):
    project.write_workflow(HELLO)
    for user_input, completion in [
        ("nika insp", "ect"),
        ("nika run fl", "ow.nika.yaml"),
        ("nika try watch", "dog"),
        ("nika new --from fix", "-until-green"),
        ("nika explain dead-s", "pend"),
        ("nika run flow.nika.yaml --resume l", "ast"),
    ]:
        assert complete_line(user_input) == user_input + completion


def test_completes_run_ids_without_expanding_file_names(project, complete_line):
    result = project.run(HELLO)
    shutil.copy(result.trace, Path(result.trace).with_name("1$(>created).ndjson"))
    assert complete_line("nika trace show 2") == f"nika trace show {result.id}"
    assert not (project.root / "created").exists()
