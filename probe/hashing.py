"""The two hashes: schema v2's, which is the same in every language, and a short private one."""

import hashlib
import json
import math
import re
from decimal import Decimal

import msgspec

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def stable_hash(value: object) -> str:
    """Hash a JSON value as schema v2 does."""
    return hashlib.sha256(stable_json(value).encode()).hexdigest()[:16]


def digest(value: object) -> str:
    """Hash a JSON value with its key order, which a provider sees in schemas and arguments."""
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:8]


def stable_json(value: object) -> str:
    """Write a JSON value as JavaScript does, with keys in the order of their UTF-16 code units."""
    match value:
        case dict():
            keys = sorted(value, key=lambda key: key.encode("utf-16-be", "surrogatepass"))
            return "{" + ",".join(f"{stable_json(k)}:{stable_json(value[k])}" for k in keys) + "}"
        case list():
            return "[" + ",".join(map(stable_json, value)) + "]"
        case str():
            text = json.dumps(value, ensure_ascii=False)
            return _LONE_SURROGATE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
        case int() | float() if not isinstance(value, bool):
            return _number(float(value))
        case _:
            return json.dumps(value)


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "null"
    if value == 0:
        return "0"
    shortest = Decimal(repr(value))
    if 1e-6 <= abs(value) < 1e21:
        return f"{shortest:f}".removesuffix(".0")
    return f"{shortest:e}"
