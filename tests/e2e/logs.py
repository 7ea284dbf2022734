"""Read back what the probe wrote, and what the analysis makes of it."""

import json

import cacheprobe


def entries(folder):
    files = sorted(folder.rglob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def v2_entries(folder):
    return [e["data"] for e in entries(folder) if e.get("customType") == "cache-probe"]


def events(folder, name=None):
    found = [e["data"] for e in entries(folder) if e.get("customType") == "cacheprobe"]
    return [event for event in found if name in (None, event["event"])]


def changes(folder):
    return [event["changes"] for event in events(folder, "change")]


def requests(folder):
    return cacheprobe.load(folder).requests.sort("file", "line")


def assert_true_causes(folder, provider, *later_causes):
    """The scenario gave these causes after its first request, and the analysis finds them."""
    assert provider.causes == ["first_request", *later_causes]
    found = requests(folder)
    assert found["cause"].to_list() == provider.causes
    assert found["rebilled_tokens"].to_list() == [bill.rebilled for bill in provider.bills]
