"""Which files a confined process can access."""

import os
import shutil
import subprocess
import sys
import venv

import pytest
from support.processes import check_output, needs_sandbox, parametrize_backend, run_command, snapshot_files, write_files

from nika.errors import NikaError

pytestmark = needs_sandbox
NETWORK_PERMITS = {"hosts": ["localhost"]}


@pytest.fixture
def root(tmp_path, monkeypatch):
    files = {
        "project/notes.txt": "notes",
        "project/data/a.csv": "a",
        "project/data/b.txt": "b",
        "project/.nika/traces/run.ndjson": "private",
        "project/.nika/.gitignore": "*",
        "home/diary.txt": "private",
        "home/.gitconfig": "[user]\nname = Test\nemail = test@example.com",
    }
    write_files(tmp_path, {name: f"{text}\n" for name, text in files.items()})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "project"


def test_process_without_read_or_network_permits_reads_working_directory(root):
    assert check_output(root, "cat notes.txt data/*") == "notes\na\nb\n"


@pytest.mark.parametrize(
    "permits", [NETWORK_PERMITS, {"read": ["./data/**"]}, {"read": ["./data/**"], "write": ["./**"]}]
)
def test_read_or_network_permit_ends_implicit_grant(root, permits):
    result = run_command(root, "cat notes.txt", **permits)
    assert result.stdout == b""
    assert result.advice.endswith("add `./notes.txt` to `permits.fs.read`.")


def test_advice_for_first_read_permit_keeps_working_directory(root):
    advice = run_command(root, "cat ../home/diary.txt").advice
    assert f"add `{root.parent}/home/diary.txt` to `permits.fs.read`, and `./**`" in advice


def test_ancestor_of_read_permit_lists_only_granted_entries(root):
    write_files(root, {f"data/{number}.{extension}": "" for number in range(900) for extension in ("csv", "txt")})
    listing = check_output(root, "ls -A; ls data", read=["./data/*.csv"]).split()
    assert sorted(listing) == sorted(["data", "a.csv", *(f"{number}.csv" for number in range(900))])
    assert run_command(root, "ls ..", read=["./data/*.csv"]).stdout == b""


def test_process_reads_exactly_its_read_permits(root):
    assert check_output(root, "cat data/*.csv", read=["./data/*.csv"], **NETWORK_PERMITS) == "a\n"
    assert (
        check_output(root, "cat data/* notes.txt", read=["./data/**", "./notes.txt"], **NETWORK_PERMITS)
        == "a\nb\nnotes\n"
    )
    result = run_command(
        root, "cat notes.txt data/b.txt", read=["./data/*.csv"], write=["./data/**"], **NETWORK_PERMITS
    )
    assert result.stdout == b""
    assert "add `./data/b.txt` to `permits.fs.read`" in result.advice


@parametrize_backend
@pytest.mark.parametrize("permits", [{}, {"read": ["./**", "./.nika/**", "./**/*.ndjson"], "write": ["./**"]}])
def test_home_directory_and_engine_state_are_unreadable(root, sandbox, permits):
    line = f"""
        cat ../home/diary.txt .nika/traces/run.ndjson /proc/{os.getpid()}/environ /proc/{os.getpid()}/task/*/environ
        ls .nika/traces; ln -s ../home/diary.txt soft; ln .nika/traces/run.ndjson hard; mv .nika moved
        cat soft hard moved/traces/run.ndjson; echo finished
    """
    assert run_command(root, line, sandbox=sandbox, **permits).stdout == b"finished\n"


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("name", ["nika.yaml", ".mcp.json", ".nika/mcp_servers.json", "conf/nika.yaml"])
def test_engine_files_cannot_be_created_or_modified(root, name, exists):
    (root / "conf").mkdir()
    if exists:
        (root / name).write_text("nika: mine\n")
    original = snapshot_files(root)
    line = f"""
        echo x > {name}; mkdir {name}; ln -s notes.txt {name}; ln notes.txt {name}; chmod 0 {name}; touch {name}
        echo x > t; mv -f t {name}; ln -s {name} s; echo x > s; ln {name} h && echo x > h; rm -f t s h {name}
    """
    run_command(root, line, write=["./**", "../**", f"./{name}", f"./{name}/a/**"], config=root / "conf")
    assert snapshot_files(root) == original
    assert os.path.lexists(root / name) == exists


def test_state_directory_cannot_be_created_and_project_cannot_be_renamed(root):
    shutil.rmtree(root / ".nika")
    run_command(root, "mkdir .nika; mv data .nika; ln -s data .nika", write=["./**"])
    assert not os.path.lexists(root / ".nika")
    run_command(root, [sys.executable, "-c", "import os; os.rename('../project', '../moved')"], write=["../**"])
    assert root.is_dir()


@parametrize_backend
def test_content_and_metadata_outside_write_permits_are_unchanged(root, sandbox):
    original = snapshot_files(root.parent)
    line = """
        ln -s ../notes.txt out/link
        for f in notes.txt out/link ../home/diary.txt; do
          echo x >> $f; truncate -s 0 $f; chmod 777 $f; touch $f; ln -L $f out/hard && echo x > out/hard
        done
        rm -f out/link notes.txt; mv data out; echo x > new.txt
    """
    run_command(root, line, sandbox=sandbox, write=["./out/**"])
    assert {path: state for path, state in snapshot_files(root.parent).items() if "out" not in path.parts} == original


@parametrize_backend
def test_root_wildcard_allows_new_files_directories_and_programs(root, sandbox):
    line = """
        set -e; umask 077
        echo one > new.txt; sed -i s/one/two/ new.txt; mv new.txt renamed.txt; cat renamed.txt
        mkdir -p build/deep; printf '#!/bin/sh\necho ran\n' > build/deep/x; chmod +x build/deep/x; build/deep/x
        mv build built; ls built; rm -r data; mkdir data; echo again > data/c; cat data/c
        grep -r nothing . || test $? = 1
    """
    assert check_output(root, line, sandbox=sandbox, write=["./**"]) == "two\nran\ndeep\nagain\n"
    assert (root / "renamed.txt").stat().st_mode & 0o777 == 0o600


def test_glob_and_literal_permits_grant_only_matching_files(root):
    line = """
        echo a > out/a.md; echo b > out/b.txt; mkdir out/d; mv out/a.md out/a.sh; mv out/a.md out/c.md; cat out/c.md
        echo r > $TMPDIR/r; mv $TMPDIR/r reports/r.json; echo s > reports/s.json
    """
    result = run_command(root, line, write=["./out/*.md", "./reports/r.json"])
    assert (result.stdout, os.listdir(root / "out"), os.listdir(root / "reports")) == (b"a\n", ["c.md"], ["r.json"])
    assert "add `./out/**` to `permits.fs.write`" in result.advice


def test_glob_permit_allows_creating_parent_directories(root):
    line = "mkdir -p out/a/b doc/a/b; echo a > out/a/b/a.md; echo b > out/a/b/b.txt; mkdir .mcp.json; find out doc"
    created = check_output(root, line, write=["./out/**/*.md", "./doc/*/*.md", "./.mcp.json/*/*"]).split()
    assert created == ["out", "out/a", "out/a/b", "out/a/b/a.md", "doc", "doc/a"]
    assert not (root / ".mcp.json").is_dir()


def test_advice_for_temporary_name_fixes_the_failure(root):
    (root / "top.md").write_text("a")
    assert "`./*` if that is a temporary name" in run_command(root, "sed -i s/a/b/ top.md", write=["./top.md"]).advice
    assert check_output(root, "sed -i s/a/b/ top.md; cat top.md", write=["./*"]) == "b"


def test_advice_names_sqlite_journal(root):
    program = [sys.executable, "-c", "import sqlite3; sqlite3.connect('a.db').execute('create table t(a)')"]
    assert "add `./a.db-journal`" in run_command(root, program, write=["./a.db"]).advice
    assert check_output(root, program, write=["./a.db", "./a.db-journal"]) == ""


def test_advice_names_whole_external_virtual_environment(root):
    environment = root.parent / "tools"
    venv.create(environment, symlinks=True)
    line = f"{environment}/bin/python -c pass"
    assert f"add `{environment}/**`" in run_command(root, line).advice
    assert check_output(root, line, read=[f"{environment}/**"]) == ""


def test_granted_directory_can_be_removed_and_recreated(root):
    line = "mkdir out && echo a > out/a && rm -rf out && mkdir out && echo b > out/b && cat out/*"
    assert check_output(root, line, write=["./out/**"]) == "b\n"


def test_directory_with_many_entries_is_readable(root):
    for number in range(600):
        (root / f"{number}.txt").write_text(f"{number}\n")
    assert check_output(root, "cat 599.txt; cat .nika/.gitignore; true") == "599\n"


@parametrize_backend
def test_writable_directory_and_file_inside_readable_tree_are_writable(root, sandbox):
    line = "echo a > out/a; echo b >> notes.txt; cat out/a notes.txt; echo c > data/c.txt"
    result = run_command(root, line, sandbox=sandbox, write=["./out/**", "./notes.txt"])
    assert result.stdout == b"a\nnotes\nb\n"
    assert "add `./data/**` to `permits.fs.write`" in result.advice


@parametrize_backend
def test_write_beside_read_permit_fails(root, sandbox):
    line = "for path in new data/new ../new .nika/new /new; do touch $path && echo $path; done; cat data/*"
    assert run_command(root, line, sandbox=sandbox, read=["./data/*.csv"]).stdout == b"a\n"


@parametrize_backend
def test_advice_names_file_outside_read_permits(root, sandbox):
    advice = run_command(root, "cat missing.txt notes.txt", sandbox=sandbox, read=["./data/**"]).advice
    assert advice == "The sandbox did not let it read `./notes.txt`: add `./notes.txt` to `permits.fs.read`."


def test_permit_through_symlink_to_ungranted_path_is_rejected(root):
    (root / "out").symlink_to(root.parent / "home")
    with pytest.raises(NikaError) as raised:
        run_command(root, "true", write=["./out/**"])
    assert raised.value.code == "NIKA-SEC-004"
    assert raised.value.details["fs.path_mismatch"] == {"judged": f"{root}/out", "resolved": f"{root.parent}/home"}
    check_output(root, "echo x > out/x", write=["./out/**", "../home/**"])


@parametrize_backend
def test_program_in_home_directory_grants_only_its_installation(root, monkeypatch, sandbox):
    local = root.parent / "home/.local"
    files = {
        "share/tools/greet/bin/greet": f"#!/bin/sh\ncat {local}/share/tools/greet/lib/words {local}/share/keys\n",
        "share/tools/greet/lib/words": "hello\n",
        "share/keys": "private\n",
    }
    write_files(local, files)
    (local / "share/tools/greet/bin/greet").chmod(0o755)
    (local / "bin").mkdir()
    (local / "bin/greet").symlink_to("../share/tools/greet/bin/greet")
    monkeypatch.setenv("PATH", f"{local}/bin:{root.parent}/home:{os.environ['PATH']}")
    assert (
        run_command(
            root, "greet; cat ../home/diary.txt", sandbox=sandbox, env={"PATH": f"{local}/bin:{local}/share:/bin"}
        ).stdout
        == b"hello\n"
    )


def test_renames_links_and_fifos_work_in_granted_directory(root):
    program = (
        "import os, tempfile\n"
        "directory = tempfile.mkdtemp(); open(directory + '/a', 'w').write('a'); os.rename(directory, 'out/moved')\n"
        "fd = os.open('out', os.O_TMPFILE | os.O_WRONLY); os.write(fd, b'b')\n"
        "os.link(f'/proc/self/fd/{fd}', 'b', dst_dir_fd=os.open('out', os.O_PATH), follow_symlinks=True)\n"
        "os.link('out/b', 'out/c'); os.symlink('c', 'out/d'); os.link('out/d', 'out/e', follow_symlinks=False)\n"
        "os.mkfifo('out/fifo')"
    )
    check_output(root, [sys.executable, "-c", program], write=["./out/**"])
    assert check_output(root, "cat out/moved/a out/b out/e; readlink out/e") == "abbc\n"


def test_command_lines_of_other_processes_are_unreadable(root):
    with subprocess.Popen(["sleep", "600.125"], start_new_session=True) as other:
        try:
            line = f"ln -s /proc/{other.pid}/cmdline $TMPDIR/link; cat $TMPDIR/link; cd /proc; cat {other.pid}/cmdline"
            assert run_command(root, line).stdout == b""
        finally:
            other.kill()
    assert check_output(root, ["cat", "/proc/self/cmdline"]) == "cat\0/proc/self/cmdline\0"
    assert check_output(root, "cat /proc/$$/cmdline; true").startswith("/bin/sh\0")
    assert "MemTotal" in check_output(root, "cat /proc/mounts /proc/meminfo")


def test_process_has_no_capabilities(root):
    assert check_output(root, "grep -E '^Cap(Prm|Eff)' /proc/self/status").split()[1::2] == ["0" * 16] * 2


def test_git_commits_after_following_the_advice(root):
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    commit = "git add -A && git commit -qm first"
    assert "add `./.git/**` to `permits.fs.write`" in run_command(root, commit).advice
    subprocess.run(["git", "config", "user.useConfigOnly", "1"], cwd=root, check=True)
    assert ".gitconfig` to `permits.fs.read`" in run_command(root, commit, write=["./.git/**"]).advice
    assert "add `./.git/**` to `permits.fs.read`" in run_command(root, commit, read=["../home/.gitconfig"]).advice
    check_output(root, commit, write=["./.git/**"], read=["./**", "../home/.gitconfig"])
    (root / "notes.txt").write_text("changed\n")
    result = run_command(root, "git status --short && git diff --name-only && git log --format=%an")
    assert (result.stdout, result.stderr) == (b" M notes.txt\nnotes.txt\nTest\n", b"")
