"""Loads skills and `{file:}` values: other files whose text is sent to a model.

Read access is checked before a file is opened, both for the path as written and with symbolic links resolved. A
denial therefore reveals nothing about the file.
"""

import errno
import os
import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from nika.errors import NikaError
from nika.language.findings import Span
from nika.language.model import Skill
from nika.language.parser.context import INVALID_VALUE_CODE, ParseContext, build_placeholder_template
from nika.language.parser.diagnostics import INVALID
from nika.language.permits import is_reserved_path
from nika.language.protected_paths import get_protection
from nika.language.yaml_parser import load_yaml, normalize_text

MAX_INCLUDE_BYTES = 1 << 20
_MAX_PORTABLE_INCLUDE_BYTES = 65_536

_PATH_CODE = "NIKA-FILE-001"
_SCHEMA_CODE = "NIKA-TYPE-007"
_SKILL_CODE = "NIKA-AGENT-003"


def load_prompt(context: ParseContext, path: str, span: Span) -> Any:
    """Return the prompt in `path`, parsed as a template exactly as if it were written in the workflow."""
    text = _load_text(context, path, span, is_skill=False)
    if text is not INVALID and not text.strip():
        text = context.add(INVALID_VALUE_CODE, span, f"`{path}` is empty.", "Write the prompt there.")
    return build_placeholder_template(span) if text is INVALID else context.parse_text_template(text, span, [])


def load_schema(context: ParseContext, path: str, span: Span) -> dict[str, Any]:
    """Return the JSON Schema in the JSON or YAML file `path`; after a finding, one that accepts any value."""
    text = _load_text(context, path, span, is_skill=False)
    try:
        data = {} if text is INVALID else load_yaml(text)
    except NikaError as error:
        context.add(_SCHEMA_CODE, span, f"In `{path}`, {error.message}")
        return {}
    if not isinstance(data, dict):
        fix = "Write a mapping there, in JSON or YAML."
        context.add(_SCHEMA_CODE, span, f"`{path}` does not hold a JSON Schema.", fix)
        return {}
    if (reference := next(_iter_external_references(data), None)) is not None:
        detail = f"`{path}` has `$ref: {reference}`, which is outside that file."
        context.add(_SCHEMA_CODE, span, detail, "Copy that schema under `$defs`, and refer to `#/$defs/NAME`.")
        return {}
    return data


def _iter_external_references(data: Any) -> Iterator[str]:
    if isinstance(data, dict) and isinstance(reference := data.get("$ref"), str) and not reference.startswith("#"):
        yield reference
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _iter_external_references(item)


def load_skill(context: ParseContext, path: str, span: Span) -> Any:
    """Return the `Skill` in `path`, or `INVALID`."""
    text = _load_text(context, path, span, is_skill=True)
    if text is INVALID:
        return INVALID
    fix = "Start it with `---`, then `name:` and `description:`, then `---`."
    sections = re.match(r"(?ms)---[ \t]*\n(?P<front_matter>.*?)^---[ \t]*$(?P<body>.*)", text)
    if sections is None:
        return context.add("NIKA-AGENT-004", span, f"The skill `{path}` has no front matter.", fix)
    try:
        metadata = load_yaml(f"\n{sections['front_matter']}")  # the newline keeps line numbers right
    except NikaError as error:
        return context.add("NIKA-AGENT-004", span, f"In the skill `{path}`, {error.message}")
    for key in ("name", "description"):
        if not (isinstance(metadata, dict) and isinstance(metadata.get(key), str) and metadata[key].strip()):
            return context.add("NIKA-AGENT-004", span, f"The skill `{path}` has no `{key}`.", fix)
    return Skill(path, metadata["name"].strip(), metadata["description"].strip(), sections["body"].strip())


def _load_text(context: ParseContext, path: str, span: Span, *, is_skill: bool) -> Any:
    """Return the normalized text of `path`, or `INVALID`."""
    code = _SKILL_CODE if is_skill else _PATH_CODE
    if not path or re.search(r"\$\{\{|[*?\x00]", path):
        return context.add(code, span, f"`{path}` is not a plain path.", "Name one file, with no template or glob.")
    if context.load_child is None:
        code = _SKILL_CODE if is_skill else "NIKA-FILE-002"
        return context.add(code, span, f"`{path}` cannot be opened from here.", "Write its text into the workflow.")
    lexical_path = os.path.normpath(os.path.join(context.directory, path))
    real_path = os.path.realpath(os.path.join(context.directory, path))
    if not context.check_guard(path, real_path, span):
        return INVALID
    _record_required_permit(context, lexical_path, is_skill=is_skill)
    violation = None if is_skill else _find_portability_violation(context, path, lexical_path, real_path)
    if violation and context.portable:
        return context.add(violation.code, span, violation.detail, violation.fix)
    is_portable_file = not is_skill and violation is None
    for target, is_link in ((lexical_path, False), (real_path, True)):
        if is_reserved_path("read", target, context.root):
            return context.add("NIKA-SEC-004", span, f"`{path}` is among the engine's own files.", "Move it.")
        is_granted = is_portable_file and not get_protection("read", target)
        if not is_granted and not _can_read(context, target, is_skill=is_skill):
            return _report_denied_read(context, path, target, span, is_skill=is_skill, is_link=is_link)
    text = _read_text(context, path, real_path, span, is_skill=is_skill)
    if violation and text is not INVALID:
        context.add_if_portable(violation.code, span, violation.detail, violation.fix)
    return text


def _read_text(context: ParseContext, path: str, real_path: str, span: Span, *, is_skill: bool) -> Any:
    """Return the normalized text of `real_path`, which may be read, or `INVALID`."""
    if real_path in context.include_texts:
        return context.include_texts[real_path]
    try:
        data = _read_limited(real_path)
        text = normalize_text(data.decode("utf-8"))
    except OSError as error:
        code, reason, fix = "NIKA-FILE-002", error.strerror, "Paths are relative to the workflow's directory."
    except UnicodeError:
        code, reason, fix = "NIKA-FILE-003", "it is not UTF-8", "Save it as UTF-8."
    except ValueError as error:
        code, reason, fix = "NIKA-FILE-003", str(error), "Shorten it."
    else:
        if not is_skill and len(data) > _MAX_PORTABLE_INCLUDE_BYTES:
            detail = f"`{path}` is larger than {_MAX_PORTABLE_INCLUDE_BYTES:,} bytes."
            context.add_if_portable("NIKA-FILE-003", span, detail, "Shorten it.")
        context.include_hashes[real_path] = sha256(data).hexdigest()
        context.include_texts[real_path] = text
        return text
    return context.add(_SKILL_CODE if is_skill else code, span, f"Cannot read `{path}`: {reason}.", fix)


class _Violation(NamedTuple):
    code: str
    detail: str
    fix: str


def _find_portability_violation(
    context: ParseContext, path: str, lexical_path: str, real_path: str
) -> _Violation | None:
    """Return the first of the specification's rules that the `{file:}` at `path` breaks, in its order."""
    segments = path.removeprefix("./").split("/")
    fix = "Write a relative path inside the project, such as `./prompts/brief.md`."
    if "\\" in path or re.match("[A-Za-z][A-Za-z0-9+.-]*:", path) or not all(segments):
        return _Violation(_PATH_CODE, f"`{path}` is not a plain relative path.", fix)
    if any(segment.startswith(".") and segment != ".." for segment in segments):
        return _Violation(_PATH_CODE, f"`{path}` has a segment that starts with a dot.", fix)
    if not lexical_path.startswith(os.path.join(context.source_root, "")):
        detail = f"`{path}` is outside the directory of `nika.yaml` or, without one, of the root workflow."
        return _Violation(_PATH_CODE, detail, fix)
    if context.permits is None or not context.permits.allows_path("read", lexical_path, context.directory):
        code = "NIKA-AUTH-006" if context.permits is None else "NIKA-SEC-004"
        return _Violation(code, f"`{path}` is not in `permits.fs.read`.", f"Add `{path}` there.")
    if real_path != lexical_path:
        return _Violation(_PATH_CODE, f"`{path}` goes through a symbolic link.", "Name the file itself.")
    return None


def _record_required_permit(context: ParseContext, target: str, *, is_skill: bool) -> None:
    """Note that `fs.read` must cover `target`, so that `--infer-permits` lists it."""
    needs_permit = is_skill or context.portable or not (context.is_child or _is_implicitly_readable(context, target))
    if needs_permit and not is_reserved_path("read", target, context.root):
        relative_path = os.path.relpath(target, context.root)
        context.required_read_paths[relative_path if relative_path.startswith("../") else f"./{relative_path}"] = None


def _can_read(context: ParseContext, target: str, *, is_skill: bool) -> bool:
    permits = context.permits
    if not is_skill:
        # A child's own permit is not enough, because its callers may grant less.
        is_permitted = (
            permits is not None and not context.is_child and permits.allows_path("read", target, context.root)
        )
        return is_permitted or _is_implicitly_readable(context, target)
    if permits is None:  # the list form derives the permits that it does not declare
        is_below_workflow = ".." not in _get_relative_segments(context, target)
        return context.is_list_form and is_below_workflow and not get_protection("read", target)
    # A skill's permit may also be relative to the workflow's directory, as its path is.
    return any(permits.allows_path("read", target, base) for base in (context.root, context.directory))


def _is_implicitly_readable(context: ParseContext, target: str) -> bool:
    """Return whether a `{file:}` needs no permit: it is below the workflow, not hidden, and not a credential file."""
    has_dot_segment = any(segment.startswith(".") for segment in _get_relative_segments(context, target))  # `..` too
    return not has_dot_segment and not get_protection("read", target)


def _get_relative_segments(context: ParseContext, target: str) -> list[str]:
    return os.path.relpath(target, context.directory).split(os.sep)


def _report_denied_read(
    context: ParseContext, path: str, target: str, span: Span, *, is_skill: bool, is_link: bool
) -> Any:
    can_add_permit = not is_link and (is_skill or not context.is_child)
    if protection := get_protection("read", target):
        reason = f"{protection.value}, which only a literal `permits.fs.read` entry grants"
        fix = "Name a file that holds no credentials."
    else:
        reason = "outside `permits.fs.read`" if is_skill else "hidden, or outside the workflow's directory"
        fix = "Put the file itself in the workflow's directory."
    if can_add_permit:
        fix = f"Add `{os.path.relpath(target, context.root)}` to `permits.fs.read`."
    code = "NIKA-AUTH-006" if is_skill and context.permits is None else "NIKA-SEC-004"
    return context.add(code, span, f"`{path}` {'links to a file that is' if is_link else 'is'} {reason}.", fix)


def _read_limited(real_path: str) -> bytes:
    if not os.path.isfile(real_path):  # reading a pipe or a device might never end
        raise FileNotFoundError(errno.ENOENT, "there is no such file")
    with open(real_path, "rb") as file:
        data = file.read(MAX_INCLUDE_BYTES + 1)
    if len(data) > MAX_INCLUDE_BYTES:
        raise ValueError(f"it is larger than {MAX_INCLUDE_BYTES >> 20} MiB")
    return data
