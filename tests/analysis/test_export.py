"""An export holds all that a report needs."""

import json
import shutil
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pytest

import cacheprobe
from tests.analysis.histories import random_log
from tests.pi_log import SECRET, PiLog, numbers

TABLES = ("probes", "requests", "sessions", "turns")


def export(source, out, label=None, **options):
    return cacheprobe.export(cacheprobe.load(source, index=False, **options), out, label=label)


@pytest.fixture
def team(tmp_path):
    """Two people's logs. One forked a session of the other's, and has some damage."""
    logs = [random_log(seed) for seed in range(8)]
    for number, log in enumerate(logs):
        log.write(tmp_path / "logs" / "ab"[number % 2])
    fork = logs[0].fork("fork").turn(0, 9_000).write(tmp_path / "logs/b")
    fork.write_text(fork.read_text() + "torn")
    (tmp_path / "logs/b/other.jsonl").write_text("{}\n")
    return tmp_path / "logs"


def test_duckdb_and_pandas_get_real_types_and_no_prompt_text(team, tmp_path):
    data = export(team, tmp_path / "out")
    assert sorted(path.stem for path in (tmp_path / "out").iterdir()) == list(TABLES)
    for table in TABLES:
        path = tmp_path / f"out/{table}.parquet"
        assert len(pd.read_parquet(path)) == getattr(data, table).height > 0
        assert SECRET not in pl.read_parquet(path).write_json()
    frame = pd.read_parquet(tmp_path / "out/requests.parquet")
    assert str(frame["started_at"].dtype) == "datetime64[ms, UTC]"
    assert (frame["model"].dtype, frame["cause"].dtype) == ("category", "category")
    requests = duckdb.read_parquet(str(tmp_path / "out/requests.parquet"))
    [(kind, waste)] = requests.aggregate("typeof(min(started_at)), sum(wasted_usd)").fetchall()
    assert kind == "TIMESTAMP WITH TIME ZONE"
    assert waste == pytest.approx(numbers(team)["overview"]["wasted_usd"])


@pytest.mark.parametrize(
    "options",
    [{}, {"exclude": "s0.jsonl"}, {"start": "2026-12-03"}, {"ttl": "1h"}, {"since": "2030-01-01"}],
)
def test_exports_give_the_same_report_as_the_logs(team, tmp_path, options):
    expected = numbers(team, **options)
    export(team, tmp_path / "whole")
    for person in "ab":
        export(team / person, tmp_path / "each" / person)
    assert numbers(tmp_path / "whole", **options) == expected
    assert numbers(tmp_path / "each", **options) == expected
    assert numbers(tmp_path / "each", tmp_path / "whole", team, **options) == expected


def test_labels_tell_people_apart_and_survive_an_export_without_one(team, tmp_path):
    for person in "ab":
        export(team / person, tmp_path / "out", label=person)
    export(team, tmp_path / "out")
    rows = numbers(tmp_path / "out", by="label")["breakdown"]["rows"]
    own = numbers(team / "a")["overview"]["requests"]
    total = numbers(team)["overview"]["requests"]
    assert {row["key"]: row["requests"] for row in rows} == {"a": own, "b": total - own}


def test_merging_keeps_deleted_logs_and_follows_growing_ones(team, tmp_path):
    export(team, tmp_path / "out")
    random_log(1).turn(0, 30_000).write(team / "b")
    expected = numbers(team)
    shutil.rmtree(team / "a")
    export(team, tmp_path / "out")
    assert numbers(tmp_path / "out") == expected


def test_exports_of_different_periods_add_up(tmp_path):
    log = PiLog().user().baseline().reply(write=9_000).turn(0, 9_000, after=86_400)
    path = log.write(tmp_path / "logs")
    export(path, tmp_path / "out", start="2026-12-02")
    assert numbers(tmp_path / "out") == numbers(path, start="2026-12-02")
    export(path, tmp_path / "out", end="2026-12-02")
    assert numbers(tmp_path / "out") == numbers(path)


def test_a_log_that_pi_rewrote_with_ids_counts_once(tmp_path):
    for version in (1, 3):
        path = PiLog(version=version).turn(write=9_000).turn(0, 9_000).write(tmp_path / "logs")
        export(path, tmp_path / "out")
    assert numbers(tmp_path / "out") == numbers(path)


def newer(path):
    about = {"cacheprobe": json.dumps({"format_version": 2})}
    pl.read_parquet(path).write_parquet(path, metadata=about)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (newer, "newer cacheprobe"),
        (lambda path: path.write_bytes(path.read_bytes()[:99]), "cannot be read"),
        (lambda path: pl.DataFrame({"a": [1]}).write_parquet(path), "not written by cacheprobe"),
        (Path.unlink, "export"),
    ],
)
@pytest.mark.parametrize("table", ["requests", "sessions"])
def test_an_export_that_cannot_be_merged_is_left_alone(tmp_path, damage, cause, table):
    path = PiLog().turn(write=9_000).write(tmp_path / "logs")
    export(path, tmp_path / "out")
    damage(tmp_path / f"out/{table}.parquet")
    before = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    with pytest.raises(cacheprobe.CacheprobeError, match=cause):
        export(path, tmp_path / "out")
    assert {file: file.read_bytes() for file in (tmp_path / "out").iterdir()} == before
