"""The ZIP archive of XML parts in which Office and OpenDocument files are stored."""

import io
import posixpath
import zipfile
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from nika.tools.readers.pages import DocumentError

MAX_EXPANDED_BYTES = 512 << 20
ENCRYPTED = "is encrypted. Save a copy without its password"
_ENCRYPTION_FLAG = 1


class Relationship(NamedTuple):
    """A reference from one part to another part or to a URL. `kind` is the last segment of its type."""

    kind: str
    target: str


class Archive:
    """Opens `data`. Raises DocumentError, before anything is decompressed, if it is encrypted or expands too far."""

    def __init__(self, data: bytes) -> None:
        self._zip_file = zipfile.ZipFile(io.BytesIO(data))
        members = self._zip_file.infolist()
        if (size := sum(member.file_size for member in members)) > MAX_EXPANDED_BYTES:
            raise DocumentError(f"expands to {size >> 20:,} MiB, and the limit is {MAX_EXPANDED_BYTES >> 20} MiB")
        self.names = set(self._zip_file.namelist())
        has_encrypted_member = any(member.flag_bits & _ENCRYPTION_FLAG for member in members)
        if has_encrypted_member or b"encryption-data" in self.read_part("META-INF/manifest.xml"):
            raise DocumentError(ENCRYPTED)

    def read_part(self, name: str) -> bytes:
        """Return the content of the part `name`, which is empty if there is none."""
        return self._zip_file.read(name) if name in self.names else b""

    def parse_part(self, name: str) -> Element:
        """Return the root of the XML part `name`, or an empty element if there is none. Names lose their namespace."""
        root = ElementTree.fromstring(self.read_part(name) or b"<empty/>")
        for element in root.iter():
            element.tag = get_local_name(element.tag)
            if element.attrib:
                element.attrib = {_get_attribute_name(key): value for key, value in element.attrib.items()}
        return root

    def read_relationships(self, name: str) -> dict[str, Relationship]:
        """Return the relationships of the part `name` by ID. The name of the package itself is empty."""
        directory, file_name = posixpath.split(name)
        relationships = {}
        for element in self.parse_part(posixpath.join(directory, "_rels", f"{file_name}.rels")):
            target = element.get("Target", "")
            if element.get("TargetMode") != "External":
                target = posixpath.normpath(posixpath.join("/", directory, target)).lstrip("/")
            relationships[element.get("Id", "")] = Relationship(element.get("Type", "").rpartition("/")[2], target)
        return relationships

    def find_related_part(self, name: str, kind: str) -> str:
        """Return the name of the first part of `kind` that the part `name` refers to, or an empty string."""
        return next((entry.target for entry in self.read_relationships(name).values() if entry.kind == kind), "")


def get_local_name(name: str) -> str:
    """Return the XML `name` without its namespace."""
    return name.rpartition("}")[2]


def _get_attribute_name(name: str) -> str:
    """An element may have both `id` and the `r:id` of a relationship."""
    return f"r:{get_local_name(name)}" if "/relationships}" in name else get_local_name(name)


def find_attribute(element: Element | None, path: str, attribute: str = "val") -> str | None:
    """Return `attribute` of the first descendant of `element` at `path`, if there is one."""
    descendant = None if element is None else element.find(path)
    return None if descendant is None else descendant.get(attribute)
