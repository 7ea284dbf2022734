"""One conversation's log, in pi's session format."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from cacheprobe.probe.hashing import stable_hash
from cacheprobe.probe.payload import Json, locate
from cacheprobe.probe.reply import Reply
from cacheprobe.probe.tracker import Tracker, event


@dataclass
class Exchange:
    """A request as it was sent. Times are in seconds since the epoch."""

    api: str
    provider: str
    model: str | None
    body: bytes
    started: float
    answered: float


class Session:
    """Appends to a session file, and catches up first if anything else has written to it."""

    def __init__(self, directory: Path, session_id: str, cwd: str) -> None:
        # The hash keeps apart ids that differ only in case, or in what a file name cannot hold.
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", session_id).strip("-")[:80]
        self._path = directory / f"{stem}_{stable_hash(session_id)}.jsonl"
        self._header = {"type": "session", "version": 3, "id": session_id, "cwd": cwd}
        self._size: int | None = None
        self._opening = b""
        self._last_id: str | None = None
        self._last_answered = 0.0
        self._tracker = Tracker([])

    def record(self, exchange: Exchange, reply: Reply) -> None:
        self._catch_up()
        model = exchange.model
        entries = []
        try:
            payload = msgspec.json.decode(exchange.body)
            model = payload.get("model") or model or reply.model
            request = locate(payload, model or "")
            if request.opens_turn:
                entries.append(_message("user", exchange))
            overlapped = exchange.started < self._last_answered
            entries += self._tracker.request(request, overlapped=overlapped)
        except Exception as error:  # The bill is worth logging even without a fingerprint.
            entries += self._tracker.failure(error)
        self._last_answered = max(self._last_answered, exchange.answered)

        if reply.usage is None:
            entries.append(event("unmetered"))
        else:
            fields = {"api": exchange.api, "provider": exchange.provider}
            fields["model"] = model or reply.model or "unknown"
            if reply.model and reply.model != fields["model"]:
                fields["responseModel"] = reply.model
            entries.append(_message("assistant", exchange, **fields, usage=reply.usage))
        self._write(entries)

    def append(self, entry: Json) -> None:
        self._catch_up()
        self._write([entry])

    def end(self) -> None:
        # Once another process has gone on with the conversation, our last request is not its last.
        if self._size == self._size_on_disk() and (entries := self._tracker.end()):
            self._write(entries)
        self._size = None

    def _size_on_disk(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    def _catch_up(self) -> None:
        size = self._size_on_disk()
        if size == self._size:
            return
        text = self._path.read_bytes() if size else b""
        entries = []
        for line in text.splitlines()[1:]:
            with suppress(ValueError, msgspec.DecodeError):  # The report names torn lines.
                entries.append(msgspec.json.decode(line, type=Json))
        if text:
            self._opening = b"" if text.endswith(b"\n") else b"\n"
        else:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._opening = _line(self._header | {"timestamp": _now(), "recorder": "cacheprobe"})
        self._last_id = entries[-1].get("id") if entries else None
        self._tracker = Tracker(entries)
        self._size = len(text)

    def _write(self, entries: list[Json]) -> None:
        text, now = self._opening, _now()
        size, self._size = self._size or 0, None  # If the write fails, start again from the file.
        for entry in entries:
            links = {"id": secrets.token_hex(8), "parentId": self._last_id, "timestamp": now}
            text += _line({"type": entry["type"]} | links | entry)
            self._last_id = links["id"]
        with self._path.open("ab") as file:  # One append, so that writers never mix their lines.
            file.write(text)
        self._opening, self._size = b"", size + len(text)


def _message(role: str, exchange: Exchange, **fields: object) -> Json:
    message = {"role": role, "content": [], **fields, "timestamp": int(exchange.started * 1000)}
    return {"type": "message", "message": message}


def _line(entry: Json) -> bytes:
    return msgspec.json.encode(entry) + b"\n"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
