"""The skeletons and mixed-script detection of Unicode Technical Standard 39."""

from functools import cache
from unicodedata import normalize

import regex
from confusable_homoglyphs import categories, confusables  # type: ignore[import-untyped]

UNICODE_VERSION = "15.1.0"  # of the data in confusable-homoglyphs 3.3

_IGNORABLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_LEFT_TO_RIGHT_MARK = "\u200e"
# Section 5.1: each of these writing systems uses several scripts.
_WRITING_SYSTEMS = (("HAN", "HIRAGANA", "KATAKANA"), ("HAN", "HANGUL"), ("HAN", "BOPOMOFO"))


@cache
def _load_prototypes() -> dict[int, str]:
    """Return the translation table from each confusable character to its prototype.

    The library stores each mapping in both directions, in the order of confusables.txt. So a source has one entry,
    and the first source of a prototype precedes it.
    """
    table: dict[int, str] = {}
    prototypes: set[str] = set()
    for source, entries in confusables.confusables_data.items():
        character = source.strip(_LEFT_TO_RIGHT_MARK)
        if len(entries) == 1 and len(character) == 1 and source not in prototypes:
            prototypes.add(entries[0]["c"])
            table[ord(character)] = entries[0]["c"].strip(_LEFT_TO_RIGHT_MARK)
    return table


def compute_skeleton(text: str) -> str:
    """Return a key that is equal for strings that look alike."""
    return normalize("NFD", _IGNORABLE.sub("", normalize("NFD", text)).translate(_load_prototypes()))


def is_mixed_script(label: str) -> bool:
    """Return whether no single script or writing system has every character of `label`."""
    if label.isascii():
        return False
    scripts = [(name,) for name in categories.categories_data["iso_15924_aliases"]]
    return not any(_compile_script_pattern(names).fullmatch(label) for names in (*scripts, *_WRITING_SYSTEMS))


@cache
def _compile_script_pattern(script_names: tuple[str, ...]) -> regex.Pattern[str]:
    properties = "".join(rf"\p{{Script_Extensions={name}}}" for name in ("COMMON", "INHERITED", *script_names))
    return regex.compile(f"[{properties}]*")
