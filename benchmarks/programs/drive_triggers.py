"""Starts `nika serve` in the working directory, applies a load to its triggers, and prints the measurements as JSON.

drive_triggers.py burst RATE SECONDS    signed deliveries to the trigger `hook`; then the server is killed
drive_triggers.py idle SECONDS          no request; the server's CPU time is read from /proc
"""

import asyncio
import hmac
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

NIKA_EXECUTABLE = str(Path(sys.executable).with_name("nika"))
SECRET = b"for-the-benchmark"
CONNECTION_COUNT = 64
PADDING = "x" * 8000  # GitHub's `issues` events are about this long
WARM_UP_SECONDS = 3


def build_request(index: int) -> bytes:
    body = json.dumps({"action": "opened", "issue": {"title": f"issue {index}", "body": PADDING}}).encode()
    head = (
        f"POST /hooks/hook HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\nX-GitHub-Delivery: {index}\r\n"
        f"X-Hub-Signature-256: sha256={hmac.new(SECRET, body, 'sha256').hexdigest()}\r\n\r\n"
    )
    return head.encode() + body


async def send_burst(port: int, rate: int, seconds: int) -> dict[str, float]:
    """Latency counts from the time at which a request was due, so a stalled server cannot slow the load down."""
    indexes, latencies = iter(range(rate * seconds)), []
    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(CONNECTION_COUNT)]
    started_at = time.monotonic()

    async def send_requests(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for index in indexes:
            request, due_at = build_request(index), started_at + index / rate
            await asyncio.sleep(due_at - time.monotonic())
            writer.write(request)
            if (await reader.readuntil(b"}")).startswith(b"HTTP/1.1 202"):
                latencies.append(time.monotonic() - due_at)
        writer.close()

    await asyncio.gather(*(send_requests(*connection) for connection in connections))
    latencies.sort()
    return {
        "accepted_count": len(latencies),
        "seconds": time.monotonic() - started_at,
        "median_seconds": latencies[len(latencies) // 2],
        "p99_seconds": latencies[len(latencies) * 99 // 100],
    }


def read_cpu_seconds(process_id: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process_id}/task").glob("*/schedstat")) / 1e9


def main(mode: str, *arguments: str) -> None:
    environment = {**os.environ, "HOOK_SECRET": SECRET.decode(), "NIKA_TRUST": "1"}
    with subprocess.Popen([NIKA_EXECUTABLE, "serve", "--port", "0"], env=environment, stdout=subprocess.PIPE) as server:
        try:
            port = urlsplit(server.stdout.readline().decode()).port
            time.sleep(WARM_UP_SECONDS)
            initial_cpu_seconds, started_at = read_cpu_seconds(server.pid), time.monotonic()
            if mode == "burst":
                report = asyncio.run(send_burst(port, *map(int, arguments)))
            else:
                time.sleep(int(arguments[0]))
                report = {}
            report["cpu_fraction"] = (read_cpu_seconds(server.pid) - initial_cpu_seconds) / (
                time.monotonic() - started_at
            )
        finally:
            server.kill()
    print(json.dumps(report))


main(*sys.argv[1:])
