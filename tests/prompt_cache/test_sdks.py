"""The real Anthropic and OpenAI clients, against a server on loopback."""

import asyncio
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic
import openai
import pytest

from cacheprobe.prompt_cache import PromptCache, SQLiteStore
from tests.prompt_cache.parts import chat
from tests.servers import LOOPBACK

MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "content": [
        {"type": "text", "text": "4"},
        {"type": "tool_use", "id": "t", "name": "add", "input": {"a": None}},
    ],
    "stop_reason": "a_reason_newer_than_the_sdk",
    "usage": {"input_tokens": 1, "output_tokens": 1},
}
COMPLETION = {"id": "c", "created": 1, "model": "m"}


def reply_to(path, body):
    if path.endswith("/messages"):
        return json.dumps(MESSAGE)
    if not body.get("stream"):
        message = {"role": "assistant", "content": "4"}
        choice = {"index": 0, "finish_reason": "stop", "message": message}
        return json.dumps(COMPLETION | {"object": "chat.completion", "choices": [choice]})
    chunks = [COMPLETION | {"choices": [{"index": 0, "delta": {"content": x}}]} for x in "42"]
    return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])


@pytest.fixture
def api():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.server.requests += 1
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(reply_to(self.path, body).encode())

    with HTTPServer((LOOPBACK, 0), Handler) as server:
        server.requests = 0
        server.options = {"base_url": f"http://{LOOPBACK}:{server.server_port}", "api_key": "k"}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_wrapped_client_method_returns_the_sdks_own_type(api):
    cache = PromptCache()
    create = cache.cached(anthropic.Anthropic(**api.options).messages.create)
    first, second = (create(model="m", max_tokens=9, messages=chat("q")) for _ in "12")
    assert (type(second), second, api.requests) == (anthropic.types.Message, first, 1)
    assert second.content[1].input == {"a": None}
    for reply in (first, second):
        create(model="m", max_tokens=9, messages=chat("q", reply.content, "more"))
    assert (api.requests, cache.stats.prefix_hits) == (2, 1)


def test_a_wrapped_async_method_is_called_once(api):
    async def ask():
        async with openai.AsyncOpenAI(**api.options) as client:
            create = PromptCache().cached(client.chat.completions.create)
            return await asyncio.gather(*(create(model="m", messages=chat("q")) for _ in "123"))

    assert [reply.choices[0].message.content for reply in asyncio.run(ask())] == ["4"] * 3
    assert api.requests == 1


def test_an_sdk_stream_is_replayed(api):
    cache, request = PromptCache(), {"model": "m", "stream": True}

    def opener(client, messages):
        return lambda hit: client.chat.completions.create(messages=messages, **request)

    async def read_async():
        async with openai.AsyncOpenAI(**api.options) as client:
            chunks = cache.astream(chat("b"), opener(client, chat("b")), request)
            return [chunk async for chunk in chunks]

    def read():
        with openai.OpenAI(**api.options) as client:
            return list(cache.stream(chat("a"), opener(client, chat("a")), request))

    for chunks in (read(), read(), asyncio.run(read_async()), asyncio.run(read_async())):
        assert [chunk.choices[0].delta.content for chunk in chunks] == ["4", "2"]
    assert api.requests == 2


@pytest.mark.parametrize(("imports", "shown"), [("import openai", "ChatCompletion"), ("", "None")])
def test_another_process_rebuilds_the_reply_once_it_has_imported_the_sdk(
    api, tmp_path, imports, shown
):
    reply = openai.OpenAI(**api.options).chat.completions.create(model="m", messages=chat("q"))
    PromptCache(stores=[SQLiteStore(tmp_path / "db")]).set(["q"], reply)
    code = f"""{imports}
from cacheprobe.prompt_cache import *
hit = PromptCache(stores=[SQLiteStore("db")]).get(["q"])
print(hit and type(hit.value).__name__)"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split() == [
        shown.encode()
    ]
