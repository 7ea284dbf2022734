"""Per million tokens, a read costs $0.30, a short write $3.75 and a 1 h write $6."""

import pytest

from cacheprobe.analysis.sources import SOURCES
from tests.pi_log import PiLog, numbers

M = 100_000  # so a miss wastes $0.345, a 1 h write adds $0.225, and a warm costs $0.03


@pytest.fixture
def replay(tmp_path):
    def run(log):
        what_if = numbers(log.write(tmp_path))["decision"]["what_if"]
        return what_if | {fix["fix"]: fix for fix in what_if["fixes"]}

    return run


def opened(**fields):
    return PiLog().turn(write=M, **fields)


def patched(log):
    return log.system(sections={"project_context": str(len(log.lines))})


@pytest.mark.parametrize(("idle", "net"), [(3600, 0.345 - 0.225), (3601, -0.45), (60, -0.45)])
def test_the_long_lifetime_pays_for_every_write_left(replay, idle, net):
    assert replay(opened().turn(0, M, after=idle))["long_lifetime"]["net_usd"] == pytest.approx(net)


@pytest.mark.parametrize(
    ("idle", "saving", "warms"), [(539, 0.345, 1), (540, 0.345, 2), (1920, 0.345, 6), (1921, 0, 6)]
)
def test_warming_pays_for_every_pause_and_the_last(replay, idle, saving, warms):
    outcome = replay(opened().turn(0, M, after=idle))["keep_warm"]
    assert (outcome["saving_usd"], outcome["cost_usd"]) == pytest.approx(
        (saving, (warms + 6) * 0.03)
    )


def test_fixes_already_in_use_are_not_offered(replay):
    assert "keep_warm" not in replay(opened().warm(M).turn(0, M, after=900))
    long = {"usage": {"cacheWrite1h": M}}
    assert replay(opened(**long).turn(0, M, after=4000, **long))["fixes"] == []


def test_a_miss_with_two_causes_needs_both_fixes_and_counts_once(replay):
    what_if = replay(patched(opened()).turn(0, M, after=3000))
    assert what_if["freeze_prefix"]["saving_usd"] == what_if["long_lifetime"]["saving_usd"] == 0
    assert what_if["plan"]["fixes"] == ["freeze_prefix", "long_lifetime"]
    assert what_if["plan"]["net_usd"] == pytest.approx(0.345 - 0.225)


def test_the_plan_takes_one_way_to_outlast_a_pause(replay):
    what_if = replay(opened().turn(0, M, after=400).turn(0, M, after=400))
    assert what_if["keep_warm"]["net_usd"] == pytest.approx(0.69 - 8 * 0.03)
    assert what_if["plan"] == {"fixes": ["long_lifetime"], "net_usd": pytest.approx(0.69 - 0.225)}


def test_what_would_have_missed_anyway_is_no_saving(replay):
    log = patched(opened()).add("context_edit", targetId="x").turn(0, M).turn(0, M)
    what_if = replay(log)
    assert what_if["freeze_prefix"]["saving_usd"] == 0
    assert what_if["plan"] == {"fixes": [], "net_usd": 0}
    assert what_if["unexplained_usd"] == pytest.approx(0.345)


@pytest.mark.parametrize(("section", "misses"), [("model", 1), ("skills", 0)])
def test_a_switch_moves_the_model_section_by_itself(replay, section, misses):
    log = opened().system(sections={section: "x"}).turn(0, M, model="claude-sonnet-4-6")
    assert replay(log)["no_switching"]["misses"] == misses


def test_each_part_that_moved_gets_its_remedy(replay):
    log = PiLog().user().baseline().reply(write=M)
    log.user().delta(spFull="1", contextFiles="1").reply(0, M).user().delta(spFull="2").reply(0, M)
    remedies = {tuple(remedy["parts"]): remedy["action"] for remedy in replay(log)["remedies"]}
    known = SOURCES["pi"].remedies
    assert remedies == {("contextFiles",): known["contextFiles"], ("spFull",): known["spFull"]}
