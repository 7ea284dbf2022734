"""Replies as JSON. A value is accepted only if it reads back equal."""

import json
import sys
from collections.abc import Iterator
from typing import Any

_MODEL = "$cacheprobe.model"


def dump(value: object) -> bytes:
    """Serialise plain data and Pydantic models, or raise TypeError."""
    try:
        text = _encode(value).encode()
        if load(text) == value:
            return text
        reason = "it would come back changed, as a tuple or a dict with number keys does"
    except Exception as error:  # A model's validators may raise anything.
        reason = str(error)
    raise TypeError(f"cannot cache this {type(value).__qualname__}: {reason}")


def load(text: bytes) -> Any:
    """Build a fresh value. Raise LookupError if it holds a model whose class is not imported."""
    return _decode(text.decode())


def _from_model(value: Any) -> dict[str, Any]:
    kind = type(value)
    if not _is_model_class(kind):
        raise TypeError(f"{kind.__qualname__} is neither JSON data nor a Pydantic model")
    if _holds_iterator(value):
        raise TypeError(f"{kind.__qualname__} holds an iterator, which storing would use up")
    fields = value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    return {_MODEL: f"{kind.__module__}:{kind.__qualname__}", "fields": fields}


def _holds_iterator(value: Any) -> bool:
    """Pydantic keeps an `Iterable` field as an iterator."""
    if isinstance(value, list | tuple):
        return any(map(_holds_iterator, value))
    if isinstance(value, dict):
        return any(map(_holds_iterator, value.values()))
    if _is_model_class(type(value)):
        return _holds_iterator(vars(value))
    return isinstance(value, Iterator)


def _to_model(data: dict[str, Any]) -> Any:
    if _MODEL not in data:
        return data
    # Stored data may come from others, so it can name a loaded model but never cause an import.
    module, _, path = str(data[_MODEL]).partition(":")
    kind: Any = sys.modules.get(module)
    for name in path.split("."):
        kind = getattr(kind, "__dict__", {}).get(name)
    if not _is_model_class(kind):
        raise LookupError(f"{data[_MODEL]} is not an imported, module-level Pydantic model")
    try:
        return kind.model_validate(data["fields"])
    except ValueError:
        # The SDKs build replies unvalidated, so that new API values don't break them.
        if kind.model_config.get("extra") != "allow":
            raise LookupError(f"the fields do not fit {data[_MODEL]}") from None
        return kind.model_construct(**data["fields"])


def _is_model_class(kind: object) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_from_model).encode
_decode = json.JSONDecoder(object_hook=_to_model).decode
