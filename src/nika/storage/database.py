"""The SQLite databases in `.nika/`, which several processes share."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nika.errors import UsageError
from nika.storage.locks import lock_file

_BUSY_TIMEOUT_SECONDS = 30


def open_database(path: str, migrations: Sequence[Sequence[str]], *, is_durable: bool = True) -> sqlite3.Connection:
    """Open or create the database at `path`, in autocommit mode.

    Any thread may use the connection, but only one at a time.

    Args:
        path: The file. Its directory must exist.
        migrations: For each version of the schema, the statements that produce it from the previous version. A release
            only appends to this list.
        is_durable: Whether a commit is on disk when it returns. Otherwise it survives only the death of the process.

    Raises:
        UsageError: The file is damaged or cannot be written, or a later release has changed its schema.
    """
    try:
        # Two connections that both switch a new file to WAL mode fail at once, regardless of the busy timeout.
        with lock_file(f"{path}.lock", create=True, wait=True):
            connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, autocommit=True, check_same_thread=False)
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute(f"PRAGMA synchronous = {'FULL' if is_durable else 'NORMAL'}")
                _migrate_schema(connection, path, migrations)
            except BaseException:
                connection.close()
                raise
    except (sqlite3.Error, OSError) as error:
        raise UsageError("NIKA-USAGE-002", f"cannot open the database {path}: {error}.") from None
    return connection


@contextmanager
def write_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Hold the database's write lock during the block. Commit at its end, or roll back if it raises."""
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


def _migrate_schema(connection: sqlite3.Connection, path: str, migrations: Sequence[Sequence[str]]) -> None:
    (stored_version,) = connection.execute("PRAGMA user_version").fetchone()
    if stored_version > len(migrations):
        raise UsageError("NIKA-USAGE-002", f"a later release of nika-py wrote {path}. Upgrade to read it.")
    for version, statements in enumerate(migrations[stored_version:], stored_version + 1):
        with write_transaction(connection):
            for statement in statements:
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {version}")
