"""One file for each effect, in the project directory, so that no two activities both execute it.

The server abandons an activity after an outage of its own, or when the run continues as new. The worker keeps
executing the effect, and the next activity waits for the result in this file. The file is

- absent until a worker acquires the effect, which only one can;
- empty while that worker executes it, with a modification time that serves as its heartbeat;
- `stop` once the run no longer needs the effect;
- the result, as JSON, at the end.
"""

import asyncio
import os
import time
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import msgspec

from nika.storage.layout import sync_directory
from nika.temporal.messages import PayloadRef
from nika.temporal.payloads import PayloadStore

RENEWAL_INTERVAL_SECONDS = 0.5
_EXPIRY_SECONDS = 5.0


class ClaimStatus(Enum):
    ACQUIRED = auto()  # by the caller
    TAKEN = auto()  # by another activity, or revoked
    UNCLAIMED = auto()


def acquire_claims(payloads: PayloadStore, effect_ids: list[int], max_count: int) -> list[ClaimStatus]:
    """Durably claim the first `max_count` unclaimed effects of `effect_ids`, and return the status of each."""
    os.stat(payloads.directory)  # a worker that cannot see the directory must not conclude that a claim is absent
    statuses, acquired_count = [], 0
    for effect_id in effect_ids:
        claim = EffectClaim(payloads, effect_id)
        if acquired_count < max_count and claim.create():
            acquired_count += 1
            statuses.append(ClaimStatus.ACQUIRED)
        else:
            statuses.append(ClaimStatus.TAKEN if claim.exists() else ClaimStatus.UNCLAIMED)
    if acquired_count:
        sync_directory(payloads.directory)
    return statuses


class EffectClaim:
    """The claim file of the effect `effect_id`."""

    def __init__(self, payloads: PayloadStore, effect_id: int) -> None:
        self._path = Path(f"{payloads.directory}/effect-{effect_id}")

    def exists(self) -> bool:
        return self._path.exists()

    def create(self) -> bool:
        """Create the file. Return False if the effect was claimed or revoked before."""
        try:
            self._path.touch(0o600, exist_ok=False)
        except FileExistsError:
            return False
        return True

    def renew(self) -> bool:
        """Update the heartbeat, and return whether the run still needs the effect."""
        try:
            os.utime(self._path)
            return not self._path.stat().st_size
        except OSError as error:
            return not isinstance(error, FileNotFoundError)

    def revoke(self) -> None:
        """Tell any worker to stop the effect, or not to start it, unless it has a result."""
        with suppress(OSError), self._path.open("ab") as file:
            if not file.tell():
                file.write(b"stop")

    def write_result(self, result: PayloadRef | None) -> None:
        with suppress(OSError):
            self._path.write_bytes(msgspec.json.encode(result))

    async def wait_for_result(self) -> PayloadRef | None:
        """Return the result of the worker that holds the claim, or None if its claim expires without one."""
        with suppress(OSError):
            while True:
                with self._path.open("rb") as file, suppress(msgspec.DecodeError):
                    renewed_at = os.fstat(file.fileno()).st_mtime
                    result: PayloadRef | None = msgspec.json.decode(file.read(), type=PayloadRef | None)
                    return result
                if time.time() - renewed_at > _EXPIRY_SECONDS:
                    break
                await asyncio.sleep(RENEWAL_INTERVAL_SECONDS / 2)
        return None
