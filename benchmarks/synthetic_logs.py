"""Write seeded logs for the speed benchmark.

The mix follows a real pi session: about 1,100 bytes a line, two lines in five a request, and most
bytes in tool calls and their output, which is source code with its quotes and newlines escaped.
"""

import json
import random
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

SHAPES = {  # bytes a file, and the agent that writes it
    "pi": (1_000_000, "pi"),
    "small-files": (10_000, "pi"),
    "one-file": (None, "pi"),
    "claude-code": (1_000_000, "claude"),
}
_MODEL = "claude-sonnet-4-5"
_USD_PER_TOKEN = {"input": 3e-6, "output": 15e-6, "cacheRead": 3e-7, "cacheWrite": 3.75e-6}
_CODE = "".join(
    f'\tconst value{n} = await read("src/file{n % 97}.ts", {{ limit: {n} }}); // step\n'
    for n in range(4000)
)


def write_logs(folder: Path, size: int, shape: str) -> None:
    file_bytes, agent = SHAPES[shape]
    rng = random.Random(1)
    while size > 0:
        session = _Session(rng)
        wanted = min(size, file_bytes * rng.lognormvariate(-0.3, 0.7)) if file_bytes else size
        path = folder / f"project-{rng.randrange(8)}" / f"{session.id}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            written = 0
            for line in session.pi() if agent == "pi" else session.claude():
                written += file.write(json.dumps(line, separators=(",", ":")).encode() + b"\n")
                if written >= wanted:
                    break
        size -= written


class _Session:
    def __init__(self, rng: random.Random) -> None:
        self.rng, self.id = rng, str(uuid.UUID(int=rng.getrandbits(128), version=4))
        self.now = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=rng.uniform(0, 90))
        self.parent, self.count, self.prompt = None, 0, 0

    def steps(self):
        """Yield a role and its content without end; for a reply, its usage too."""
        while True:
            self.now += timedelta(seconds=self.rng.lognormvariate(4, 1))
            if self.prompt > 150_000:
                self.prompt = 0
                yield "compaction", None, None
            yield "user", [{"type": "text", "text": self.text(80)}], None
            read = self.prompt if self.rng.random() < 0.6 else 0
            for calls_left in reversed(range(self.rng.randint(1, 10))):
                self.now += timedelta(seconds=self.rng.uniform(2, 12))
                self.prompt += self.rng.randint(100, 800) + (0 if self.prompt else 8000)
                usage = {"input": 3, "output": self.rng.randint(20, 400), "cacheRead": read}
                usage["cacheWrite"], read = self.prompt - read, self.prompt
                call = {"id": f"toolu_{self.hex(24)}", "name": "edit"}
                content = [{"type": "text", "text": self.text(90)}]
                content += [{"type": "toolCall", **call, "arguments": {"text": self.text(260)}}]
                yield "assistant", content if calls_left else content[:1], usage
                if calls_left:
                    yield "toolResult", [{"type": "text", "text": self.text(750)}], None

    def pi(self):
        yield {"type": "session", "version": 3, "id": self.id, "cwd": "/app"} | self.time()
        for role, content, usage in self.steps():
            if role == "compaction":
                yield self.pi_entry("compaction", summary=self.text(900))
                continue
            message = {"role": role, "content": content}
            if usage:
                cost = {name: count * _USD_PER_TOKEN[name] for name, count in usage.items()}
                message |= {"api": "anthropic-messages", "provider": "anthropic", "model": _MODEL}
                message["usage"] = usage | {"cost": cost | {"total": sum(cost.values())}}
                message["stopReason"] = "toolUse"
            elif role == "toolResult":
                message |= {"toolCallId": f"toolu_{self.hex(24)}", "toolName": "edit"}
            message["timestamp"] = round(self.now.timestamp() * 1000)
            is_first = self.parent is None
            yield self.pi_entry("message", message=message)
            if role == "user" and (is_first or self.rng.random() < 0.1):
                data = {"v": 2, "baseline": is_first, "h": {"spFull": self.hex(16)}}
                yield self.pi_entry("custom", customType="cache-probe", data=data)

    def pi_entry(self, kind, **fields):
        self.count += 1
        parent, self.parent = self.parent, f"{self.count:08x}"
        return {"type": kind, "id": self.parent, "parentId": parent} | self.time() | fields

    def claude(self):
        for role, content, usage in self.steps():
            if role == "compaction":
                yield self.claude_line("system", subtype="compact_boundary")
            elif role == "user":
                yield self.claude_line("user", message={"role": "user", "content": content})
            elif role == "toolResult":
                result = {"role": "user", "content": [{"type": "tool_result", "content": content}]}
                yield self.claude_line("user", message=result, toolUseResult=content[0])
            else:
                names = ("input", "output", "cache_read_input", "cache_creation_input")
                counts = {
                    f"{name}_tokens": n for name, n in zip(names, usage.values(), strict=True)
                }
                reply = {
                    "id": f"msg_{self.hex(24)}",
                    "model": _MODEL,
                    "role": role,
                    "usage": counts,
                }
                request = f"req_{self.hex(24)}"
                for block in content:
                    message = reply | {"content": [block]}
                    yield self.claude_line(role, message=message, requestId=request)

    def claude_line(self, kind, **fields):
        parent, self.parent = self.parent, str(uuid.UUID(self.hex(32)))
        about = {"isSidechain": False, "cwd": "/app", "sessionId": self.id, "version": "2.1.217"}
        return {
            "parentUuid": parent,
            **about,
            "type": kind,
            **fields,
            "uuid": self.parent,
        } | self.time()

    def time(self):
        return {"timestamp": self.now.isoformat(timespec="milliseconds").replace("+00:00", "Z")}

    def text(self, mean):
        start = self.rng.randrange(100_000)
        return _CODE[start : start + int(mean * self.rng.lognormvariate(-0.7, 1.2))]

    def hex(self, digits):
        return f"{self.rng.getrandbits(4 * digits):0{digits}x}"
