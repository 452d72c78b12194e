"""A scripted OpenAI-compatible server on a loopback port, for the cases that no small real model can act out."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@contextmanager
def scripted_server(answer, models=("scripted",)):
    """`answer(request)` gives a reply's text, a choice as a dict, a status with a body and any headers, or None.

    None hangs up, and an iterator of events is streamed. Yields the URL.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, {"data": [{"id": name} for name in models]})

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            result = answer(request | {"authorization": self.headers["Authorization"], "path": self.path})
            if result is None:
                return None
            if isinstance(result, Iterator):
                return self.stream(result)
            if isinstance(result, tuple):
                return self.send(*result)
            choice = {"message": {"content": result}, "finish_reason": "stop"} if isinstance(result, str) else result
            self.send(200, {"choices": [choice] * request["n"]})

        def send(self, status, body, headers=()):
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def stream(self, events):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            with suppress(ConnectionError):  # the client has heard enough
                for event in events:
                    self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
                self.wfile.write(b"data: [DONE]\n\n")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def last_message(request):
    return request["messages"][-1]["content"]
