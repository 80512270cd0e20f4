"""Paths that only a literal permit grants: credential files, and the git settings that run code.

Classification is by name alone, so that `nika check`, the file tools and the sandbox agree without reading a file.
It ignores case, as some file systems do.
"""

import re
from enum import Enum
from typing import Literal

Access = Literal["read", "write"]

# Package managers fill these with published files.
DEPENDENCY_DIRECTORIES = frozenset(("node_modules", "site-packages", "dist-packages"))

_CREDENTIAL_NAMES = frozenset((".netrc", "_netrc", ".npmrc", ".pypirc", ".git-credentials"))
_ENVIRONMENT_PREFIXES = (".env.", ".env-", ".envrc.")
_ENVIRONMENT_SUFFIXES = (".env", ".envrc")
_TEMPLATE_WORDS = frozenset(("example", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"))
_GO_DEFAULTS_NAME = "go.env"  # part of every Go installation
_KEY_EXTENSIONS = (".pem", ".key", ".p8", ".p12", ".pfx", ".ppk", ".jks", ".keystore")
_SSH_KEY_PREFIXES = ("id_", "ssh_host_")
_SSH_KEY_PATTERN = r"(id|ssh_host)_(rsa|dsa|ecdsa|ed25519)([_-][\w-]*)?(\.(bak|old|orig))?"
_SSH_PUBLIC_PREFIXES = ("config", "known_hosts", "authorized_keys", "allowed_signers")
_PUBLIC_KEY_WORDS = frozenset(("pub", "public", "pubkey", "publickey"))
_CERTIFICATE_WORDS = frozenset(
    ("ca", "cacert", "cacerts", "cert", "certs", "certificate", "certificates", "chain", "fullchain", "crt", "csr")
)
# `commondir` redirects git to another directory's settings, and so does `.git` when it is a file or a link.
_GIT_SETTING_PATTERN = r"(?s)/\.git/((modules|worktrees)/.+/)?(hooks(/.*)?|config|config\.worktree|commondir)\Z"
_GIT_DIRECTORY_PATTERN = r"(?si)/\.git(/(modules|worktrees)(/.*)?)?\Z"


class Protection(Enum):
    """Why wildcards do not grant a path. The value is a noun phrase for messages."""

    CREDENTIAL = "a credential file"
    GIT_SETTING = "a git setting that can run code"


def get_protection(access: Access, path: str, *, is_directory: bool = False) -> Protection | None:
    """Return why only a literal permit grants `access` to the normalized absolute `path`, or None.

    With `is_directory`, names that are sensitive only as files pass: `.git`, or a virtual environment named `.env`.
    """
    path = path.lower()
    directory, _, name = path.rpartition("/")
    if not is_directory and _is_credential(directory, name):
        return Protection.CREDENTIAL
    if access == "read" or "/.git" not in path:
        return None
    is_git_redirect = name == ".git" and not is_directory
    return Protection.GIT_SETTING if is_git_redirect or re.search(_GIT_SETTING_PATTERN, path) else None


def can_be_git_directory(path: str) -> bool:
    """Whether git could take settings from a directory at `path`, so that no link or prepared one may be put there."""
    return re.search(_GIT_DIRECTORY_PATTERN, path) is not None


def has_key_extension(path: str) -> bool:
    """Whether `path` has an extension that private keys share with certificates and public keys."""
    return path.lower().endswith(_KEY_EXTENSIONS)


def _is_credential(directory: str, name: str) -> bool:
    if name in _CREDENTIAL_NAMES:
        return True
    if name.startswith(_ENVIRONMENT_PREFIXES) or name.endswith(_ENVIRONMENT_SUFFIXES):
        return not _has_template_name(name) and name != _GO_DEFAULTS_NAME
    if name == "credentials" and directory.endswith("/.aws"):
        return True
    if name.startswith("oauth.sqlite3") and "/nika/oauth/" in directory:  # the tokens of `nika login`
        return True
    if name.endswith(_KEY_EXTENSIONS):
        return not _has_public_name(name) and DEPENDENCY_DIRECTORIES.isdisjoint(directory.split("/"))
    if directory.endswith("/.ssh"):
        return not name.endswith(".pub") and not name.startswith(_SSH_PUBLIC_PREFIXES)
    return name.startswith(_SSH_KEY_PREFIXES) and re.fullmatch(_SSH_KEY_PATTERN, name) is not None


def _has_template_name(name: str) -> bool:
    """Whether an environment file is named as a template: `.env.example`, `.env-sample` or `example.env`."""
    last_word = re.split("[._-]", name.removesuffix(".env"))[-1]
    return last_word in _TEMPLATE_WORDS


def _has_public_name(name: str) -> bool:
    """Whether a `.pem` or `.key` file is named as a public key (`jwt.pub.key`) or a certificate (`fullchain.pem`)."""
    if "priv" in name or not name.endswith((".pem", ".key")):
        return False
    words = re.findall("[a-z]+", name)
    is_certificate = "key" not in name and not _CERTIFICATE_WORDS.isdisjoint(words)
    return is_certificate or not _PUBLIC_KEY_WORDS.isdisjoint(words)
