"""Time `cacheprobe report` beside its peers, as whole processes in one run.

It needs Linux on x86-64, npm to install ccusage and tokscale, and the right to run `unshare -n`,
which keeps them off the network. Without those it compares with the json.loads loop alone.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from synthetic_logs import SHAPES, write_logs

PEERS = Path(__file__).resolve().parent.parent / ".venv/peers"
PEER_PACKAGES = {
    "ccusage": "@ccusage/ccusage-linux-x64@20.0.24",
    "tokscale": "@tokscale/cli-linux-x64-gnu@4.17.0",
}
JSON_LOOP = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    with path.open(encoding="utf-8", errors="replace") as file:
        for line in file:
            try:
                json.loads(line)
            except ValueError:
                pass
"""
# What is compared, with what, by which measure, and the ratio that must hold at 1 GB.
TARGETS = (
    ("first run", "ccusage", "seconds", 0.9),
    ("first run", "json.loads loop", "seconds", 0.4),
    ("repeat run", "tokscale, warm", "seconds", 0.8),
    ("first run", "ccusage", "megabytes", 0.6),
)


class Job(NamedTuple):
    command: list[str | Path]
    prepare: Callable[[], object] = lambda: None


def install_peers() -> dict[str, list[str | Path]]:
    binaries = {
        name: PEERS / "node_modules" / package.rpartition("@")[0] / "bin" / name
        for name, package in PEER_PACKAGES.items()
    }
    try:
        subprocess.run(["unshare", "-n", "true"], check=True)
        if not all(path.exists() for path in binaries.values()):
            flags = ("--ignore-scripts", "--no-audit", "--no-fund", "--silent", "--prefix", PEERS)
            subprocess.run(["npm", "install", *flags, *PEER_PACKAGES.values()], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Leaving out ccusage and tokscale: {error}", file=sys.stderr)
        return {}
    for path in binaries.values():
        path.chmod(0o755)
    return {name: ["unshare", "-n", path] for name, path in binaries.items()}


def jobs(logs: Path, home: Path, agent: str, peers: bool) -> dict[str, Job]:
    report = [sys.executable, "-m", "cacheprobe", "report", logs]
    found = {
        "first run": Job(report, lambda: shutil.rmtree(home / ".cache", ignore_errors=True)),
        "repeat run": Job(report),
        "wc -l": Job(["find", logs, "-name", "*.jsonl", "-exec", "wc", "-l", "{}", "+"]),
        "json.loads loop": Job([sys.executable, "-c", JSON_LOOP, logs]),
    }
    if peers and (tools := install_peers()):
        usual_place = home / {"pi": ".pi/agent/sessions", "claude": ".claude/projects"}[agent]
        usual_place.parent.mkdir(parents=True)
        usual_place.symlink_to(logs)
        found["ccusage"] = Job([*tools["ccusage"], agent, "daily", "--offline", "--json"])
        options = ("models", "--json", "--no-spinner", "-c", agent, "--home", home)
        found["tokscale, warm"] = Job([*tools["tokscale"], *options])
    return found


def run(job: Job, home: Path, watch: Callable[[psutil.Popen], None] = lambda _: None) -> bytes:
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "TOKSCALE_PRICING_CACHE_ONLY": "1"}
    with tempfile.TemporaryFile() as out:
        with psutil.Popen(
            list(map(str, job.command)), env=env, stdout=out, stderr=subprocess.DEVNULL
        ) as process:
            watch(process)
        if process.returncode:
            raise SystemExit(f"{job.command} failed with {process.returncode}")
        out.seek(0)
        return out.read()


def seconds(job: Job, home: Path) -> float:
    job.prepare()
    start = time.perf_counter()
    run(job, home)
    return time.perf_counter() - start


def megabytes(job: Job, home: Path) -> tuple[float, bytes]:
    """The peak of the resident memory of all its processes, added up, and what it printed."""
    peak = 0

    def watch(process: psutil.Popen) -> None:
        nonlocal peak
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.01)

    job.prepare()
    output = run(job, home, watch)
    return peak / 1e6, output


def check_same_work(outputs: dict[str, bytes], totals: dict[str, int]) -> None:
    """A time means nothing if a tool skipped the logs."""
    if outputs["first run"] != outputs["repeat run"]:
        raise SystemExit("the index changed the report")
    for name in outputs.keys() & {"ccusage", "tokscale, warm"}:
        if str(totals["cache_read_tokens"]).encode() not in outputs[name]:
            print(f"Note: {name} does not total the same cache reads", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="default: generated logs")
    parser.add_argument("--mb", type=float, default=1000, help="how much to generate")
    parser.add_argument("--shape", choices=SHAPES, default="pi", help="also tells peers the agent")
    parser.add_argument("--rounds", type=int, default=5, help="the best of them counts")
    parser.add_argument("--no-peers", action="store_true", help="leave out ccusage and tokscale")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        home, logs = Path(scratch, "home"), (args.folder or Path(scratch, "logs")).resolve()
        home.mkdir()
        if not args.folder:
            write_logs(logs, int(args.mb * 1e6), args.shape)
        todo = jobs(logs, home, SHAPES[args.shape][1], not args.no_peers)
        # Sampling memory takes time, so it has a round of its own, which also warms the caches.
        watched = {name: megabytes(job, home) for name, job in todo.items()}
        rounds = [{n: seconds(job, home) for n, job in todo.items()} for _ in range(args.rounds)]
        as_json = Job([*todo["repeat run"].command, "--format", "json"])
        totals = json.loads(run(as_json, home))["overview"]
        size = sum(path.stat().st_size for path in logs.rglob("*.jsonl"))
        if "tokscale, warm" in todo:
            watched["tokscale, warm"] = megabytes(todo["tokscale, warm"], home)

    check_same_work({name: output for name, (_, output) in watched.items()}, totals)
    measured = {
        "seconds": {name: min(times[name] for times in rounds) for name in todo},
        "megabytes": {name: peak for name, (peak, _) in watched.items()},
    }
    print(f"{size / 1e6:,.0f} MB, {totals['sessions']:,} files, {totals['requests']:,} requests")
    for name in todo:
        print(f"{name:<18}{measured['seconds'][name]:7.2f} s{measured['megabytes'][name]:8.0f} MB")
    for ours, peer, unit, limit in TARGETS:
        if peer in todo:
            ratio = measured[unit][ours] / measured[unit][peer]
            print(f"{ours} / {peer}, {unit}: {ratio:.2f} (target at 1 GB: {limit})")


if __name__ == "__main__":
    main()
