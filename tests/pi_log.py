"""Write small pi sessions for tests. Each method appends an entry, and returns the log."""

import json
from datetime import UTC, datetime, timedelta

import cacheprobe

START = datetime(2026, 12, 1, 9, tzinfo=UTC)
HASHES = dict.fromkeys(
    [
        *("spFull", "toolsSent", "contextFiles", "skills", "toolsList"),
        *("toolsReg", "append", "guidelines", "customPrompt"),
    ],
    "0" * 16,
)
LAYERS = ["system", "tools", "messages", "params"]
SECRET = "the launch code is 1234"  # stands for prompt text
USD_PER_MTOK = {"input": 3, "output": 15, "cacheRead": 0.3, "cacheWrite": 3.75}


class PiLog:
    def __init__(self, name="session", start=START, cwd="/app", version=3, **header):
        self.name, self.now, self.version, self.leaf = name, start, version, None
        header |= {"type": "session", "id": name, "timestamp": start.isoformat(), "cwd": cwd}
        self.lines = [header | ({"version": version} if version > 1 else {})]

    def add(self, kind, /, **fields):
        entry = {"type": kind, "timestamp": self.now.isoformat()}
        if self.version > 1:
            entry |= {"id": f"{self.name}-{len(self.lines) + 1}", "parentId": self.leaf}
        self.lines.append(entry | fields)
        self.leaf = self.lines[-1].get("id")
        return self

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self

    def back_to(self, line):
        self.leaf = self.lines[line - 1]["id"]
        return self

    def user(self):
        return self.add("message", message={"role": "user", "content": SECRET})

    def reply(self, read=0, write=0, input=0, *, after=10, usage=None, priced=True, **fields):
        message = {
            "role": "assistant",
            "content": [{"type": "text", "text": SECRET}],
            "provider": "anthropic",
            "model": "claude-sonnet-4-5",
            "usage": tokens(read, write, input, priced=priced) | (usage or {}),
            "timestamp": round(self.wait(after).now.timestamp() * 1000),
        }
        return self.add("message", message=message | fields)

    def turn(self, *args, **kwargs):
        return self.user().reply(*args, **kwargs)

    def warm(self, read, after=270):
        model = {"provider": "anthropic", "model": "claude-sonnet-4-5"}
        return self.wait(after).add("usage", kind="cache_warm", usage=tokens(read), **model)

    def system(self, **fields):
        return self.add("message", message={"role": "system", **fields})

    def baseline(self, reason="startup", **hashes):
        return self.v2(baseline=True, startReason=reason, changed=["*"], h=HASHES | hashes)

    def delta(self, **hashes):
        return self.v2(changed=list(hashes), h=hashes)

    def v2(self, **data):
        return self.add("custom", customType="cache-probe", data={"v": 2, "seq": 1, **data})

    def event(self, event, **data):
        return self.add("custom", customType="cacheprobe", data={"v": 1, "event": event, **data})

    def start(self, compared=LAYERS, last=True):
        return self.baseline().event("start", watches=LAYERS, compared=compared, last=last)

    def fork(self, name):
        fork = PiLog(name, self.now + timedelta(seconds=1), self.lines[0]["cwd"], self.version)
        fork.lines += self.lines[1:]
        fork.leaf = self.leaf
        return fork

    def text(self):
        return "".join(json.dumps(line) + "\n" for line in self.lines)

    def write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{self.name}.jsonl"
        path.write_text(self.text())
        return path

    def load(self, folder, **options):
        return cacheprobe.load(self.write(folder), index=False, **options)


def tokens(read=0, write=0, input=0, output=100, priced=True):
    usage = {"input": input, "output": output, "cacheRead": read, "cacheWrite": write}
    cost = {name: count * USD_PER_MTOK[name] / 1e6 for name, count in usage.items()}
    return usage | ({"cost": cost | {"total": sum(cost.values())}} if priced else {})


def numbers(*paths, by=None, **options):
    """The JSON report on some paths."""
    data = cacheprobe.load(*paths, **{"index": False} | options)
    return cacheprobe.report(data, by=by).to_dict()
