"""The API and the webhook that `nika try poll-api` talks to. They are on loopback, and last as long as the command."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any, override

from nika.cli.findings import sanitize_text

_PAGES_BY_PATH = {
    "/items?cursor=": {
        "items": [{"id": 1, "text": "Setting up took two minutes."}, {"id": 2, "text": "Export does nothing."}],
        "next_cursor": "second",
    },
    "/items?cursor=second": {  # it repeats an item, as a page does when the list has shifted
        "items": [{"id": 2, "text": "Export does nothing."}, {"id": 3, "text": "Search ignores accents."}],
        "next_cursor": None,
    },
}


@contextmanager
def serve_sample_api() -> Iterator[dict[str, str]]:
    """Serve during the block, and yield the workflow's inputs. Afterwards, print what the webhook received."""
    messages: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self._send_json(_PAGES_BY_PATH.get(self.path, {"items": []}))

        def do_POST(self) -> None:
            messages.append(json.loads(self.rfile.read(int(self.headers["content-length"])))["message"])
            self._send_json({})

        def _send_json(self, body: object) -> None:
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        @override
        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        print(f"A sample API runs at {url} until this command ends. Its two pages share an item.", file=sys.stderr)
        try:
            yield {"api": f"{url}/items", "webhook": f"{url}/summaries"}
        finally:
            server.shutdown()
    for message in messages:
        print(f"The webhook received: {sanitize_text(message)}", file=sys.stderr)
