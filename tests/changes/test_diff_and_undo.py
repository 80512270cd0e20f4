"""What one run changed, as a diff that real git applies, and restoring it."""

import json
import os
import random
import shutil
import subprocess

import pytest
from support.file_trees import get_changes, read_tree
from support.processes import needs_sandbox

import nika
from nika.changes import capture, undo
from nika.changes.line_diff import format_hunks

pytestmark = needs_sandbox

SCRIPTS = {
    "text": "echo new > src/a.txt; rm src/b.txt; echo made > src/c.txt",
    "no final newline": "printf old > src/a.txt; printf 'x\\r\\ny\\r' > src/b.txt",
    "empty files": ": > src/a.txt; : > src/new; rm src/empty",
    "binary": "printf '\\0\\1' >> src/image.bin; printf '\\377' > src/latin; printf '\\0' > src/a.txt",
    "deleted binary": "rm src/image.bin",
    "executable": "chmod +x src/a.txt",
    "links": "rm src/link src/b.txt; ln -s b.txt src/link; ln -s a.txt src/b.txt; ln -s missing src/new",
    "link to file": "rm src/link; echo text > src/link",
    "rename": "mv src/a.txt 'src/a b.txt'",
    "renamed directory": "mv src/deep src/moved",
    "file to directory": "rm src/a.txt; mkdir src/a.txt; echo x > src/a.txt/inner",
    "directory to file": "rm -r src/deep; echo x > src/deep",
    "directory to link": "mv src/deep src/moved; ln -s moved src/deep",
    "odd names": """for n in 'a b' 'q"\\' é -x "$(printf 'l\\nb\\t\\377')"; do echo x > "src/$n"; done""",
    "same size and time": "touch -r src/a.txt $TMPDIR/t; echo OLD > src/a.txt; touch -r $TMPDIR/t src/a.txt",
}


@pytest.fixture(autouse=True)
def source_files(project):
    for name, text in {"a.txt": "old\n", "b.txt": "keep\n", "empty": "", "deep/er/c.txt": "c\n"}.items():
        project.write(f"src/{name}", text)
    (project.root / "src/image.bin").write_bytes(bytes(range(256)) * 3)
    (project.root / "src/link").symlink_to("a.txt")


def apply_diff(directory, diff):
    environment = {**os.environ, "GIT_CEILING_DIRECTORIES": str(directory.parent)}
    subprocess.run(["git", "apply"], input=diff.encode(), cwd=directory, env=environment, check=True)


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_undo_restores_the_tree_and_git_applies_the_diff_again(project, run_shell, script):
    before = read_tree(project.root)
    run_shell(script, write="./src/**")
    after = read_tree(project.root)
    nika.undo("last", cwd=project.root)
    assert read_tree(project.root) == before
    apply_diff(project.root, nika.diff("last", cwd=project.root).diff)
    assert read_tree(project.root) == after


@pytest.mark.parametrize(
    "script",
    [
        "chmod 600 src/a.txt; chmod 700 src/deep",
        "mkdir -p src/x/y/z",
        "rm -r src",
        "mkdir src/x; echo x > src/x/f; chmod 500 src/x",
    ],
)
def test_undo_restores_what_git_does_not_track(project, run_shell, script):
    (project.root / "src/hollow").mkdir(mode=0o750)
    before = read_tree(project.root)
    run_shell(script)
    nika.undo("last", cwd=project.root)
    assert read_tree(project.root) == before


def test_files_of_a_directory_that_becomes_readable_were_not_created(project, run_shell):
    (project.root / "src/deep").chmod(0o300)
    run_shell("chmod 755 src/deep")
    assert get_changes(project) == {}


def test_hunks_of_random_edits_apply(tmp_path):
    rng, expected, diff = random.Random(1), {}, ""
    for index in range(200):
        old = [f"{rng.randrange(rng.choice((3, 30, 900)))}\n" for _ in range(rng.randrange(1, 60))]
        new = [line for kept in old for line in rng.choices(([kept], [], [kept, "x\n"]), (8, 1, 1))[0]] + ["end"]
        (tmp_path / str(index)).write_text("".join(old))
        expected[str(index)] = "".join(new)
        diff += f"--- a/{index}\n+++ b/{index}\n{format_hunks(''.join(old), ''.join(new))[0]}"
    apply_diff(tmp_path, diff)
    assert {name: (tmp_path / name).read_text() for name in expected} == expected


def test_two_edits_in_a_long_repetitive_file_stay_two_edits():
    lines = "".join(f"{index % 7}\n" for index in range(5000))
    assert format_hunks(f"a\n{lines}b\n", f"c\n{lines}d\n")[1:] == (2, 2)


TOOLS = """
    nika: tools
    permits: {tools: ["nika:*"], fs: {read: ["./**"], write: ["./**"]}}
    tasks:
      create: {invoke: {tool: "nika:write", args: {path: out/new/c.txt, content: "c\\n"}}}
      edit: {invoke: {tool: "nika:edit", args: {path: src/link, find: old, replace: new}}}
      remove: {invoke: {tool: "nika:remove_file", args: {path: src/b.txt}}}
      same: {invoke: {tool: "nika:write", args: {path: src/empty, content: ""}}}
"""
TOOL_CHANGES = {"out/new/c.txt": "created", "src/a.txt": "modified", "src/b.txt": "deleted"}


def test_tools_are_recorded_without_a_scan(project):
    before = read_tree(project.root)
    project.run(TOOLS)
    assert get_changes(project) == TOOL_CHANGES
    assert not (project.root / ".nika/changes/indexes").exists()
    nika.undo("last", cwd=project.root)
    assert read_tree(project.root) == before


def test_written_table_is_recorded(project):
    project.run("""
        nika: table
        permits: {tools: ["nika:write_table"], fs: {write: ["./src/**"]}}
        tasks: {save: {invoke: {tool: "nika:write_table", args: {path: src/rows.csv, rows: [{a: 1}]}}}}
    """)
    assert nika.undo("last", cwd=project.root).restored == ["src/rows.csv"]


def test_run_without_write_permit_stores_nothing(project):
    project.run("nika: r\npermits: {exec: true}\ntasks: {list: {exec: {command: [ls]}}}")
    assert (get_changes(project), nika.undo("last", cwd=project.root).restored) == ({}, [])
    assert not (project.root / ".nika/changes").exists()


def test_commands(project):
    project.run(TOOLS)
    assert "-old\n+new\n" in project.run_cli("diff", "last").stdout
    assert project.run_cli("diff", "--stat").stdout.endswith("3 files, 2 lines added, 2 removed\n")
    assert [file["path"] for file in json.loads(project.run_cli("diff", "--json").stdout)["files"]] == list(
        TOOL_CHANGES
    )
    assert project.run_cli("undo", "last").stdout.startswith("Restored 3 files")
    assert project.run_cli("undo", "last").stdout == "No file needs restoring.\n"


def test_undo_of_one_path(project):
    project.run(TOOLS)
    assert nika.undo("last", ["./out/"], cwd=project.root).restored == ["out/new/c.txt"]
    assert (project.read("src/a.txt"), (project.root / "out").exists()) == ("new\n", False)
    with pytest.raises(nika.UsageError, match="changed nothing at `docs`"):
        nika.undo("last", ["docs"], cwd=project.root)


def test_later_edit_blocks_the_undo_and_force_keeps_it(project):
    project.run(TOOLS)
    project.write("src/a.txt", "later\n")
    edited = read_tree(project.root)
    with pytest.raises(nika.NikaError, match=r"CHANGES-001.*`src/a\.txt`"):
        nika.undo("last", cwd=project.root)
    assert read_tree(project.root) == edited
    backup_directory = nika.undo("last", force=True, cwd=project.root).backup_directory
    assert (project.read("src/a.txt"), project.read(f"{backup_directory}/src/a.txt")) == ("old\n", "later\n")


def test_created_directory_stays_with_a_later_file(project):
    project.run(TOOLS)
    project.write("out/new/mine.txt", "mine")
    nika.undo("last", cwd=project.root)
    assert os.listdir(project.root / "out/new") == ["mine.txt"]


def test_undo_does_not_follow_a_later_link(project, run_shell, tmp_path):
    run_shell("rm src/deep/er/c.txt")
    shutil.rmtree(project.root / "src/deep/er")
    (tmp_path / "outside").mkdir()
    (project.root / "src/deep/er").symlink_to(tmp_path / "outside")
    with pytest.raises(nika.NikaError, match="CHANGES-002"):
        nika.undo("last", force=True, cwd=project.root)
    assert os.listdir(tmp_path / "outside") == []


@pytest.mark.parametrize("install_count", range(3))
def test_interrupted_undo_can_be_repeated(project, run_shell, monkeypatch, install_count):
    before = read_tree(project.root)
    run_shell(f"{SCRIPTS['file to directory']}; {SCRIPTS['directory to file']}; rm src/b.txt")
    install_file, remaining = undo._install_file, iter(range(install_count))

    def install_until_interrupted(*args):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        install_file(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(undo, "_install_file", install_until_interrupted)
        nika.undo("last", cwd=project.root)
    nika.undo("last", cwd=project.root)
    assert read_tree(project.root) == before


@pytest.mark.parametrize(
    "verb",
    [
        "exec: {shell: 'echo x > src/image.bin'}",
        "invoke: {tool: 'nika:write', args: {path: src/image.bin, content: x}}",
    ],
)
def test_large_file_is_named_before_it_is_written(project, monkeypatch, verb):
    monkeypatch.setattr(capture, "MAX_FILE_BYTES", 100)
    sizes = []

    def observe_frame(frame):
        if "an undo cannot restore `src/image.bin`" in str(frame.fields):
            sizes.append((project.root / "src/image.bin").stat().st_size)

    permits = "{exec: true, tools: ['nika:write'], fs: {write: ['./src/**']}}"
    workflow = f"nika: w\npermits: {permits}\ntasks: {{w: {{{verb}}}}}"
    assert (project.run(workflow, on_frame=observe_frame).state, sizes) == ("success", [768])
    assert nika.diff("last", cwd=project.root).files[0].omitted == "not_stored"
    with pytest.raises(nika.NikaError, match=r"src/image\.bin: it was too large"):
        nika.undo("last", cwd=project.root)


def test_credential_file_is_restored_but_never_shown(project):
    project.write(".env", "TOKEN=first-value\n")
    project.run("""
        nika: rotate
        permits: {exec: true, fs: {read: [./.env], write: [./.env, "./src/**"]}}
        tasks: {rotate: {exec: {shell: "cp .env src/copy; echo TOKEN=second-value > .env"}}}
    """)
    diff = nika.diff("last", cwd=project.root)
    assert {file.path: file.omitted for file in diff.files} == {".env": "credential", "src/copy": "credential"}
    assert "-value" not in diff.diff
    nika.undo("last", cwd=project.root)
    assert project.read(".env") == "TOKEN=first-value\n"


def test_secret_is_masked_and_not_stored(project, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", secret := "k3y-0f-the-deploy")
    result = project.run("""
        nika: leak
        secrets: {key: {source: env, key: DEPLOY_KEY, egress: [{to: exec}]}}
        permits: {exec: true, fs: {write: ["./src/**"]}}
        tasks:
          first: {exec: {shell: 'echo "key=$KEY" > src/a.txt', env: {KEY: "${{ secrets.key }}"}}}
          look: {after: {first: success}, invoke: {tool: "nika:diff"}}
          second: {after: {look: success}, exec: {shell: "echo x > src/b.txt"}}
    """)
    monkeypatch.delenv("DEPLOY_KEY")
    assert result.state == "success"
    assert "# +key=••••••\n" in nika.diff("last", cwd=project.root).diff
    assert secret.encode() not in project.read_stored_bytes()
    shutil.rmtree(project.root / nika.undo("last", cwd=project.root).backup_directory)
    assert secret.encode() not in project.read_stored_bytes()


def test_commit_is_reported_and_left(project, run_shell):
    git = "git -c user.name=t -c user.email=t@example.com"
    subprocess.run(f"git init -q && git add src && {git} commit -qm first", shell=True, cwd=project.root, check=True)
    run_shell(f"echo new > src/a.txt; {git} commit -qam second")
    assert get_changes(project) == {".git": "modified", "src/a.txt": "modified"}
    assert nika.undo("last", cwd=project.root).repositories == [".git"]
    assert subprocess.check_output(["git", "status", "-suno"], cwd=project.root) == b" M src/a.txt\n"


def list_content(project):
    return sorted(path.read_bytes() for path in (project.root / ".nika/changes/content").glob("*/*"))


def test_content_is_stored_once_and_released_with_the_traces(project, run_shell):
    first = run_shell("echo one > src/a.txt", write="./src/*.txt")
    second = run_shell("echo two > src/a.txt", write="./src/*.txt")
    assert list_content(project) == [b"keep\n", b"old\n", b"one\n", b"two\n"]
    project.run_cli("trace", "rm", first.id)
    assert list_content(project) == [b"keep\n", b"one\n", b"two\n"]
    project.run_cli("trace", "rm", second.id)
    assert list_content(project) == []


def test_unwritable_store_prevents_the_write(project):
    project.write(".nika/changes", "not a directory")
    assert (project.run(TOOLS).error["code"], project.read("src/a.txt")) == ("NIKA-CHANGES-003", "old\n")
