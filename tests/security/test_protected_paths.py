"""Credential files and git settings, which tools and processes access only under a literal permit."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from support.processes import check_output, needs_sandbox, parametrize_backend, run_command, snapshot_files, write_files

from nika.errors import NikaError
from nika.language.permits import Permits
from nika.security.file_guard import FileAccessGuard

SECRET = "dummy-5c1e90ab"
CREDENTIALS = (".npmrc", "api/.env.production", "api/deploy/keys/id_ed25519", "web/node_modules/lib/.npmrc")
WILDCARDS = {"read": ["./**"], "write": ["./**"]}
GIT = "git -c user.name=Test -c user.email=test@example.com"


@pytest.fixture
def root(tmp_path):
    write_files(tmp_path, dict.fromkeys(CREDENTIALS, SECRET) | {"api/.env.example": "example", "lib/main.py": "main"})
    return tmp_path.resolve()


@pytest.fixture
def repository(tmp_path):
    write_files(tmp_path, {"notes.txt": "notes", "vendor/lib/notes.txt": "notes"})
    for directory in (tmp_path, tmp_path / "vendor/lib"):
        subprocess.run(["git", "init", "-q"], cwd=directory, check=True)
    write_files(tmp_path, {".git/hooks/README": "", ".git/modules/sub/config": ""})
    return tmp_path.resolve()


@pytest.mark.parametrize("tool, args", [("read", ""), ("grep", ", pattern: dummy")])
def test_tool_needs_literal_permit_for_path_from_input(project, tool, args):
    project.write("api/.pypirc", SECRET)
    template = f"""
        nika: reader
        inputs: {{path: {{type: string}}}}
        permits: {{tools: ["nika:{tool}"], fs: {{read: [PERMIT]}}}}
        tasks:
          load: {{invoke: {{tool: "nika:{tool}", args: {{path: "${{{{ inputs.path }}}}"{args}}}}}}}
    """
    denied = project.run(template.replace("PERMIT", '"./**"'), inputs={"path": "api/.pypirc"})
    assert 'add "./api/.pypirc" to `permits.fs.read`' in denied.tasks["load"].error["message"]
    allowed = project.run(template.replace("PERMIT", "./api/.pypirc"), inputs={"path": "api/.pypirc"})
    assert SECRET in str(allowed.tasks["load"].output)


@pytest.mark.parametrize("link, target", [("notes", ".npmrc"), (".env", "lib/main.py")])
def test_tool_follows_no_symlink_to_or_from_credential_name(root, link, target):
    (root / link).symlink_to(target)
    with pytest.raises(NikaError, match="is a credential file"):
        FileAccessGuard(Permits(read=("./**",)), str(root), str(root)).require_readable(link)


@needs_sandbox
@pytest.mark.parametrize("permits", [{}, WILDCARDS, {"read": ["./*", "./*/*", "./api/**/id_*", "./.npmrc/**"]}])
def test_process_reads_no_credential_under_wildcards(root, permits):
    result = run_command(root, f"grep -rh dummy .; cat api/.env.example {' '.join(CREDENTIALS)}", **permits)
    assert result.stdout == b"example"
    assert "`./api/.env.production`" in result.advice


@parametrize_backend
def test_links_and_renames_do_not_expose_credential(root, sandbox):
    line = f"""
        cat {" ".join(CREDENTIALS)} /proc/self/cwd/api/.env.production
        ln -s api/.env.production soft; ln api/.env.production hard; mv api/.env.production moved; cat soft hard moved
        mv api/deploy lib/deploy; cat lib/deploy/keys/id_ed25519
        mv api $TMPDIR/api; cat $TMPDIR/api/.env.production; echo finished
    """
    assert run_command(root, line, sandbox=sandbox, **WILDCARDS).stdout == b"finished\n"
    assert [(root / name).read_text() for name in CREDENTIALS] == [SECRET] * len(CREDENTIALS)


@needs_sandbox
@pytest.mark.parametrize("name", [*CREDENTIALS, "lib/.netrc", "new/.env"])
def test_process_writes_no_credential_under_wildcards(root, name):
    original = snapshot_files(root)
    line = f"""
        mkdir new; echo x > {name}; chmod 0 {name}; echo x > lib/draft; mv -f lib/draft {name}; ln lib/main.py {name}
        ln -s main.py {name}; rm -f lib/draft; test -s {name} && rm -f {name}
    """
    run_command(root, line, **WILDCARDS)
    assert snapshot_files(root) == original
    assert not (root / name).is_symlink()


@needs_sandbox
def test_literal_permit_grants_only_that_credential_and_access(root):
    permits = {"read": ["./**", "./api/.env.production"], "write": ["./**", "./lib/.netrc"]}
    line = "echo x > api/.env.production; echo new > lib/.netrc; cat .npmrc lib/.netrc api/.env.production"
    assert run_command(root, line, **permits).stdout.decode() == SECRET
    assert (root / "lib/.netrc").read_text() == "new\n"


@needs_sandbox
def test_credential_created_while_process_runs_is_unreadable(root):
    def create_credential(_):
        write_files(root, {"lib/.env": SECRET, "lib/ready": ""})

    line = "echo started >&2; until test -e lib/ready; do sleep 0.01; done; cat lib/.env lib/main.py"
    assert run_command(root, line, on_output=create_credential).stdout == b"main"


@needs_sandbox
def test_credential_created_between_processes_gets_no_landlock_rule(root, monkeypatch):
    later = SimpleNamespace(time_ns=lambda: time.time_ns() + 60 * 10**9)  # makes every listing old enough to cache
    monkeypatch.setattr("nika.security.sandbox.protected_scan.time", later)
    line = "cat /proc/self/cwd/lib/.env /proc/self/cwd/lib/main.py"  # the broker leaves such paths to Landlock
    assert run_command(root, line).stdout == b"main"
    (root / "lib/.env").write_text(SECRET)
    assert run_command(root, line).stdout == b"main"


@needs_sandbox
def test_symlink_named_like_credential_is_not_followed(root):
    (root / ".env").symlink_to("lib/main.py")
    assert run_command(root, "cat .env").stdout == b""
    assert check_output(root, "cat .env", read=["./**", "./.env"]) == "main"


@needs_sandbox
def test_directory_named_env_and_temporary_files_are_unrestricted(root):
    line = "mkdir -p .env/bin && echo a > .env/bin/a && ls .env/bin && cd $TMPDIR && echo b > .env && cat .env"
    assert check_output(root, line, **WILDCARDS) == "a\nb\n"


@needs_sandbox
@pytest.mark.parametrize(
    "name",
    [
        ".git/config",
        ".git/hooks/post-checkout",
        ".git/commondir",
        ".git/config.worktree",
        ".git/modules/sub/config",
        ".git/modules/new/hooks/pre-push",
        "vendor/lib/.git/hooks/pre-push",
        "vendor/.git",
        "new/.git/config",
    ],
)
def test_process_writes_no_git_setting_under_wildcards(repository, name):
    original = snapshot_files(repository)
    line = f"""
        mkdir -p {os.path.dirname(name)}; echo x >> {name}; echo x > /proc/self/cwd/{name}
        echo x > draft; ln draft {name}; ln -s $PWD/notes.txt {name}; mv -f draft {name}; rm -f draft
    """
    run_command(repository, line, write=["./**", "./.git/**", "./.git/hooks/**"])
    assert snapshot_files(repository) == original


@needs_sandbox
@pytest.mark.parametrize("prepared", ["prepared", "$TMPDIR/prepared"])
@pytest.mark.parametrize("target", ["vendor/.git", ".git/modules/new"])
def test_prepared_directory_cannot_become_git_directory(repository, prepared, target):
    rename = f"{sys.executable} -S -c 'import os, sys; os.rename(*sys.argv[1:])'"
    line = f"""
        mkdir -p {prepared}/hooks; echo x > {prepared}/hooks/pre-push; echo x > {prepared}/config
        {rename} {prepared} {target}; ln -s "$(realpath {prepared})" {target}
    """
    run_command(repository, line, **WILDCARDS)
    assert not os.path.lexists(repository / target)


@needs_sandbox
def test_repository_cannot_be_moved_out_of_temporary_directory(repository):
    run_command(repository, "git init -q $TMPDIR/new && mv $TMPDIR/new vendor/new", **WILDCARDS)
    assert (repository / "vendor/new/.git/HEAD").exists()
    assert not (repository / "vendor/new/.git/config").exists()


@needs_sandbox
def test_git_commits_under_wildcard_and_configures_under_literal_permit(repository):
    line = f"git add notes.txt && {GIT} commit -qm first && git checkout -qb config && git gc -q && git log --format=%s"
    assert check_output(repository, line, write=["./.git/**"]) == "first\n"
    configure = "git config alias.s status && git config alias.s"
    assert "add `./.git/config` to `permits.fs.write`" in run_command(repository, configure, **WILDCARDS).advice
    assert check_output(repository, configure, write=["./.git/**", "./.git/config"]) == "status\n"


@pytest.fixture
def tracking_repository(tmp_path):
    write_files(tmp_path, {".npmrc": "save-exact=true", "tests/server.key": "dummy", "notes.txt": "old"})
    subprocess.run(f"git init -q && git add -A && {GIT} commit -qm first", shell=True, cwd=tmp_path, check=True)
    for name in (".npmrc", "tests/server.key"):
        os.utime(tmp_path / name, (0, 0))  # git must read a file whose time differs from the index
    write_files(tmp_path, {"notes.txt": "new"})
    return tmp_path


@needs_sandbox
def test_git_works_with_unchanged_tracked_credential_names(tracking_repository):
    line = f"""
        cat .npmrc; cd tests; git status --short
        git add -A && {GIT} commit -qm second && git show --name-only --format=
    """
    assert check_output(tracking_repository, line, **WILDCARDS) == " M ../notes.txt\nnotes.txt\n"


@needs_sandbox
def test_git_does_not_read_a_changed_tracked_credential(tracking_repository):
    write_files(tracking_repository, {".npmrc": SECRET})
    line = "git diff; git diff --no-index /dev/null .npmrc; git add -A; git cat-file --batch-all-objects --batch"
    assert SECRET.encode() not in run_command(tracking_repository, line, **WILDCARDS).stdout


@needs_sandbox
@pytest.mark.parametrize(
    ("pathspec", "read_permits"),
    [("-- . ':!.npmrc' ':!tests/server.key'", ["./**"]), ("", ["./**", "./.npmrc", "./tests/server.key"])],
    ids=["excluded", "granted"],
)
def test_git_add_with_untracked_credentials_works_after_following_the_advice(tmp_path, pathspec, read_permits):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    write_files(tmp_path, {".npmrc": "save-exact=true", "tests/server.key": "dummy", "notes.txt": "new"})
    advice = run_command(tmp_path, "git add -A", **WILDCARDS).advice
    assert "`./.npmrc`, `./tests/server.key`. Exclude them from the command" in advice
    line = f"git add -A {pathspec} && {GIT} commit -qm first && git ls-files notes.txt"
    assert check_output(tmp_path, line, read=read_permits, write=["./**"]) == "notes.txt\n"


@needs_sandbox
def test_git_init_works_after_following_the_advice(tmp_path):
    assert "Pass `--template=`" in run_command(tmp_path, "git init -q first", **WILDCARDS).advice
    advice = run_command(tmp_path, "git init -q --template= second", **WILDCARDS).advice
    assert "add `./second/.git/config` to `permits.fs.write`" in advice
    check_output(tmp_path, "git init -q --template= third", write=["./**", "./third/.git/config"])
