"""A loopback server for the files of one measurement, and for no others."""

from __future__ import annotations

import contextlib
import secrets
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

_TYPES = {".html": "text/html", ".mjs": "text/javascript", ".wasm": "application/wasm"}
_HEADERS = {
    # Threads and a fine timer need cross-origin isolation.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Content-Security-Policy": "default-src 'self' blob:; script-src 'self' blob: 'unsafe-eval'",
    "Cache-Control": "no-store",
}


class Site:
    def __init__(self) -> None:
        files = self._files = dict[str, "Path | bytes"]()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                if (content := files.get(self.path)) is None:
                    return self.send_error(404)
                self.send_response(200)
                size = len(content) if isinstance(content, bytes) else content.stat().st_size
                kind = _TYPES.get(Path(self.path).suffix, "application/octet-stream")
                for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": str(size)}.items():
                    self.send_header(name, value)
                self.end_headers()
                with contextlib.suppress(ConnectionError):
                    if isinstance(content, bytes):
                        self.wfile.write(content)
                    else:
                        with content.open("rb") as stream:
                            shutil.copyfileobj(stream, self.wfile, 2**20)

            def log_message(self, *_: Any) -> None:
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._secret = secrets.token_urlsafe(24)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def add(self, name: str, content: Path | bytes) -> str:
        """Returns its address."""
        self._files[f"/{self._secret}/{name}"] = content
        return f"http://127.0.0.1:{self.server.server_port}/{self._secret}/{name}"

    def remove(self, folder: str) -> None:
        for path in [path for path in self._files if path.startswith(f"/{self._secret}/{folder}/")]:
            del self._files[path]
