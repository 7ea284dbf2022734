"""Record the calls of an `anthropic` or `openai` client as session logs."""

import logging
import os
import threading
import uuid
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, cast

from cacheprobe.probe.hooks import Call, attach, when_read
from cacheprobe.probe.reply import read_reply
from cacheprobe.probe.session import Exchange, Session
from cacheprobe.probe.tracker import custom

_Client = TypeVar("_Client")

_MAX_OPEN_SESSIONS = 1024

# Not `warnings`, which a program may have turned into exceptions.
_log = logging.getLogger("cacheprobe")


class Recorder:
    """Logs the usage and the prefix changes of every model call to `directory`, and no text.

    recorder = Recorder("logs")
    claude = recorder.wrap(anthropic.Anthropic())
    gpt = openai.OpenAI(http_client=recorder.wrap(openai.DefaultHttpxClient()))

    with recorder.session("ticket-42"):
        claude.messages.create(...)
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self._logs = _Logs(Path(directory).expanduser().absolute())
        self._session_id: ContextVar[str] = ContextVar("session_id")
        self._run_id = uuid.uuid4().hex
        self._seen: weakref.WeakSet[Any] = weakref.WeakSet()
        weakref.finalize(self, self._logs.end_all)

    def wrap(self, client: _Client) -> _Client:
        """Return a recording copy of an anthropic client, or add hooks to an HTTP client."""
        return cast(_Client, attach(client, self._observe))

    @contextmanager
    def session(self, session_id: str, /) -> Iterator[None]:
        """Log this block's calls as one conversation. The same id goes on with the same log."""
        token = self._session_id.set(str(session_id))
        try:
            yield
        finally:
            self._session_id.reset(token)

    def note(self, custom_type: str, data: Mapping[str, Any]) -> None:
        """Append a `custom` entry to the current session."""
        entry = custom(custom_type, dict(data))
        self._logs.update(self._current_id(), lambda session: session.append(entry))

    def close(self) -> None:
        """End every session's log, as happens by itself at exit. A later call resumes it."""
        self._logs.end_all()

    def _current_id(self) -> str:
        # Forked workers share a recorder, but not a conversation.
        return self._session_id.get(f"{self._run_id}-{os.getpid()}")

    def _observe(self, call: Call) -> None:
        if call.response in self._seen:  # A client that was wrapped twice.
            return
        self._seen.add(call.response)
        session_id = self._current_id()

        def record(session: Session, body: bytes) -> None:
            reply = read_reply(body)
            if reply.usage is None:
                self._logs.warn_once(
                    "a reply carried no usage, so its cost is missing from the report; streamed "
                    'Chat Completions need stream_options={"include_usage": True}'
                )
            session.record(exchange, reply)

        def deliver(body: Callable[[], bytes]) -> None:
            self._logs.update(session_id, lambda session: record(session, body()))

        with self._logs.harmless():
            sent = call.response.request
            exchange = Exchange(
                call.api,
                _provider(sent.url.host),
                call.model,
                sent.content,
                call.started,
                call.answered,
            )
            when_read(call.response, deliver)


class _Logs:
    """The open sessions of a folder. Work on them runs one job at a time, and never raises."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._cwd = str(Path.cwd())
        self._sessions: OrderedDict[str, Session] = OrderedDict()
        self._lock = threading.RLock()
        self._jobs: deque[Callable[[], None]] = deque()
        self._busy = False
        self._warned: set[str] = set()

    def update(self, session_id: str, change: Callable[[Session], None]) -> None:
        self._run(lambda: change(self._open(session_id)))

    def end_all(self) -> None:
        with self._lock:
            while self._sessions:
                self._run(self._sessions.popitem()[1].end)

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _log.warning("cacheprobe: %s", message)

    @contextmanager
    def harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = error.strerror if isinstance(error, OSError) else type(error).__name__
            self.warn_once(f"entries are missing from the logs in {self._directory}: {reason}")

    def _open(self, session_id: str) -> Session:
        if session_id not in self._sessions:
            self._sessions[session_id] = Session(self._directory, session_id, self._cwd)
        self._sessions.move_to_end(session_id)
        if len(self._sessions) > _MAX_OPEN_SESSIONS:
            self._run(self._sessions.popitem(last=False)[1].end)
        return self._sessions[session_id]

    def _run(self, job: Callable[[], None]) -> None:
        with self._lock:
            # The garbage collector can close a stream in the middle of a job. That one must wait.
            self._jobs.append(job)
            while self._jobs and not self._busy:
                self._busy = True
                try:
                    with self.harmless():
                        self._jobs.popleft()()
                finally:
                    self._busy = False


def _provider(host: str) -> str:
    """Name a provider by its domain: api.openai.com is `openai`. An address stays as it is."""
    labels = host.split(".")
    return labels[-2] if len(labels) > 1 and labels[-1].isalpha() else host
