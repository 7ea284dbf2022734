"""Other processes, object stores and clusters give the result of one process on local files."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import fsspec
import pytest
from distributed import Client

import cacheprobe
from cacheprobe.analysis.scan import workers
from tests.analysis.histories import random_log
from tests.pi_log import numbers
from tests.servers import LOOPBACK, free_ports

URL = "s3://cacheprobe/sessions"


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    for seed in range(24):
        random_log(seed).write(folder)
    random_log(0).fork("fork").turn(0, 9_000).write(folder / "deeper")
    (folder / "other.jsonl").write_text("{}\n")
    return folder


@pytest.fixture
def many_batches(monkeypatch):
    monkeypatch.setattr(workers, "_BATCH_BYTES", 1)


@pytest.fixture(scope="module")
def bucket(s3, logs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
        patch.setenv("AWS_ACCESS_KEY_ID", s3.key)
        patch.setenv("AWS_SECRET_ACCESS_KEY", s3.secret)
        patch.setenv("AWS_DEFAULT_REGION", s3.region)
        store = fsspec.filesystem("s3", **s3.options)
        store.put(f"{logs}/", URL, recursive=True)
        yield store


@pytest.fixture
def cluster(bucket, tmp_path):
    """Yield a scheduler's address and its two workers, by name."""
    (port,) = free_ports(1)
    address = f"tcp://{LOOPBACK}:{port}"
    with ExitStack() as running:

        def start(*args):
            local = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
            command = [sys.executable, "-m", "dask", *args, *local]
            process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)
            running.enter_context(process)
            running.callback(process.kill)
            return process

        start("scheduler", "--port", str(port))
        options = ("--no-nanny", "--nthreads", "1", "--name")
        processes = {name: start("worker", address, *options, name) for name in "ab"}
        client = running.enter_context(Client(address, timeout=60, set_as_default=False))
        client.wait_for_workers(2, timeout=60)
        yield address, client, processes


def as_if_local(report, logs):
    return json.loads(json.dumps(report).replace(URL, str(logs)))


def test_a_pool_of_processes(logs, monkeypatch):
    expected = numbers(logs)
    monkeypatch.setattr(workers, "_BATCH_BYTES", 1)
    assert numbers(logs) == expected


def test_a_pool_needs_no_main_guard_in_the_callers_script(logs, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, cacheprobe\n"
        "from cacheprobe.analysis.scan import workers\n"
        "workers._BATCH_BYTES = 1\n"
        "print(cacheprobe.load(sys.argv[1], index=False).sessions.height)\n"
    )
    run = subprocess.run([sys.executable, tmp_path / "script.py", logs], capture_output=True)
    assert run.stdout == b"25\n"


def test_logs_and_exports_behind_a_url(bucket, logs, tmp_path, home):
    expected = numbers(logs)
    assert as_if_local(numbers(URL, index=True), logs) == expected
    assert as_if_local(numbers(f"{URL}/", index=True), logs) == expected
    assert numbers(f"{URL}/s1.jsonl")["overview"] == numbers(logs / "s1.jsonl")["overview"]
    cacheprobe.export(cacheprobe.load(logs), tmp_path / "out")
    bucket.put(f"{tmp_path}/out/", "s3://cacheprobe/exports/a", recursive=True)
    assert numbers("s3://cacheprobe/exports") == expected


@pytest.mark.parametrize("url", ["s3://cacheprobe/nothing", "s3://no-bucket/x", "nonsense://x"])
def test_a_bad_url_is_named(bucket, url):
    with pytest.raises(cacheprobe.CacheprobeError, match=url):
        cacheprobe.load(url)


def test_a_cluster_also_when_a_worker_is_killed_mid_run(cluster, logs, many_batches):
    address, client, processes = cluster
    expected = numbers(logs)
    assert as_if_local(numbers(URL, scheduler=address), logs) == expected

    def tasks_of_a(dask_scheduler):
        return sum(len(w.processing) for w in dask_scheduler.workers.values() if w.name == "a")

    with ThreadPoolExecutor() as background:
        run = background.submit(numbers, URL, scheduler=address)
        while not client.run_on_scheduler(tasks_of_a):
            assert not run.done()
            time.sleep(0.005)
        processes["a"].kill()
        assert as_if_local(run.result(timeout=120), logs) == expected
    assert len(client.nthreads()) == 1


def test_a_scheduler_that_does_not_answer(logs, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_S", 0.2)
    with pytest.raises(cacheprobe.CacheprobeError, match="no Dask scheduler answers"):
        cacheprobe.load(logs, index=False, scheduler=f"{LOOPBACK}:{free_ports(1)[0]}")
