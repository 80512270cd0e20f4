"""The declaration of `nika:hash`, and the decoding of its `content`."""

from binascii import a2b_base64, a2b_hex
from collections.abc import Iterable

from nika.catalog.tools.declaration import (
    UNKNOWN_VALUE,
    Args,
    ArgumentError,
    Tool,
    declare_any,
    declare_enum,
    declare_object,
    declare_parameter,
    validate_mode_arguments,
)

HASH_ERROR_CODE = "NIKA-BUILTIN-HASH-001"

_OPERATIONS = {"hash": "algo? content_encoding?", "sign": "key", "verify": "public_key signature"}
_ALGORITHMS_BY_ENCODING = {"sri": ("sha256", "sha384", "sha512"), "oci": ("sha256", "sha512", "blake3")}


def decode_content(content: object, content_encoding: str) -> bytes:
    """Return the bytes that `content` holds in `content_encoding`. Raises ValueError, which names no content."""
    match content:
        case {"bytes_base64": str(text), "len": int(length), **other_keys} if (
            content_encoding == "base64" and not other_keys and not isinstance(length, bool)
        ):
            data = decode_content(text, content_encoding)
            if len(data) != length:
                raise ValueError(f"`content.len` is {length}, but `content.bytes_base64` holds {len(data)} bytes")
            return data
        case str(text):
            try:
                return a2b_hex(text) if content_encoding == "hex" else a2b_base64(text, strict_mode=True)
            except ValueError as error:
                raise ValueError(f"`content` is not valid {content_encoding}: {error}") from None
    raise ValueError(f"with `content_encoding: {content_encoding}`, `content` must be a string in that encoding")


def _validate_hash(args: Args) -> Iterable[ArgumentError]:
    yield from validate_mode_arguments(args, "op", "hash", _OPERATIONS, HASH_ERROR_CODE)
    if args["content"] is None:
        message = "`content` is null, which usually means that a field is missing"
        yield ArgumentError(HASH_ERROR_CODE, message, "content")
    else:
        yield from _validate_encoded_content(args["content"], args.get("content_encoding"))
    encoding, algorithm = args.get("encoding", "hex"), args.get("algo", "blake3")
    if algorithms := _ALGORITHMS_BY_ENCODING.get(encoding):
        if args.get("op") in ("sign", "verify"):
            yield ArgumentError(HASH_ERROR_CODE, f"`encoding: {encoding}` goes with `op: hash`", "encoding")
        elif algorithm not in (*algorithms, UNKNOWN_VALUE):
            message = f"`encoding: {encoding}` needs `algo` to be one of {', '.join(algorithms)}; not {algorithm}"
            yield ArgumentError(HASH_ERROR_CODE, message, "encoding")


def _validate_encoded_content(content: object, content_encoding: object) -> Iterable[ArgumentError]:
    if not isinstance(content_encoding, str) or not isinstance(content, str | int | float | list | dict):
        return  # no encoding, an unknown value, or binary data
    if content_encoding == "base64" and isinstance(content, dict) and content.keys() == {"bytes_base64", "len"}:
        if content["bytes_base64"] is UNKNOWN_VALUE:
            return
        if content["len"] is UNKNOWN_VALUE:
            content = content["bytes_base64"]
    try:
        decode_content(content, content_encoding)
    except ValueError as error:
        yield ArgumentError(HASH_ERROR_CODE, str(error), "content")


HASH_TOOL = Tool(
    name="nika:hash",
    description="Hash content, or sign it or verify its signature with Ed25519.",
    parameters=declare_object(
        "content",
        content={
            **declare_any("Text or bytes. Any other value but null counts as its compact JSON, with sorted keys."),
            "examples": [""],
        },
        content_encoding=declare_enum("base64 hex", "`hash`: decode `content` first, and hash its bytes."),
        op=declare_enum(" ".join(_OPERATIONS), "The operation.", default="hash"),
        algo=declare_enum("blake3 sha256 sha384 sha512", "`hash`: the function.", default="blake3"),
        encoding=declare_enum(
            "hex base64 sri oci",
            "How the digest or signature is written. `sri` gives `ALGO-BASE64`, and `oci` gives `ALGO:HEX`.",
            default="hex",
        ),
        key=declare_parameter("string", "`sign`: the private key, which must be `${{ secrets.NAME }}`."),
        public_key=declare_parameter("string", "`verify`: the public key."),
        signature=declare_parameter("string", "`verify`: the signature."),
    ),
    returns="the digest or the signature; for `verify`, a boolean",
    implementation="nika.tools.digests:run_hash",
    needs_permit=False,
    find_argument_errors=_validate_hash,
    invalid_argument_code=HASH_ERROR_CODE,
)
