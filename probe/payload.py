"""Where the Messages, Chat Completions and Responses APIs keep the parts of a request."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

_INSTRUCTION_ROLES = ("system", "developer")
_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_TEXT_TYPES = ("text", "input_text")
_HIDES_HISTORY = ("previous_response_id", "conversation", "context_management")
_THINKING_PARAMS = {
    "chat_template_args",
    "chat_template_kwargs",
    "effort",
    "enable_thinking",
    "reasoning",
    "reasoning_effort",
    "thinking",
}
_OTHER_PARAMS = {
    "format",
    "inference_geo",
    "output_format",
    "parallel_tool_calls",
    "prompt_cache_key",
    "response_format",
    "speed",
    "text",
    "tool_choice",
    "verbosity",
    "web_search_options",
}


@dataclass
class Request:
    """The parts of a payload. One that the payload does not show in full is None."""

    system: list[Any] | None = None
    tools: list[Json] | None = None
    messages: list[Json] | None = None
    params: list[tuple[str, Any]] | None = None
    offset: int = 0
    """How many of the payload's messages are the system prompt."""
    stops_at_marker: bool = False
    """Claude alone caches nothing past the last marker."""
    opens_turn: bool = False


def locate(payload: Json, model: str) -> Request:
    """Find the parts of a request's body."""
    items = payload.get("messages") or payload.get("input") or []
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    if payload.get("thread"):
        return Request(opens_turn=_opens_turn(items))

    field = payload.get("system", payload.get("instructions"))
    offset = 0
    while field is None and offset < len(items) and _is_instruction(items[offset]):
        offset += 1
    head = items[:offset]
    request = Request(
        system=blocks_of(field) + [b for item in head for b in blocks_of(item.get("content"))],
        tools=blocks_of(payload.get("tools") or payload.get("functions"))
        + [tool for item in head for tool in item.get("tools", [])],
        messages=items[offset:],
        params=_cache_params(payload),
        offset=offset,
        stops_at_marker="claude" in model and not payload.get("cache_control"),
        opens_turn=_opens_turn(items),
    )
    if any(map(payload.get, _HIDES_HISTORY)):
        request.messages = None
        if field is None:
            request.system = None
    if payload.get("prompt"):
        request.system = request.tools = None
    return request


def blocks_of(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [] if content is None else [content]


def plain(item: Any) -> Any:
    """Return a message, block or tool without its cache markers, and spelt in one way."""
    if not isinstance(item, dict):
        return item
    copy = {k: item[k] for k in sorted(item) if item[k] is not None and k not in _MARKERS}
    if "content" in copy:
        copy["content"] = [plain(block) for block in blocks_of(copy["content"])]
    elif len(copy) == 2 and "text" in copy and copy.get("type") in _TEXT_TYPES:
        return copy["text"]
    return copy


def _is_instruction(item: Json) -> bool:
    return item.get("role") in _INSTRUCTION_ROLES


def _opens_turn(items: list[Json]) -> bool:
    """Whether the request answers a person, and not a tool."""
    last = next((item for item in reversed(items) if not _is_instruction(item)), {})
    return last.get("role") == "user" and not any(
        isinstance(block, dict) and block.get("type") == "tool_result"
        for block in blocks_of(last.get("content"))
    )


def _cache_params(group: Json) -> list[tuple[str, Any]]:
    """Return the parameters that a provider's cache depends on."""
    params = []
    for name, value in sorted(group.items()):
        if value is None or (name == "tool_choice" and value in ("auto", {"type": "auto"})):
            continue
        if name == "output_config":
            params += _cache_params(value)
        elif name in _THINKING_PARAMS:
            params.append(("thinking", plain(value)))
        elif name in _OTHER_PARAMS:
            params.append((name, plain(value)))
    return params
