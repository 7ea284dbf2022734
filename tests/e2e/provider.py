"""A model provider on loopback. It follows one conversation, and keeps each request's true bill."""

import gzip
import json
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.e2e import wire
from tests.e2e.cache import PrefixCache, messages_blocks, openai_blocks

ROUTES = {
    "/v1/messages": (messages_blocks, wire.messages),
    "/v1/chat/completions": (openai_blocks, wire.chat),
    "/v1/responses": (openai_blocks, wire.responses),
}


@dataclass
class Reply:
    text: str = "Done."
    tool: str | None = None  # On the Messages API only.
    arguments: dict = field(default_factory=dict)
    status: int = 200
    then: Callable[[], None] = lambda: None  # Runs after the request is billed.


class Provider(ThreadingHTTPServer):
    """Answers with the replies in `script`, and with plain text once those run out."""

    def __init__(self, clock):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cache = PrefixCache(clock)
        self.script = deque()
        self.compress = False
        self.bodies, self.headers, self.bills = [], [], []
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def causes(self):
        return [bill.cause for bill in self.bills]

    @property
    def usd(self):
        return sum(bill.usd for bill in self.bills)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider = self.server
        body = self.rfile.read(int(self.headers["content-length"]))
        route = ROUTES.get(urlsplit(self.path).path)
        with provider.lock:
            provider.bodies.append(body)
            provider.headers.append(dict(self.headers))
            if route is None:
                return self._send(200, "application/json", '{"input_tokens": 1}')
            reply = provider.script.popleft() if provider.script else Reply()
            if reply.status != 200:
                error = {"type": "overloaded_error", "message": "Overloaded"}
                return self._send(reply.status, "application/json", json.dumps({"error": error}))
            request, (to_blocks, write) = json.loads(body), route
            provider.bills.append(provider.cache.bill(to_blocks(request)))
            whole, events = write(request, provider.bills[-1], reply, len(provider.bills))
        reply.then()
        if request.get("stream"):
            return self._send(200, "text/event-stream", "".join(wire.event_stream(events)))
        return self._send(200, "application/json", json.dumps(whole))

    def _send(self, status, content_type, text):
        content = gzip.compress(text.encode()) if self.server.compress else text.encode()
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(content)))
        self.send_header("retry-after-ms", "1")
        if self.server.compress:
            self.send_header("content-encoding", "gzip")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
