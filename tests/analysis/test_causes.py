"""Each rule of the ledger, with a case on both sides of its edge."""

import pytest

from tests.pi_log import PiLog

GPT_5 = {"provider": "openai", "model": "gpt-5.4"}


@pytest.fixture
def last(tmp_path):
    return lambda log, **options: log.load(tmp_path, **options).requests.row(-1, named=True)


def opened(**fields):
    return PiLog().turn(write=20_000, **fields)


@pytest.mark.parametrize(
    ("read", "write", "rebilled"),
    [(18_976, 2_000, 0), (18_975, 2_000, 1_025), (0, 25_000, 20_000), (0, 8_000, 8_000)],
)
def test_rebilled_is_the_shared_prompt_less_the_read(last, read, write, rebilled):
    request = last(opened().turn(read, write))
    assert request["rebilled_tokens"] == rebilled
    assert request["cause"] == ("unexplained" if rebilled else "none")


@pytest.mark.parametrize(
    ("model", "idle", "read", "cause"),
    [
        ("claude-sonnet-4-5", 300, 0, "unexplained"),
        ("claude-sonnet-4-5", 301, 0, "ttl_expired"),
        ("Claude-Sonnet-4-5", 301, 15_000, "ttl_expired"),
        ("gpt-5.4", 301, 9_999, "ttl_expired"),
        ("gpt-5.4", 301, 10_000, "unexplained"),
        ("gpt-5-2025-08-07", 301, 0, "ttl_expired"),
        ("gpt-35-turbo", 301, 0, "ttl_expired"),
        ("gpt-5.6", 1800, 0, "unexplained"),
        ("gpt-5.6", 1801, 0, "ttl_expired"),
        ("openai/gpt-5.10-codex", 1800, 0, "unexplained"),
        ("gpt-6", 1800, 0, "unexplained"),
        ("deepseek-v4", 3600, 0, "unexplained"),
        ("deepseek-v4", 3601, 0, "ttl_expired"),
    ],
)
def test_lifetime_by_model(last, model, idle, read, cause):
    log = opened(model=model).turn(read, 20_000 - read, after=idle, model=model)
    assert last(log)["cause"] == cause


@pytest.mark.parametrize(("idle", "cause"), [(3600, "unexplained"), (3601, "ttl_expired")])
def test_a_1h_write_holds_through_requests_that_only_read(last, idle, cause):
    log = opened(usage={"cacheWrite1h": 20_000}).turn(20_000).turn(0, 20_000, after=idle)
    assert last(log)["cause"] == cause


def test_a_later_short_write_ends_the_long_lifetime(last):
    log = opened(usage={"cacheWrite1h": 20_000}).turn(20_000, 500).turn(0, 21_000, after=301)
    assert last(log)["cause"] == "ttl_expired"


@pytest.mark.parametrize(("ttl", "cause"), [("10m", "unexplained"), ("9m", "ttl_expired")])
def test_ttl_overrides_the_lifetime(last, ttl, cause):
    assert last(opened().turn(0, 20_000, after=600), ttl=ttl)["cause"] == cause


def test_a_warm_resets_idle_and_opens_no_turn(tmp_path):
    requests = opened().user().warm(20_000).reply(0, 21_000, after=100).load(tmp_path).requests
    assert requests.select("turn_first", "idle_s", "cause").rows() == [
        (True, None, "first_request"),
        (False, 270, "none"),
        (True, 100, "unexplained"),
    ]


def test_a_warm_keeps_the_thinking_level_of_the_request_it_repeats(last):
    log = PiLog().add("thinking_level_change", thinkingLevel="xhigh")
    log.turn(write=20_000, thinkingLevel="high").warm(20_000).turn(0, 21_000, thinkingLevel="high")
    assert last(log)["cause"] == "unexplained"


@pytest.mark.parametrize(("read", "cause"), [(10_976, "not_cached"), (10_975, "unexplained")])
def test_history_that_was_never_marked(last, read, cause):
    log = PiLog().turn(0, 12_000, 8_000).turn(read, 0, 20_000 - read)
    assert last(log)["cause"] == cause


def test_a_model_that_never_caches_wastes_nothing_after_the_switch(tmp_path):
    log = opened().turn(input=20_000, model="local").turn(input=20_000, model="local")
    requests = log.load(tmp_path).requests
    assert requests["cause"].to_list() == ["first_request", "model_switch", "none"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": "claude-opus-4-5"}, "model_switch"),
        ({"provider": "amazon-bedrock"}, "model_switch"),
        ({"responseModel": "claude-opus-4-5"}, "model_switch"),
        ({"model": "alias", "responseModel": "claude-sonnet-4-5"}, "unexplained"),
        ({"thinkingLevel": "high"}, "unexplained"),  # the earlier level is unknown
    ],
)
def test_switches_are_read_from_the_requests(last, fields, cause):
    assert last(opened().turn(0, 20_000, **fields))["cause"] == cause


def test_a_level_chosen_and_undone_is_no_change(last):
    log = PiLog(version=1, thinkingLevel="off").turn(write=20_000)
    log.add("thinking_level_change", thinkingLevel="high")
    log.add("thinking_level_change", thinkingLevel="off").turn(0, 20_000)
    assert last(log)["cause"] == "unexplained"
    log.add("thinking_level_change", thinkingLevel="low").turn(0, 20_000)
    assert last(log)["evidence"] == "the thinking level went from off to low"


@pytest.mark.parametrize(
    ("kind", "cause", "rebilled"),
    [("compaction", "compaction", 0), ("branch_summary", "unexplained", 9_000)],
)
def test_only_a_compaction_excuses_a_miss(last, kind, cause, rebilled):
    request = last(opened().add(kind).turn(0, 9_000))
    assert (request["cause"], request["rebilled_tokens"]) == (cause, rebilled)


def test_patches_add_up_across_a_failed_request(last):
    log = opened().system(sections={"skills": None}).turn(stopReason="error")
    log.system(toolsAdded=[{"name": "grep"}], toolsRemoved=[{"name": "ls"}]).turn(0, 20_000)
    request = last(log)
    assert (request["cause"], request["changed_parts"]) == (
        "prefix_change",
        ["skills", "grep", "ls"],
    )
    assert request["evidence"] == (
        "the log shows: section skills removed, tool grep added, tool ls removed"
    )


def test_declaring_the_prompt_in_an_old_session_is_no_patch(last):
    log = opened().system(sections={"preamble": "You are", "cwd": "/app"}).turn(0, 20_000)
    assert last(log)["cause"] == "unexplained"


@pytest.mark.parametrize(("stop", "cause"), [("stop", "history_edit"), ("aborted", "unexplained")])
def test_dropping_a_failed_reply_is_no_history_edit(last, stop, cause):
    log = opened(stopReason=stop)
    log.add("context_edit", targetId=log.leaf, replacement=None).reply(0, 20_000)
    assert last(log)["cause"] == cause


def test_a_branch_compares_with_its_own_ancestor_and_ignores_its_sibling(last):
    log = opened().system(sections={"rules": "x"}).add("compaction").turn(0, 50_000, model="other")
    request = last(log.back_to(3).turn(2_000, 30_000))
    assert (request["cause"], request["rebilled_tokens"]) == ("branch", 18_000)
    assert (request["previous_line"], request["changed_parts"]) == (3, [])


def test_evidence_names_the_other_causes_that_fit(last):
    log = opened().system(sections={"rules": "x"}).turn(0, 20_000, after=301)
    assert last(log)["evidence"] == (
        "idle for 5 min 1 s, past the cache's lifetime of 5 min; "
        "also fits prefix_change (the log shows: section rules changed)"
    )
