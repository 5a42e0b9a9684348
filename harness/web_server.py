"""A small WebDAV server on loopback, for tests of URL transfers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ssl import SSLContext
from urllib.parse import unquote


class WebServer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        self.collections = {""}
        # The raw responses that a path gives first, one for each request
        self.scripted_responses: dict[str, list[bytes]] = {}
        self.requests: list[tuple[str, str | None]] = []  # each target, and its Authorization


class _RequestHandler(BaseHTTPRequestHandler):
    server: WebServer

    def handle_request(self) -> None:
        server, path = self.server, unquote(self.path.partition("?")[0]).rstrip("/")
        server.requests.append((self.path, self.headers["Authorization"]))
        if self.headers["Expect"]:
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request_body, status, body = self.rfile.read(int(self.headers["Content-Length"] or 0)), 201, b""
        if responses := server.scripted_responses.get(path):
            self.wfile.write(responses.pop(0))
            return
        if self.command == "GET":
            status, body = (200, server.files[path]) if path in server.files else (404, b"")
        elif self.command == "DELETE":
            status = 204 if server.files.pop(path, None) is not None or path in server.collections else 404
            server.collections.discard(path)
        elif path.rpartition("/")[0] not in server.collections and "*" not in server.collections:
            status = 409
        elif self.command == "PUT":
            server.files[path] = request_body
        else:
            server.collections.add(path)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_MKCOL = do_DELETE = handle_request

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def run_web_server(ssl_context: SSLContext | None = None) -> Iterator[WebServer]:
    """Yields a running server. PUT needs the parent in its `collections`, unless they include "*"."""
    with WebServer() as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
