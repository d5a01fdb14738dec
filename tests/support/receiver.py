"""A webhook's receiver on loopback."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

from tests.support.processes import eventually

SECRET_PATH = "/hooks/not-for-logs"


class Receiver:
    """Gives the `answers` in turn, each a status or a function of the handler, and then 204."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.requests = []
        self.closed = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                receiver.requests.append((self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)))
                answer = receiver.answers.pop(0) if receiver.answers else 204
                with contextlib.suppress(ConnectionError):
                    answer(self) if callable(answer) else self.reply(answer)

            def reply(self, status, headers=None):
                self.send_response(status)
                for header in (headers or {}).items():
                    self.send_header(*header)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{SECRET_PATH}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def events(self, secret, at_least=1):
        """Waits for them, and verifies their signatures."""
        eventually(lambda: len(self.requests) >= at_least)
        return [Webhook(secret).verify(body, headers) for body, headers in self.requests]
