"""A value in a `shell:` line reaches the command as the same text, in any position."""

import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nika.audit.check import check_text
from nika.engine.verbs.shell import build_shell_command
from nika.errors import NikaError
from nika.project.settings import load_project

SHELL_METACHARACTERS = "a  b'; echo x; '\"; echo x; \" $(echo x) `echo x` * ~ \\ $HOME é\nEND\nNIKA_END\n)-"

# A line with @ for the value, and what it prints.
LINES = [
    ("printf %s @", "@"),
    ("printf '[%s]' a@b @", "[a@b][@]"),
    ('printf %s "<@>"', "<@>"),
    ("printf %s '<@>'", "<@>"),
    ("printf %s \"it's @\" 'a \"@'", "it's @a \"@"),
    ('printf %s "$(printf %s. @)"', "@."),
    ('printf %s "$(printf %s. "$(printf %s. \'@\')") @"', "@.. @"),
    ('printf %s "$(case a in a) printf %s. @;; (b) :;; esac) @"', "@. @"),
    ('printf %s "$( (printf %s @); printf %s. @)"', "@@."),
    ("# it's @\nprintf %s @ a#@", "@a#@"),
    ('x=@; printf %s "$x@${x}" "${y:-"\'"}"@', "@@@'@"),
    ('printf %s $((1 + (2))) `echo "a"` @', "3a@"),
    ('printf %s $@ "$@" "\\@" \\"@', '$@$@\\@"@'),
    ("printf %s \\\n @", "@"),
    ("cat <<END\n'@' \"@\" $(printf %s. @) \\$\nEND\nprintf %s @", "'@' \"@\" @. $\n@"),
    ("cat <<'END'\n@ $x `y` \\@ \\\nNIKA_END\nEND\nprintf %s @", "@ $x `y` \\@ \\\nNIKA_END\n@"),
    ('cat <<-"A B"; cat <<\\C\n\t$@\n\tA B\nit\'s\nC\nprintf %s @', "$@\nit's\n@"),
    ('printf %s "$(cat <<END\n@.\nEND\n)"', "@."),
    ("sh -c 'printf %s \"$1\"' sh @", "@"),
]


def split_line(line, value):
    first, *rest = line.split("@")
    return [(first, True), *(part for text in rest for part in ((value, False), (text, True)))]


def run_shell_line(line, value, shell="/bin/sh"):
    argv, env = build_shell_command(split_line(line, value))
    process = subprocess.run(argv, executable=shell, env={"PATH": "/usr/bin:/bin", **env}, capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
    return process.stdout.decode()


@pytest.mark.parametrize("shell", ["/bin/sh", shutil.which("bash")])
@pytest.mark.parametrize("line, expected", LINES)
def test_value_stays_text(line, expected, shell):
    for value in (SHELL_METACHARACTERS, ""):
        assert run_shell_line(line, value, shell) == expected.replace("@", value)


@settings(derandomize=True, max_examples=120, deadline=None)
@given(
    st.lists(st.sampled_from(LINES), min_size=1, max_size=3),
    st.text(st.sampled_from("'\"`$\\(){};&|<>*?#!\n\t -") | st.characters(codec="utf-8", min_codepoint=1)),
)
def test_any_value_stays_text_in_any_script(lines, value):
    script, expected = ("\n".join(line for line, _ in lines), "".join(text for _, text in lines))
    assert run_shell_line(script, value) == expected.replace("@", value)


def test_literal_text_is_shell_syntax():
    assert build_shell_command([("echo a ", True), ("| wc", True)]) == (("/bin/sh", "-c", "echo a | wc"), {})


@pytest.mark.parametrize(
    "line",
    [
        "echo $((@ + 1))",
        'echo "$(( (1) + @ ))"',
        "((@))",
        "echo $[@]",
        "echo `echo @`",
        "echo ${x:-@}",
        "echo $'@'",
        "cat <<@\nx\n",
        "cat <<END\n$((@))\nEND",
        "eval echo @",
        "if true; then A=1 eval 'echo @'; fi",
        "trap 'rm @' EXIT",
        "[[ -n a && @ -eq 1 ]]",
        "bash -c 'echo @'",
        'xargs /bin/sh -ec "echo @"',
        "bash <<END\necho @\nEND",
        "echo " + "$(" * 100 + "@",
    ],
)
def test_position_that_evaluates_the_value_is_rejected(line):
    with pytest.raises(NikaError, match="NIKA-EXEC-004"):
        build_shell_command(split_line(line, "1"))


def test_nul_character_is_rejected():
    with pytest.raises(NikaError, match="stdin"):
        build_shell_command(split_line("echo @", "a\0b"))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"@@'\"`$\\(){}#\n -", "<<", "E", "case ", "esac"])).map("".join))
def test_malformed_line_is_rejected_or_excludes_the_value(line):
    try:
        argv, _ = build_shell_command(split_line(line, "the-value"))
    except NikaError:
        return
    assert "the-value" not in argv[2]
    assert "\0" not in argv[2]


@pytest.mark.parametrize("value, codes", [("inputs.n", ["NIKA-EXEC-004"]), ("const.n", [])])
def test_check_rejects_a_position_that_evaluates_an_input(tmp_path, value, codes):
    text = (
        "nika: sum\npermits: {exec: true}\nconst: {n: 1}\ninputs: {n: {type: integer, default: 1}}\n"
        "tasks: {a: {exec: {shell: 'echo $(( ${{ VALUE }} + 1 ))'}}}"
    )
    report = check_text(text.replace("VALUE", value), load_project(str(tmp_path)))
    assert [finding.code for finding in report.errors] == codes
