"""Time both writers on a 200,000-token prompt, against serialising the same payload.

    python benchmarks/probe_overhead.py

Exits 1 if a request costs more than both 5 ms and twice the serialising. Needs `node` on PATH.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import httpx2

from cacheprobe.probe import Recorder

CHARS = 200_000 * 4
ROUNDS = 200
MARKER = {"cache_control": {"type": "ephemeral"}}
WORDS = ["def", "return", "value", "(self,", '"name"', "=", "\n   ", "import", "cache", "→"]


def payload(steps: int) -> dict[str, Any]:
    """Return a coding agent's request: 20 tools, a system prompt and `steps` tool calls."""
    rng = random.Random(1)

    def prose(chars: int) -> str:
        return " ".join(rng.choices(WORDS, k=chars // 4))[:chars]

    fields = {name: {"type": "string", "description": prose(80)} for name in "abcde"}
    schema = {"type": "object", "properties": fields}
    tools = [
        {"name": f"t{n}", "description": prose(400), "input_schema": schema} for n in range(20)
    ]
    system = "\n\n".join(f"<s{n}>\n{prose(2500)}\n</s{n}>" for n in range(8))
    messages: list[Any] = []
    for step in range(steps):
        use = {"type": "tool_use", "id": f"u{step}", "name": "t0", "input": {"a": prose(40)}}
        result = {"type": "tool_result", "tool_use_id": f"u{step}"}
        result["content"] = prose((CHARS - 40_000) // steps)
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    messages.append({"role": "user", "content": [{"type": "text", "text": "Go on.", **MARKER}]})
    return {
        "model": "claude-sonnet-4-5",
        "system": [{"type": "text", "text": system, **MARKER}],
        "tools": tools,
        "messages": messages,
    }


def time_extension(body: dict[str, Any]) -> list[float]:
    command = ["node", str(Path(__file__).with_suffix(".mjs")), str(ROUNDS)]
    return list(json.loads(subprocess.check_output(command, input=json.dumps(body).encode())))


def time_recorder(body: dict[str, Any]) -> list[float]:
    """Time a whole recorded HTTP call, its write to disk included, over an in-memory transport."""
    reply = {"usage": {"input_tokens": 1, "output_tokens": 1}}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply))
    recording, serialising = [], []
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(folder)
        client = recorder.wrap(httpx2.Client(transport=transport))
        for _ in range(ROUNDS):
            start = time.perf_counter()
            content = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
            middle = time.perf_counter()
            client.post("http://127.0.0.1/v1/messages", content=content)
            recording.append((time.perf_counter() - middle) * 1000)
            serialising.append((middle - start) * 1000)
        recorder.close()
        (log,) = Path(folder).iterdir()
        if log.read_text().count('"assistant"') != ROUNDS or '"error"' in log.read_text():
            sys.exit("the recorder did not record every request")
    return [min(recording), min(serialising)]


def main() -> None:
    print(f"{'writer':10} {'messages':>8} {'overhead':>10} {'serialising':>12} {'ratio':>6}")
    too_slow = False
    for name, measure in (("extension", time_extension), ("recorder", time_recorder)):
        for steps in (100, 500):
            body = payload(steps)
            overhead, peer = measure(body)
            count = len(body["messages"])
            print(f"{name:10} {count:8} {overhead:7.2f} ms {peer:9.2f} ms {overhead / peer:6.2f}")
            too_slow |= overhead > max(5, 2 * peer)
    sys.exit(too_slow)


if __name__ == "__main__":
    main()
