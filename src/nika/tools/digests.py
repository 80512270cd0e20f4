"""nika:hash: digests and Ed25519 signatures. No error message includes a key."""

import hashlib
import re
from base64 import b64decode, b64encode
from typing import Any

from nika.catalog.tools.hashing import HASH_ERROR_CODE, decode_content
from nika.errors import NikaError
from nika.language.templates import format_as_text
from nika.language.values import Bytes
from nika.tools.context import ToolContext
from nika.tools.offloading import offload_if_large


async def run_hash(args: dict[str, Any], context: ToolContext) -> str | bool:
    """Hash, sign or verify `content`, according to `op`. Returns the encoded bytes, or a boolean for `verify`."""
    data, encoding, algorithm = _get_content_bytes(args), args.get("encoding", "hex"), args.get("algo", "blake3")
    match args.get("op", "hash"):
        case "verify":
            return await offload_if_large(
                len(data), _verify_signature, _parse_key(args, "public_key"), args["signature"], encoding, data
            )
        case "sign":
            raw_bytes = await offload_if_large(len(data), _parse_key(args, "key").sign, data)
        case _:
            raw_bytes = await offload_if_large(len(data), _compute_digest, algorithm, data)
    prefix = {"sri": f"{algorithm}-", "oci": f"{algorithm}:"}.get(encoding, "")
    return prefix + (raw_bytes.hex() if encoding in ("hex", "oci") else b64encode(raw_bytes).decode())


def _get_content_bytes(args: dict[str, Any]) -> bytes:
    content, content_encoding = args["content"], args.get("content_encoding")
    if isinstance(content, Bytes) and content_encoding != "hex":  # the specification writes a binary read as base64
        return content.data
    if content_encoding is None:
        return format_as_text(content).encode()
    try:
        return decode_content(content, content_encoding)
    except ValueError as error:
        raise NikaError(HASH_ERROR_CODE, str(error)) from None


def _compute_digest(algorithm: str, data: bytes) -> bytes:
    if algorithm == "blake3":
        from blake3 import blake3

        return blake3(data).digest()
    return hashlib.new(algorithm, data).digest()


def _decode_bytes(text: str, encoding: str) -> bytes:
    return bytes.fromhex(text) if encoding == "hex" else b64decode("".join(text.split()), validate=True)


def _verify_signature(key: Any, signature: str, encoding: str, data: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature

    try:
        key.verify(_decode_bytes(signature, encoding), data)
    except InvalidSignature, ValueError:
        return False
    return True


def _parse_key(args: dict[str, Any], name: str) -> Any:
    """Parse the Ed25519 key in `args[name]`, where `name` is `key` (private) or `public_key`."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

    text, is_private = args[name].strip(), name == "key"
    key: object
    try:
        if text.startswith(("ssh-", "-----BEGIN OPENSSH")):
            key = (
                serialization.load_ssh_private_key(text.encode(), None)
                if is_private
                else serialization.load_ssh_public_key(text.encode())
            )
        elif text.startswith("-----"):
            key = (
                serialization.load_pem_private_key(text.encode(), None)
                if is_private
                else serialization.load_pem_public_key(text.encode())
            )
        elif len(raw_bytes := _decode_bytes(text, "hex" if re.fullmatch("[0-9A-Fa-f]+", text) else "base64")) == 32:
            key = (
                Ed25519PrivateKey.from_private_bytes(raw_bytes)
                if is_private
                else Ed25519PublicKey.from_public_bytes(raw_bytes)
            )
        else:
            key = (
                serialization.load_der_private_key(raw_bytes, None)
                if is_private
                else serialization.load_der_public_key(raw_bytes)
            )
    except ValueError, TypeError, UnsupportedAlgorithm:
        key = None
    if not isinstance(key, Ed25519PrivateKey | Ed25519PublicKey):
        raise NikaError(
            HASH_ERROR_CODE,
            f"`{name}` is not an Ed25519 {'private key without a passphrase' if is_private else 'public key'}. "
            "Give it as PEM or OpenSSH text, or as its 32 bytes or its DER form in hex or base64",
        )
    return key
