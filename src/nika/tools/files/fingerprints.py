"""Computes the fingerprints of files without blocking the event loop."""

import asyncio
import os

from nika.storage.fingerprints import compute_fingerprint
from nika.tools.offloading import offload_if_large

_MAX_INLINE_PATHS = 16


async def refresh_fingerprints(root: str, previous_fingerprints: dict[str, str]) -> dict[str, str]:
    """Return the current fingerprint of each file or directory.

    Args:
        root: The directory that relative paths start from.
        previous_fingerprints: The last known fingerprint of each path, or "" if there is none.
    """

    def compute_all() -> dict[str, str]:
        return {
            path: compute_fingerprint(os.path.join(root, path), previous)
            for path, previous in previous_fingerprints.items()
        }

    if len(previous_fingerprints) > _MAX_INLINE_PATHS:
        return await asyncio.to_thread(compute_all)
    return await offload_if_large(
        sum(_get_size(os.path.join(root, path)) for path in previous_fingerprints), compute_all
    )


def _get_size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0
