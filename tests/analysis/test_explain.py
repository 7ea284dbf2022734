import os

import pytest

import cacheprobe
from tests.pi_log import SECRET, PiLog


def edited(old, new, name="abc-1"):
    log = PiLog(name).system(sections={"preamble": "p", "rules": old}).turn(write=9_000)
    log.reply(9_000, 100).reply(9_100, 100).system(sections={"rules": new})
    return log.turn(0, 9_500).reply(9_500, 100)


def test_healthy_runs_fold_and_json_holds_no_prompt_text(tmp_path):
    explanation = cacheprobe.explain(edited("old", SECRET).load(tmp_path))
    steps = explanation.to_dict()["steps"]
    assert [(s["cause"], s["line"], s["requests"], s["rebilled_tokens"]) for s in steps] == [
        ("first_request", 4, 1, 0),
        ("none", 5, 2, 0),
        ("prefix_change", 9, 1, 9_200),
        ("none", 10, 1, 0),
    ]
    assert SECRET in str(explanation)
    assert SECRET not in explanation.render("json")


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("a\nb\nc", "a\n[b]\x1b\nc", r"rules, from its line 2 was b now [b]\x1b 2026"),
        ("a\nc", "a\nb\nc", "rules, from its line 2 now b 2026"),
        ("a", None, "rules, from its line 1 was a 2026"),
        ("x " * 200 + "9:00", "x " * 200 + "9:05", "x x 9:00 now ..."),
    ],
)
def test_the_first_lines_that_differ(tmp_path, old, new, shown):
    assert shown in " ".join(str(cacheprobe.explain(edited(old, new).load(tmp_path))).split())


def test_finding_a_session(tmp_path):
    paths = {name: edited("a", "b", name).write(tmp_path) for name in ("abc", "abc-1", "abd-2")}
    os.utime(paths["abc-1"], (2e9, 2e9))
    data = cacheprobe.load(tmp_path)
    for wanted, found in [
        ("abc", "abc"),
        ("abd", "abd-2"),
        ("last", "abc-1"),
        (paths["abc"], "abc"),
    ]:
        assert cacheprobe.explain(data, wanted).to_dict()["session_id"] == found
    with pytest.raises(cacheprobe.CacheprobeError, match="matches 3 sessions") as error:
        cacheprobe.explain(data, "ab")
    assert {note.split()[0] for note in error.value.__notes__} == set(paths)
    with pytest.raises(cacheprobe.CacheprobeError, match="no session matches"):
        cacheprobe.explain(data, "a.c")


def test_a_fork_shows_the_requests_that_it_copied(tmp_path):
    log = edited("a", "b")
    log.write(tmp_path), log.fork("fork").turn(9_600).write(tmp_path)
    assert (
        cacheprobe.explain(cacheprobe.load(tmp_path), "fork").to_dict()["totals"]["requests"] == 6
    )


@pytest.mark.parametrize("wanted", ["ab/ag", "agent-7"])
def test_a_subagent_is_found_under_its_parent_or_by_its_own_id(tmp_path, wanted):
    subagent = edited("a", "b", "sub")
    subagent.lines[0]["id"] = "abc-1/agent-7"
    subagent.write(tmp_path), edited("a", "b").write(tmp_path)
    os.utime(tmp_path / "sub.jsonl", (2e9, 2e9))
    data = cacheprobe.load(tmp_path)
    assert cacheprobe.explain(data, "last").to_dict()["session_id"] == "abc-1"
    assert cacheprobe.explain(data, wanted).to_dict()["session_id"] == "abc-1/agent-7"
    assert cacheprobe.explain(data, "abc").to_dict()["session_id"] == "abc-1"


def test_a_log_that_was_moved_is_not_ambiguous(tmp_path):
    edited("a", "b").write(tmp_path / "live"), edited("a", "b").write(tmp_path / "archive")
    assert cacheprobe.explain(cacheprobe.load(tmp_path), "abc").to_dict()["totals"]["misses"] == 1
