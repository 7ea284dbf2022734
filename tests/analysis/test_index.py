"""The index makes a run quicker, and never different."""

import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from platformdirs import user_cache_path

import cacheprobe
from cacheprobe.analysis.scan import index
from tests.analysis.histories import grow, random_log
from tests.pi_log import SECRET, numbers


@pytest.fixture
def root(home):
    return user_cache_path("cacheprobe") / "index"


@pytest.fixture
def logs(tmp_path):
    for seed in range(4):
        random_log(seed).write(tmp_path / "logs")
    return tmp_path / "logs"


def bytes_read(folder):
    seen = [0]
    cacheprobe.load(folder, progress=lambda done, total: seen.append(done))
    return seen[-1]


def test_only_new_or_changed_files_are_read_again(root, logs, monkeypatch):
    everything = sum(path.stat().st_size for path in logs.iterdir())
    assert (bytes_read(logs), bytes_read(logs)) == (everything, 0)
    changed = random_log(0).turn(write=5).write(logs), random_log(9).write(logs)
    assert (bytes_read(logs), bytes_read(logs)) == (sum(p.stat().st_size for p in changed), 0)
    monkeypatch.setattr(index, "reader_version", lambda: "another")
    assert bytes_read(logs) > everything


def test_it_is_private_and_holds_no_prompt_text(root, logs):
    import polars as pl

    numbers(logs)
    assert not root.exists()
    cacheprobe.load(logs)
    assert root.stat().st_mode & 0o077 == 0
    texts = [pl.read_parquet(path).write_json() for path in root.rglob("*.parquet")]
    assert len(texts) == 3
    assert SECRET not in "".join(texts)


@pytest.mark.parametrize("seed", range(3))
def test_any_changes_and_damage_give_the_report_without_it(root, tmp_path, seed):
    rng, folder = random.Random(seed), tmp_path / "logs"
    logs = {name: random_log(rng.random(), name) for name in "abcd"}
    paths = {name: log.write(folder) for name, log in logs.items()}

    def rewrite(name):
        logs[name] = random_log(rng.random(), name)
        logs[name].write(folder)

    def same_size(name):
        path = logs[name].write(folder)
        path.write_text(path.read_text().replace("9000", "1000"))

    def damage(change):
        path = rng.choice(sorted(root.rglob("*.parquet")))
        data = bytearray(path.read_bytes())
        data[rng.randrange(len(data))] ^= 1
        path.unlink() if change is None else path.write_bytes(data[change])

    moves = [
        lambda name: grow(logs[name], rng, 5).write(folder),
        rewrite,
        same_size,
        lambda name: name != "a" and paths[name].unlink(missing_ok=True),
        lambda name: damage(slice(None)),
        lambda name: damage(slice(100)),
        lambda name: damage(None),
    ]
    cacheprobe.load(folder)
    for move in rng.sample(moves * 2, 2 * len(moves)):
        move(rng.choice("abcd"))
        assert numbers(folder, index=True) == numbers(folder)


def test_an_unwritable_place_changes_nothing(root, logs):
    root.parent.mkdir(parents=True)
    root.write_text("a file is in the way")
    assert numbers(logs, index=True) == numbers(logs)


def test_a_write_that_was_killed_is_ignored_and_later_removed(root, logs):
    cacheprobe.load(logs)
    (shard,) = root.iterdir()
    draft = shard.rename(root / "draft-killed")
    next(draft.glob("requests*")).write_bytes(b"PAR1")
    os.utime(draft, (0, 0))
    assert numbers(logs, index=True) == numbers(logs)
    assert not draft.exists()


def test_runs_at_once_agree_and_their_duplicates_are_cleared(root, logs, cli):
    expected = cli("report", logs, "--format", "json", "--no-index").stdout
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: cli("report", logs, "--format", "json"), range(3)))
    assert {run.stdout for run in runs} == {expected}
    shard = next(root.iterdir())
    shutil.copytree(shard, f"{shard}-twin")
    assert numbers(logs, index=True) == numbers(logs)
    assert len(list(root.iterdir())) == 1


def test_small_shards_are_merged(root, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_MOST_SMALL_SHARDS", 2)
    for seed in range(3):
        cacheprobe.load(random_log(seed).write(tmp_path / "logs"))
    assert bytes_read(tmp_path / "logs") == 0
    assert len(list(root.iterdir())) == 1
    assert numbers(tmp_path / "logs", index=True) == numbers(tmp_path / "logs")
