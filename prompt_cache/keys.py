"""Keys: one running SHA-256 over the request and then each message."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

Messages = Sequence[Any]
Request = Mapping[str, Any]

KEY_LENGTH = 16

# These steer the transport or the provider's own cache. Every other field is part of the key.
IGNORED_FIELDS = frozenset(
    {
        "cache_control",
        "max_retries",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "timeout",
    }
)


def cache_key(messages: Messages, request: Request | None = None) -> str:
    """Return the 16 hex digits under which the reply to `messages` is stored."""
    return prefix_digests(messages, request)[-1][:KEY_LENGTH]


def prefix_digests(messages: Messages, request: Request | None, scope: str = "") -> list[str]:
    """Hash every prefix in one pass, shortest first. `scope` keeps kinds of caller apart."""
    if isinstance(messages, str | bytes) or not isinstance(messages, Sequence):
        raise TypeError(f"messages must be a list of messages, not {type(messages).__name__}")
    if not messages:
        raise ValueError("messages is empty")
    running = hashlib.sha256(_serialise([scope, _namespace(request, messages)]).encode())
    digests = []
    for message in messages:
        text = _serialise(message)
        if '"cache_control":' in text:
            text = _serialise(_without_breakpoints(json.loads(text)))
        # JSON escapes its newlines, so no content can pass for a boundary.
        running.update(f"\n{text}".encode())
        digests.append(running.hexdigest())
    return digests


def _namespace(request: Request | None, messages: Messages) -> dict[str, Any]:
    if request is None:
        return {}
    if not isinstance(request, Mapping):
        raise TypeError(f"request must be a dict of options, not {type(request).__name__}")
    return {
        name: value
        for name, value in request.items()
        if name not in IGNORED_FIELDS
        and not _is_left_out(value)
        and not (name == "messages" and value == messages)
    }


def _without_breakpoints(message: Any) -> Any:
    """Agents move `cache_control` to the last block on each turn, which would end every match."""
    content = message.get("content") if isinstance(message, dict) else None
    for block in content if isinstance(content, list) else ():
        if isinstance(block, dict):
            block.pop("cache_control", None)
    return message


def _is_left_out(value: object) -> bool:
    """Recognise the Anthropic and OpenAI SDKs' stand-ins for an argument that was not given."""
    return type(value).__name__ in ("NotGiven", "Omit")


def _as_json(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, type):
        if hasattr(value, "model_json_schema"):
            return {"$schema of": value.__qualname__, "schema": value.model_json_schema()}
    elif hasattr(value, "model_dump"):
        fields = value.model_dump(
            by_alias=True, exclude_none=True, serialize_as_any=True, warnings=False
        )
        return _labelled(kind, fields)
    elif dataclasses.is_dataclass(value):
        return _labelled(kind, {f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
    elif isinstance(value, Mapping):
        return dict(value)
    elif isinstance(value, bytes | bytearray):
        return {"$bytes": hashlib.sha256(value).hexdigest()}
    elif isinstance(value, Enum):
        return {"$enum": kind.__qualname__, "value": value.value}
    elif _is_left_out(value):
        return {"$class": kind.__name__}
    # A repr may leave out state or hold an address, so there is no safe guess.
    raise TypeError(f"a {kind.__qualname__} has no stable form; pass plain data in its place")


def _labelled(kind: type, fields: Any) -> Any:
    """An object shares a key with its dict only if the fields say what it is."""
    if isinstance(fields, dict) and ("role" in fields or "type" in fields):
        return fields
    return {"$class": kind.__qualname__, "fields": fields}


_encode = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), check_circular=False, default=_as_json
).encode


def _serialise(value: object) -> str:
    try:
        return _encode(value)
    except (TypeError, RecursionError) as error:
        raise TypeError(f"cannot make a cache key: {error}") from None
