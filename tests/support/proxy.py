"""A reverse proxy that serves one of the tests' servers under a path prefix."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

PREFIX = "/privacy/gate"


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}{PREFIX}"
        self.client = httpx.Client(timeout=300, trust_env=False)

    def handle_error(self, request, client_address):
        """A page that is closed drops its connections."""


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        reply = self._ask_upstream() if self.path.startswith(PREFIX) else httpx.Response(404)
        self.send_response_only(reply.status_code)
        for name, value in reply.headers.items():
            if name not in ("content-encoding", "transfer-encoding", "content-length"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def _ask_upstream(self):
        url = self.server.upstream.url + self.path.removeprefix(PREFIX)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            return self.server.client.request(self.command, url, headers=self.headers.items(), content=body)
        except httpx.TransportError:
            return httpx.Response(502, html="<h1>Bad Gateway</h1>")


@contextmanager
def proxy_to(server):
    with Proxy(server) as proxy, proxy.client:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
