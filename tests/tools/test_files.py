import asyncio
import os
import resource
import stat

import pytest
from support.builtins import Builtins

from nika.language.values import Bytes
from nika.security.file_guard import open_verified_path
from nika.tools.files.content import MAX_FILE_BYTES


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "outside.txt").write_text("private\n")
    return tmp_path / "project"


@pytest.fixture
def call(root):
    return Builtins(root)


def create_files(root, *paths, text="x\n"):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


@pytest.mark.parametrize(
    ("file_encoding", "requested_encoding"),
    [("utf-8", "utf-8"), ("utf-8-sig", "utf-8"), ("utf-16", "UTF-16"), ("cp1252", "windows-1252")],
)
def test_read_decodes_and_drops_the_byte_order_mark(root, call, file_encoding, requested_encoding):
    (root / "a.txt").write_bytes("café €\r\n".encode(file_encoding))
    assert call("read", path="a.txt", encoding=requested_encoding) == "café €\r\n"


def test_read_errors_report_cause(root, call):
    (root / "latin.txt").write_bytes(b"one\ncaf\xe9")
    os.mkfifo(root / "pipe")
    with open(root / "huge", "wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    assert "READ-001" in call.get_error("read", path="absent.txt")
    assert "READ-003: `latin.txt` is not utf-8 text (see line 2)" in call.get_error("read", path="latin.txt")
    assert "READ-002: cannot read `pipe`: it is a pipe" in call.get_error("read", path="pipe")
    assert "it is a directory" in call.get_error("read", path=".")
    assert "64 MiB" in call.get_error("read", path="huge")
    assert "not a text encoding" in call.get_error("read", path="latin.txt", encoding="base64")
    assert "cannot be a path" in call.get_error("read", path="a\0b")
    assert str(root / "absent.txt") in call.context.read_paths


def test_bytes_pass_from_read_to_write(root, call):
    (root / "in.bin").write_bytes(bytes(range(256)) * 1000)
    content = call("read", path="in.bin", binary=True)
    assert content == Bytes(bytes(range(256)) * 1000)
    assert call("write", path="./deep/er/out.bin", content=content) == "./deep/er/out.bin"
    assert (root / "deep/er/out.bin").read_bytes() == content.data


def test_write_encodes_values_as_json_and_rejects_null(root, call):
    call("write", path="a.json", content={"b": [1, None], "a": "é"})
    assert "WRITE-001" in call.get_error("write", path="a.json", content=None)
    assert "WRITE-002" in call.get_error("write", path="a.json", content="x", overwrite=False)
    assert (root / "a.json").read_text() == '{"a":"é","b":[1,null]}'
    call("write", path="new.txt", content="x", overwrite=False)
    assert sorted(os.listdir(root)) == ["a.json", "new.txt"]


def test_write_preserves_mode_and_follows_symlink(root, call):
    create_files(root, "run.sh")
    (root / "run.sh").chmod(0o750)
    (root / "link").symlink_to("run.sh")
    call("write", path="link", content="new")
    assert (root / "link").is_symlink()
    assert (root / "run.sh").read_text() == "new"
    assert stat.S_IMODE((root / "run.sh").stat().st_mode) == 0o750


def test_write_replaces_only_regular_files(root, call):
    os.mkfifo(root / "pipe")
    create_files(root, "directory/file")
    for path in ("pipe", "directory", "new/", "directory/file/below"):
        assert "WRITE-001" in call.get_error("write", path=path, content="x")


def test_failed_write_preserves_old_content(root, call):
    create_files(root, "a.txt", text="old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        failure = call.get_error("write", path="a.txt", content="x" * (2 << 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "WRITE-001" in failure
    assert os.listdir(root) == ["a.txt"]
    assert (root / "a.txt").read_text() == "old"


@pytest.mark.parametrize(
    "path", ["../outside.txt", "file-link", "directory-link/outside.txt", "directory-link/new.txt"]
)
def test_path_cannot_escape_permits(root, call, path):
    (root / "file-link").symlink_to("../outside.txt")
    (root / "directory-link").symlink_to("..")
    assert "SEC-004" in call.get_error("read", path=path)
    assert "SEC-004" in call.get_error("grep", path=path, pattern="")
    assert "SEC-004" in call.get_error("write", path=path, content="x")
    assert "SEC-004" in call.get_error("edit", path=path, find="private", replace="x")
    assert (root.parent / "outside.txt").read_text() == "private\n"
    assert not (root.parent / "new.txt").exists()


def test_denial_names_permit_to_add(root):
    failure = Builtins(root, write=["./out/**"]).get_error("write", path="out/../src/a.py", content="")
    assert 'outside `permits.fs.write`. To allow it, add "./src/a.py"' in failure


def test_symlink_created_after_check_is_not_followed(root, call):
    real_path = call.context.file_guard.require_readable("sub/outside.txt")
    (root / "sub").symlink_to("..")
    with pytest.raises(OSError):
        open_verified_path(real_path, os.O_RDONLY)


def test_engine_files_are_protected_through_symlinks(root):
    create_files(root, "state/traces/a.ndjson", "settings.yaml", "trusted/nika.yaml")
    (root / ".nika").symlink_to("state")
    (root / "nika.yaml").symlink_to("settings.yaml")
    call = Builtins(root, config=root / "trusted")
    for path in (".nika/x", "state/x", "nika.yaml", "settings.yaml", ".mcp.json", "trusted/nika.yaml"):
        assert "engine's own files" in call.get_error("write", path=path, content="")
    assert "engine's own files" in call.get_error("read", path="state/traces/a.ndjson")
    assert "engine's own files" in call.get_error("glob", pattern=".nika/**")
    assert call("glob", pattern="**") == ["nika.yaml", "settings.yaml", "trusted/nika.yaml"]


@pytest.mark.parametrize(
    ("original", "args", "expected"),
    [
        (b"a a a", {"find": "a", "replace": "b"}, b"b b b"),
        (b"a a a", {"find": "a", "replace": "b", "count": 2}, b"b b a"),
        (b"a.c abc", {"find": "a.c", "replace": r"\1"}, rb"\1 abc"),
        (b"\xef\xbb\xbfa\r\nb\r\n", {"find": "a\nb", "replace": "1\n2\n3"}, b"\xef\xbb\xbf1\r\n2\r\n3\r\n"),
        (b"a\r\nb\r\n", {"find": "b", "replace": "b\nc"}, b"a\r\nb\r\nc\r\n"),
        (b"a\r\nb\r\n", {"find": "a\r\nb", "replace": "c\nd"}, b"c\nd\r\n"),
        (b"a\r\nb\nc\n", {"find": "b\nc", "replace": "d\ne"}, b"a\r\nd\ne\n"),
    ],
)
def test_edit_replaces_matches(root, call, original, args, expected):
    (root / "a.txt").write_bytes(original)
    assert call("edit", path="a.txt", **args) == "a.txt"
    assert (root / "a.txt").read_bytes() == expected


def test_failed_edit_changes_nothing(root, call):
    create_files(root, "a.txt", text="a" * 10_000)
    assert "EDIT-001" in call.get_error("edit", path="a.txt", find="z", replace="")
    assert "EDIT-001" in call.get_error("edit", path="a.txt", find="a", replace="", count="2")
    assert "EDIT-002" in call.get_error("edit", path="a.txt", find="a", replace="b" * 10_000)
    assert "EDIT-002" in call.get_error("edit", path="absent/a.txt", find="a", replace="")
    assert "permits.fs.read" in Builtins(root, read=[]).get_error("edit", path="a.txt", find="a", replace="")
    assert os.listdir(root) == ["a.txt"]
    assert (root / "a.txt").read_text() == "a" * 10_000


def test_concurrent_edits_are_all_applied(root, call):
    create_files(root, "a.txt", text=" ".join(f"<{number}>" for number in range(40)))

    async def run_edits():
        await asyncio.gather(*(call.call_async("edit", path="a.txt", find=f"<{n}>", replace=str(n)) for n in range(40)))

    asyncio.run(run_edits())
    assert (root / "a.txt").read_text() == " ".join(map(str, range(40)))


@pytest.mark.parametrize(
    ("args", "expected_paths"),
    [
        ({"pattern": "*.md"}, "a.md"),
        ({"pattern": "./*.md"}, "./a.md"),
        ({"pattern": "a.md"}, "a.md"),
        ({"pattern": "**/*.md"}, "a.md docs/README.md docs/b.md docs/old/c.md"),
        ({"pattern": "./docs/**"}, "./docs/README.md ./docs/b.md ./docs/d.txt ./docs/old/c.md"),
        ({"pattern": "*/*/?.md"}, "docs/loop/b.md docs/old/c.md"),
        ({"pattern": "docs/[a-d].{md,txt}"}, "docs/b.md docs/d.txt"),
        ({"pattern": "docs/**/*.md", "exclude": "**/README.md"}, "docs/b.md docs/old/c.md"),
        ({"pattern": "./**/*.md", "exclude": ["**/old/**", "README.md", "./a.md"]}, "./docs/b.md"),
        ({"pattern": "absent/*.md"}, ""),
    ],
)
def test_glob_returns_matching_paths(root, call, args, expected_paths):
    create_files(root, "a.md", "docs/README.md", "docs/b.md", "docs/d.txt", "docs/old/c.md", ".git/e.md", ".nika/f.md")
    (root / "docs/loop").symlink_to(".")
    (root / "escape.md").symlink_to("../outside.txt")
    os.mkfifo(root / "pipe.md")
    assert call("glob", **args) == expected_paths.split()


def test_glob_returns_only_permitted_paths(root):
    create_files(root, "data/a.csv", "data/b.key", "other/c.csv")
    call = Builtins(root, read=["./data/*.csv"])
    assert call("glob", pattern="./data/*.csv") == ["./data/a.csv"]
    assert call("glob", pattern="/**") == [str(root / "data/a.csv")]
    assert 'add "./other/*.csv"' in call.get_error("glob", pattern="other/*.csv")
    assert str(root / "data") in call.context.read_paths
    assert str(root / "other") not in call.context.read_paths


@pytest.mark.parametrize("pattern", ["[a", "{a,b", "*/../x", "{a,b}" * 9])
def test_malformed_glob_is_rejected(call, pattern):
    assert "GLOB-001" in call.get_error("glob", pattern=pattern)


def test_grep_returns_matching_lines(root, call):
    (root / "b.txt").write_bytes(b"\xef\xbb\xbfTODO one\r\n\r\nno\r\ntodo TODO two")
    (root / "a.txt").write_bytes("TODO été\n".encode("utf-16"))
    (root / "c.bin").write_bytes(b"TODO\0")
    create_files(root, ".nika/trace", text="TODO")
    (root / "link").symlink_to("../outside.txt")

    def grep_lines(pattern, **args):
        return [(match["path"], match["line"], match["match"]) for match in call("grep", pattern=pattern, **args)]

    all_matches = [("./a.txt", 1, "TODO été"), ("./b.txt", 1, "TODO one"), ("./b.txt", 4, "todo TODO two")]
    assert grep_lines("TODO|private") == grep_lines("^todo", case_insensitive=True) == all_matches
    assert grep_lines("one$", path="b.txt") == [("b.txt", 1, "TODO one")]
    assert "not a text file" in call.get_error("grep", pattern="TODO", path="c.bin")
    assert grep_lines("^$") == [("./b.txt", 2, "")]
    assert grep_lines(r"one\s+no") == []
    assert grep_lines("ÉT.$", case_insensitive=True) == all_matches[:1]


def test_grep_counts_lines_that_end_in_a_carriage_return(root, call):
    (root / "old.txt").write_bytes(b"one\rtwo\r")
    assert call("grep", pattern="^two$") == [{"path": "./old.txt", "line": 2, "match": "two"}]


def test_grep_errors_report_cause(root, call):
    create_files(root, "src/a.txt", text="a" * 50_000 + "!")
    assert call("grep", pattern="(a+)+$") == []
    assert "GREP-001" in call.get_error("grep", pattern=r"(a)\1")
    assert "GREP-002: cannot search `absent`" in call.get_error("grep", pattern="a", path="absent")
    assert 'add "./src/**"' in Builtins(root, read=["./src"]).get_error("grep", pattern="a", path="src")


def test_grep_matches_across_invalid_utf8(tmp_path):
    (tmp_path / "old.txt").write_bytes("café au lait\n".encode("cp1252"))
    assert [match["match"] for match in Builtins(tmp_path)("grep", pattern="^caf.*lait$")] == ["caf\ufffd au lait"]


def test_wildcard_search_does_not_follow_a_link_with_a_credential_name(root, call):
    create_files(root, "conf/production", text="TOKEN=1\n")
    (root / ".env").symlink_to("conf/production")
    assert call("glob", pattern="**") == ["conf/production"]


def test_glob_finds_a_credential_file_with_a_literal_permit(root):
    create_files(root, ".env")
    assert Builtins(root, read=["./.env"])("glob", pattern="**") == [".env"]


def test_agent_edit_treats_overlapping_matches_as_ambiguous(root):
    create_files(root, "a.txt", text="x\nx\nx\n")
    error = Builtins(root, is_model_call=True).get_error("edit", path="a.txt", find="x\nx\n", replace="y\n")
    assert "overlapping matches" in error
    assert (root / "a.txt").read_text() == "x\nx\nx\n"


def test_model_edit_with_zero_count_is_an_error(root):
    create_files(root, "a.txt")
    error = Builtins(root, is_model_call=True).get_error("edit", path="a.txt", find="x", replace="y", count=0)
    assert "`count` is 0" in error
