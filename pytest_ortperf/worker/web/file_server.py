"""A loopback server for the files of one measurement, and for no others."""

from __future__ import annotations

import contextlib
import secrets
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

_CONTENT_TYPES = {".html": "text/html", ".mjs": "text/javascript", ".wasm": "application/wasm"}
_HEADERS = {
    # Threads and a fine timer need cross-origin isolation.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Content-Security-Policy": "default-src 'self' blob:; script-src 'self' blob: 'unsafe-eval'",
    "Cache-Control": "no-store",
}


class FileServer(ThreadingHTTPServer):
    """Serves only what was added to it, and only under a secret path, since other users can reach the port too."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self._secret = secrets.token_urlsafe(24)
        self.files: dict[str, Path | bytes] = {}  # These are kept by the path in their address.
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add(self, name: str, content: Path | bytes) -> str:
        """Serve a file or some bytes under that name, and return the address."""
        path = f"/{self._secret}/{name}"
        self.files[path] = content
        return f"http://127.0.0.1:{self.server_port}{path}"

    def remove(self, folder: str) -> None:
        for path in list(self.files):
            if path.startswith(f"/{self._secret}/{folder}/"):
                del self.files[path]


class _Handler(BaseHTTPRequestHandler):
    server: FileServer

    def do_GET(self) -> None:
        content = self.server.files.get(self.path)
        if content is None:
            self.send_error(404)
            return
        length = len(content) if isinstance(content, bytes) else content.stat().st_size
        self.send_response(200)
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.send_header("Content-Type", _CONTENT_TYPES.get(Path(self.path).suffix, "application/octet-stream"))
        self.send_header("Content-Length", str(length))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            if isinstance(content, bytes):
                self.wfile.write(content)
            else:
                with content.open("rb") as stream:
                    shutil.copyfileobj(stream, self.wfile, 2**20)

    def log_message(self, *_: Any) -> None:
        """Log nothing, since this process's output is shown to the user when it fails."""
