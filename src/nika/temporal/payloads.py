"""The files of a run on a cluster, in `.nika/traces/RUN.blobs/temporal/`, and the encoding of its payloads.

Small data travels through the server, encrypted with a key that only this directory holds. Large data stays here as a
blob. The directory is deleted when the run ends, after which the server's history cannot be decrypted.
"""

import os
import shutil
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from nika.errors import UsageError
from nika.language.values import from_stored_json, to_stored_json
from nika.security.secrets import Secrets
from nika.storage.atomic import write_atomically
from nika.storage.blobs import read_blob
from nika.temporal.messages import PayloadRef
from nika.trace.blob_directories import get_blob_directory
from nika.trace.store import REMOTE_MARKER_SUFFIX, TraceStore

_MAX_INLINE_BYTES = 6000
_KEY_BITS = 256
_NONCE_BYTES = 12


class PayloadStore:
    """The files of the run `run_id`. Every worker reaches them at the same path."""

    def __init__(self, project_root: str, run_id: str) -> None:
        self.trace_store = TraceStore(project_root)
        self.trace_path = self.trace_store.get_trace_path(run_id)
        self.marker_path = self.trace_path + REMOTE_MARKER_SUFFIX
        self.trace_blob_directory = get_blob_directory(self.trace_path)
        self.directory = f"{self.trace_blob_directory}/temporal"
        self._key_path = f"{self.directory}/key"

    def create_directory(self) -> None:
        """Create the directory, and the run's encryption key."""
        self.trace_store.ensure_directory("traces")
        for directory in (self.trace_blob_directory, self.directory):
            os.mkdir(directory, mode=0o700)
        write_atomically(self._key_path, AESGCM.generate_key(_KEY_BITS), mode=0o600)

    def remove_files(self) -> None:
        """Delete the directory and the marker. Until the Temporal workflow has closed, a replay may need them."""
        shutil.rmtree(self.directory, ignore_errors=True)
        with suppress(OSError):
            os.rmdir(self.trace_blob_directory)
        with suppress(FileNotFoundError):
            os.unlink(self.marker_path)

    def write_blob(self, data: bytes) -> str:
        """Store `data` in the run's directory, and return its name. Workers may do so at once."""
        name = sha256(data).hexdigest()
        if not os.path.exists(path := f"{self.directory}/{name}"):
            write_atomically(path, data, mode=0o600)
        return name

    def read_blob(self, name: str) -> bytes:
        """Return the data of a blob, or raise UsageError if it is unreadable or was modified."""
        try:
            return read_blob(self.directory, name)
        except OSError as error:
            raise self.build_access_error(error) from None
        except ValueError:
            raise _build_modified_error(f"{self.directory}/{name}") from None

    def build_access_error(self, error: OSError) -> UsageError:
        return UsageError(
            "NIKA-TEMPORAL-003",
            f"the worker on {os.uname().nodename} cannot use the project directory {self.trace_store.root} "
            f"({error.strerror}). Every worker needs it at that path, and must run as the user who owns its `.nika`.",
        )

    def store_bytes(self, data: bytes) -> PayloadRef:
        """Return a reference to `data` that is safe to send through the server."""
        if len(data) > _MAX_INLINE_BYTES:
            return PayloadRef(blob_name=self.write_blob(data))
        nonce = os.urandom(_NONCE_BYTES)  # safe in a workflow: a replay does not compare the inputs of activities
        return PayloadRef(ciphertext=nonce + self._cipher.encrypt(nonce, data, None))

    def load_bytes(self, payload: PayloadRef) -> bytes:
        """Return the data of `payload`, or raise UsageError if the run's files are unreadable or were modified."""
        if payload.blob_name:
            return self.read_blob(payload.blob_name)
        if not payload.ciphertext:
            return payload.plaintext.encode()
        try:
            return self._cipher.decrypt(payload.ciphertext[:_NONCE_BYTES], payload.ciphertext[_NONCE_BYTES:], None)
        except InvalidTag:
            raise _build_modified_error(self._key_path) from None

    def store_value(self, value: Any, secrets: Secrets) -> PayloadRef:
        """Store the JSON of `value`, with each secret replaced by its token."""
        return self.store_bytes(to_stored_json(secrets.tokenize_secrets(from_stored_json(to_stored_json(value)))))

    def load_value(self, payload: PayloadRef, secrets: Secrets) -> Any:
        """Return the JSON data that `store_value` stored, with its secrets restored."""
        return secrets.detokenize_secrets(from_stored_json(self.load_bytes(payload)))

    @cached_property
    def _cipher(self) -> AESGCM:
        try:
            return AESGCM(Path(self._key_path).read_bytes())
        except OSError as error:
            raise self.build_access_error(error) from None
        except ValueError:
            raise _build_modified_error(self._key_path) from None


def _build_modified_error(path: str) -> UsageError:
    return UsageError("NIKA-TEMPORAL-004", f"{path} was changed while the run needed it.")
