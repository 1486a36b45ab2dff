"""A mock web server on loopback."""

import os
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.command, self.path))
        if not (answer := self.server.answer(self.path)):
            return  # which drops the connection
        status, headers, body = answer
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch, body):
    """Yield a server that gives `body`, or else its `answer(path)`, and notes what is `asked`."""
    for name in [x for x in os.environ if x.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        web.url, web.asked = f"http://127.0.0.1:{web.server_port}", []
        web.answer = lambda _: (200, {}, body)
        Thread(target=web.serve_forever, args=(0.01,)).start()
        try:
            yield web
        finally:
            web.shutdown()
