import json

import pytest

from cacheprobe.probe.reply import read_reply

DETAILS = {"cached_tokens": 70, "cache_write_tokens": 20}


@pytest.mark.parametrize(
    ("usage", "uncached_read_write"),
    [
        ({"input_tokens": 100, "cache_read_input_tokens": 70}, (100, 70, 0)),
        (
            {"input_tokens": 100, "cache_read_input_tokens": None, "cache_creation": None},
            (100, 0, 0),
        ),
        ({"input_tokens": 100, "input_tokens_details": DETAILS}, (10, 70, 20)),
        ({"prompt_tokens": 100, "prompt_tokens_details": DETAILS}, (10, 70, 20)),
        ({"prompt_tokens": 100, "prompt_cache_hit_tokens": 70}, (30, 70, 0)),
        ({"prompt_tokens": 100, "prompt_tokens_details": None}, (100, 0, 0)),
    ],
)
def test_input_leaves_out_cached_tokens(usage, uncached_read_write):
    counts = read_reply(json.dumps({"usage": usage}).encode()).usage
    assert (counts["input"], counts["cacheRead"], counts["cacheWrite"]) == uncached_read_write


@pytest.mark.parametrize("body", [b"", b"<html>", b'data: {"usage": {"inp', b'{"usage": null}'])
def test_a_reply_without_usage(body):
    assert read_reply(body).usage is None
