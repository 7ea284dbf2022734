"""Write small logs of each agent. Each method appends lines, and returns the log."""

import json
from datetime import timedelta

import cacheprobe
from tests.pi_log import SECRET, START, PiLog


class Lines:
    def __init__(self, name, start=START):
        self.name, self.now, self.lines = name, start, []

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self

    def write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{self.name}.jsonl"
        path.write_text("".join(json.dumps(line) + "\n" for line in self.lines))
        return path


class ClaudeLog(Lines):
    def __init__(self, name="session", start=START, **on_every_line):
        super().__init__(name, start)
        self.leaf = None
        self.common = {"sessionId": name, "cwd": "/app", "version": "2.1.200"} | on_every_line

    def add(self, kind, **fields):
        uuid = f"{self.name}-{len(self.lines) + 1}"
        line = {"type": kind, "uuid": uuid, "parentUuid": self.leaf, "isSidechain": False}
        self.lines.append(line | {"timestamp": self.now.isoformat()} | self.common | fields)
        self.leaf = uuid
        return self

    def set(self, **on_every_line):
        self.common |= on_every_line
        return self

    def back_to(self, line):
        self.leaf = line and self.lines[line - 1]["uuid"]
        return self

    def user(self, content=SECRET, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def result(self):
        return self.user([{"type": "tool_result", "content": SECRET}])

    def reply(self, read=0, write=0, *, usage=None, reason=None, takes=5, **fields):
        counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": write}
        message = {
            "id": f"msg-{self.name}-{len(self.lines)}",
            "model": "claude-sonnet-4-5",
            "content": [{"type": "text", "text": SECRET}],
            "usage": {"input_tokens": 0, "output_tokens": 10} | counts | (usage or {}),
            "diagnostics": reason and {"cache_miss_reason": {"type": reason}},
        } | fields
        return self.wait(takes).add("assistant", message=message, requestId=f"req-{message['id']}")

    def turn(self, *args, **kwargs):
        return self.user().reply(*args, **kwargs)

    def boundary(self, subtype, **fields):
        return self.add("system", subtype=subtype, **fields)


class CodexLog(Lines):
    def __init__(self, name="session", start=START, **meta):
        super().__init__(name, start)
        self.total = self.last = codex_usage(0, 0, output=0)
        self.header = {
            "id": name,
            "timestamp": start.isoformat(),
            "cwd": "/app",
            "cli_version": "0.140.0",
            "base_instructions": {"text": SECRET},
            "dynamic_tools": [],
        } | meta
        self.meta()

    def add(self, kind, **payload):
        self.lines.append({"timestamp": self.now.isoformat(), "type": kind, "payload": payload})
        return self

    def meta(self, **changes):
        return self.add("session_meta", **self.header | changes)

    def event(self, kind, **payload):
        return self.add("event_msg", type=kind, **payload)

    def item(self, kind, **payload):
        return self.add("response_item", type=kind, **payload)

    def context(self, **settings):
        turn = {"turn_id": f"{self.name}-{len(self.lines)}", "model": "gpt-5.4", "effort": "low"}
        return self.add("turn_context", **turn | settings)

    def user(self, **settings):
        return self.context(**settings).event("user_message", message=SECRET)

    def answer(self):
        return self.wait(5).item("message", role="assistant", content=SECRET)

    def count(self, prompt, cached, written=0):
        self.last = codex_usage(prompt, cached, written)
        self.total = {name: self.total[name] + self.last[name] for name in self.last}
        return self.repeat()

    def repeat(self):
        info = {"total_token_usage": self.total, "last_token_usage": self.last}
        return self.event("token_count", info=info)

    def record(self, prompt, cached, response_id=None):
        response_id = response_id or f"resp-{self.name}-{len(self.lines)}"
        usage = codex_usage(prompt, cached)
        return self.add("token_usage_record", response_id=response_id, usage=usage)

    def reply(self, *usage):
        return self.answer().count(*usage)

    def turn(self, *usage, **settings):
        return self.user(**settings).reply(*usage)

    def fork(self, name, replay=True, **meta):
        fork = CodexLog(name, self.now + timedelta(seconds=60), forked_from_id=self.name, **meta)
        for line in self.lines if replay else ():
            fork.wait(0.002).add(line["type"], **line["payload"])
        fork.total, fork.last = self.total, self.last
        return fork


def codex_usage(prompt, cached, written=0, output=10):
    return {
        "input_tokens": prompt,
        "cached_input_tokens": cached,
        "cache_write_input_tokens": written,
        "output_tokens": output,
    }


def oh_my_pi_log(name="session"):
    log = PiLog(name)
    log.lines.insert(0, {"type": "title", "v": 1, "title": SECRET, "pad": "   "})
    return log


def openclaw_log(name="session"):
    return PiLog(name).add("custom", customType="model-snapshot", data={"provider": "anthropic"})


def load(folder, *logs, **options):
    for log in logs:
        log.write(folder)
    return cacheprobe.load(folder, index=False, **options)


def columns(folder, log, *names):
    """Some columns of a log's requests: a list of values for one name, else of tuples."""
    requests = load(folder, log).requests
    return requests.select(names).rows() if len(names) > 1 else requests[names[0]].to_list()
