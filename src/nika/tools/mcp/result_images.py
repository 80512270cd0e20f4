"""Separates the binary parts of a tool's result from its text, for a model."""

from binascii import b2a_base64
from typing import Any

from nika.language.values import Bytes
from nika.models.messages import Image
from nika.tools.images import MAX_IMAGE_BYTES, detect_image_type


def split_images(value: Any) -> tuple[Any, tuple[Image, ...]]:
    """Return `value` with a placeholder for each binary part, and the parts that are images, in order.

    A list that then holds only text becomes one string, as an MCP result of several text blocks does.
    """
    images: list[Image] = []

    def replace_binary(part: Any) -> Any:
        if not isinstance(part, Bytes):
            return part
        media_type = detect_image_type(part.data)
        if media_type is None or len(part.data) > MAX_IMAGE_BYTES:
            return f"[{media_type or 'binary data'} of {len(part.data):,} bytes, which cannot be shown]"
        images.append(Image(media_type=media_type, base64=b2a_base64(part.data, newline=False).decode()))
        return f"[image {len(images)}: {media_type}]"

    if not isinstance(value, list) or not any(isinstance(part, Bytes) for part in value):
        return replace_binary(value), tuple(images)
    parts = [replace_binary(part) for part in value]
    return "\n".join(parts) if all(isinstance(part, str) for part in parts) else parts, tuple(images)
