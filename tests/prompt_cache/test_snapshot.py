import json
import os

import pytest

from cacheprobe.prompt_cache import FormatError, PromptCache
from tests.prompt_cache.parts import seen


@pytest.fixture
def saved(tmp_path, clock):
    cache = PromptCache(ttl=100, clock=clock)
    cache.set(["a"], {"text": "é\ud83d", "n": 1}, tags="docs")
    cache.set(["b"], "kept")
    cache.save(tmp_path / "cache.json")
    return tmp_path / "cache.json"


@pytest.mark.parametrize(("before", "after", "live"), [(60, 39, 1), (60, 40, 0), (100, 0, 0)])
def test_expiry_times_are_kept(saved, clock, before, after, live):
    cache = PromptCache(ttl=5000, clock=clock)
    clock.now += before
    cache.load(saved)
    clock.now += after
    assert (cache.get(["a"]) is not None) == live
    assert cache.stats.expirations == (0 if live else 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_may_be_reformatted(saved, clock, encoding):
    text = json.dumps(json.loads(saved.read_text()), sort_keys=True, indent=4)
    text = text.replace(".0,", ",")  # As JavaScript and jq write a whole number.
    saved.write_text(text, encoding=encoding, newline="\r\n")
    cache = PromptCache(clock=clock)
    assert cache.load(saved) == 2
    assert cache.get(["a"]).value == {"text": "é\ud83d", "n": 1}


@pytest.mark.parametrize(
    "damage",
    [
        lambda row: row | {"value": "changed"},
        lambda row: row | {"expires_at": None},
        lambda row: row | {"ttl": "soon"},
        lambda row: row | {"family": "../.."},
        lambda row: {},
        lambda row: None,
    ],
)
def test_a_corrupt_entry_is_skipped_and_counted(saved, clock, damage, caplog):
    document = json.loads(saved.read_text())
    document["entries"][0] = damage(document["entries"][0])
    saved.write_text(json.dumps(document))
    cache = PromptCache(clock=clock)
    assert (cache.load(saved), cache.stats.corrupt_entries) == (1, 1)
    assert (cache.get(["a"]), seen(cache.get(["b"]))) == (None, ("kept", 1, 1))
    assert "skipped 1 of 2" in caplog.text


@pytest.mark.parametrize("use", [PromptCache.load, PromptCache.save])
@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda data: data[:-20], "not valid JSON.*line"),
        (lambda data: b"\xff\x00\x80", "not valid JSON"),
        (lambda data: b"[" * 100_000, "not valid JSON"),
        (lambda data: b'{"name": "my-app"}', "not a saved prompt cache"),
        (lambda data: data.replace(b'"version": 1', b'"version": 2'), "format 2.*Upgrade"),
        (lambda data: data.replace(b'"version": 1', b'"version": "x"'), "no valid format"),
        (lambda data: data.replace(b'"entries"', b'"rows"'), "no list of entries"),
    ],
)
def test_a_bad_file_is_refused_and_left_alone(saved, use, damage, problem):
    damaged = damage(saved.read_bytes())
    saved.write_bytes(damaged)
    with pytest.raises(FormatError, match=rf"cache\.json.*{problem}"):
        use(PromptCache(), saved)
    assert saved.read_bytes() == damaged


def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved, monkeypatch):
    def full_disk(_):
        raise OSError("no space")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        PromptCache().save(saved)
    assert (list(saved.parent.iterdir()), saved.read_bytes()) == ([saved], before)
