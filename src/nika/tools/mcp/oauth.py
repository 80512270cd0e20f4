"""OAuth sign-ins to remote MCP servers. The SDK runs the protocol, and refreshes tokens safely across processes.

Each server URL has a token store outside every project, so a project that declares another URL gets no token. The store
is encrypted with a key in the system keyring. On a machine with no keyring it is a file that only its owner can read.
A run never opens a browser.
"""

import asyncio
import secrets
import shutil
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

import httpx2
from mcp.client.oauth import (
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    UserAuth,
    authorize_in_browser,
)

from nika.errors import NikaError
from nika.project.user_state import get_user_state_directory

_KEYRING_SERVICE = "nika-mcp-oauth"
_ENCRYPTED_MARKER = "encrypted"  # an empty file, present if the store's key is in the keyring


class SignIn:
    """The stored sign-in to the server `name`, whose URL is `url`."""

    def __init__(self, name: str, url: str) -> None:
        self._name, self._url = name, url
        self.directory = Path(get_user_state_directory(), "oauth", sha256(url.encode()).hexdigest())

    @property
    def exists(self) -> bool:
        return self.directory.exists()

    @property
    def is_encrypted(self) -> bool:
        return (self.directory / _ENCRYPTED_MARKER).exists()

    async def create(self) -> None:
        """Authorize in the user's browser, and store the tokens. A failure keeps any earlier sign-in.

        Raises:
            NikaError: NIKA-MCP-001, if the server cannot be reached or the user is not authorized.
        """
        key = await asyncio.to_thread(self._read_key) if self.is_encrypted else None
        key = key or await asyncio.to_thread(self._create_key)
        pending_directory = self.directory.with_suffix(f".{secrets.token_hex(4)}")
        pending_directory.mkdir(mode=0o700, parents=True)
        try:
            await authorize_in_browser(self._build_auth(pending_directory, key))
            if key:
                (pending_directory / _ENCRYPTED_MARKER).touch()
            shutil.rmtree(self.directory, ignore_errors=True)
            pending_directory.rename(self.directory)
        except OAuthError as error:
            raise self._convert_error(error) from None
        finally:
            shutil.rmtree(pending_directory, ignore_errors=True)

    async def delete(self) -> bool:
        """Delete the tokens, and return whether the authorization server also revoked them."""
        try:
            return await (await self.load_auth()).delete_tokens()
        except NikaError, OAuthError:
            return False
        finally:
            shutil.rmtree(self.directory)

    async def load_auth(self) -> UserAuth:
        """Return the authentication for HTTP requests. Raises NIKA-MCP-001 if the keyring does not give its key."""
        key = await asyncio.to_thread(self._read_key) if self.is_encrypted else None
        if self.is_encrypted and key is None:
            raise NikaError(
                "NIKA-MCP-001",
                f"the sign-in to the MCP server `{self._name}` is encrypted, and the system keyring did not give its "
                f"key. Unlock the keyring, or run `nika login {self._name}` in this session.",
            )
        return self._build_auth(self.directory, key)

    def _build_auth(self, directory: Path, key: str | None) -> UserAuth:
        return OAuthApp("Nika", store=FileOAuthStore(directory, encryption_key=key)).auth(self._url, user_id="local")

    def _read_key(self) -> str | None:
        import keyring

        try:
            return keyring.get_password(_KEYRING_SERVICE, self.directory.name)
        except keyring.errors.KeyringError:
            return None

    def _create_key(self) -> str | None:
        """Store a new key in the keyring and return it, or return None if no keyring keeps it."""
        import keyring

        try:
            keyring.set_password(_KEYRING_SERVICE, self.directory.name, secrets.token_hex(32))
        except keyring.errors.KeyringError:
            return None
        return self._read_key()

    def _convert_error(self, error: OAuthError) -> NikaError:
        message = f"the sign-in to the MCP server `{self._name}` failed: {str(error).rstrip('.')}."
        if isinstance(error, PreRegistrationRequiredError):
            message = (
                f"the MCP server `{self._name}` does not let clients register themselves, so `nika login` cannot sign "
                "in. Put a token in the `headers` of its entry."
            )
        return NikaError("NIKA-MCP-001", message, transient=isinstance(error, OAuthUnavailableError))


class TokenRegistrar:
    """An HTTP request hook that registers each token as a secret before it is sent, so that no trace can hold it."""

    def __init__(self, auth: UserAuth, register_secret: Callable[[str], None]) -> None:
        self._auth, self._register_secret = auth, register_secret
        self._last_token = ""

    async def __call__(self, request: httpx2.Request) -> None:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if token and token != self._last_token:
            self._last_token = token
            self._register_secret(token)
            tokens = await self._auth.get_tokens()
            if tokens and tokens.refresh_token:
                self._register_secret(tokens.refresh_token)
