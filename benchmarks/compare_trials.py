"""How often `compare` finds a difference where there is none, and where waste was halved.

Each trial draws both sides from pools of simulated logs, and calls `cacheprobe.compare`.
"""

import argparse
import json
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from math import ceil, log
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import cacheprobe

POOL = 5000
MOST_FALSE_ALARMS = 0.07
START = datetime(2026, 1, 1, tzinfo=UTC)
WASTE = pl.sum("rebilled_tokens") / (pl.sum("cache_read_tokens") + pl.sum("cache_write_tokens"))


def simulate(rng: random.Random, waste: float = 1) -> list[tuple[int, int]]:
    """A session's requests, as prompt tokens and how many of them were paid twice.

    Its length is log-normal with sigma 1, and it has a chance to miss of its own, 5% on average.
    """
    chance = rng.betavariate(1, 19) * waste
    length = ceil(rng.lognormvariate(log(30), 1))
    prompts = [min(10_000 + 1_500 * number, 150_000) for number in range(length)]
    return [
        (prompt, previous if rng.random() < chance else 0)
        for previous, prompt in zip([0, *prompts], prompts, strict=False)
    ]


def write_log(path: Path, start: datetime, requests: list[tuple[int, int]]) -> None:
    lines: list[object] = [{"type": "session", "id": path.stem, "timestamp": start.isoformat()}]
    cached = 0
    for number, (prompt, lost) in enumerate(requests):
        message = {
            "role": "assistant",
            "provider": "anthropic",
            "model": "claude-sonnet-4-5",
            "timestamp": start.timestamp() * 1000 + number * 10_000,
            "usage": {"cacheRead": cached - lost, "cacheWrite": prompt - cached + lost},
        }
        lines.append({"type": "message", "id": f"{path.stem}-{number}", "message": message})
        cached = prompt
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def pool(size: int, waste: float = 1) -> cacheprobe.Dataset:
    """Sessions that begin half an hour apart."""
    rng = random.Random(1)
    with TemporaryDirectory() as folder:
        for number in range(size):
            path = Path(folder, f"{rng.getrandbits(64):016x}.jsonl")
            write_log(path, START + timedelta(minutes=30 * number), simulate(rng, waste))
        return cacheprobe.load(folder, index=False)


def subset(data: cacheprobe.Dataset, rows: list[int]) -> cacheprobe.Dataset:
    sessions = data.sessions[rows]
    chosen = pl.col("log_id").is_in(sessions["log_id"].implode())
    return replace(data, sessions=sessions, requests=data.requests.filter(chosen))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--sessions", type=int, nargs="+", default=[100], help="on each side")
    args = parser.parse_args()
    # The same sessions, but for half of their misses. A trial never draws one for both sides.
    usual, halved = pool(POOL), pool(POOL, waste=0.5)
    was, now = (data.requests.select(WASTE).item() for data in (usual, halved))
    print(f"waste in the pools: {was:.2%} and {now:.2%} of prompt tokens")
    print("sessions  false alarms  halving found  interval holds the halving")
    for size in args.sessions:
        rng = random.Random(size)
        alarms = found = held = 0
        for _ in range(args.trials):
            rows = rng.sample(range(POOL), 2 * size)
            before = subset(usual, rows[:size])
            same, less = (
                cacheprobe.compare(before, subset(data, rows[size:])).to_dict()
                for data in (usual, halved)
            )
            alarms += same["verdict"] != "too_little_data"
            found += less["verdict"] == "better"
            low, high = less["waste"]["interval"]
            held += low <= now - was <= high
        alarms, found, held = (number / args.trials for number in (alarms, found, held))
        print(f"{size:>8}  {alarms:>12.1%}  {found:>13.1%}  {held:>26.1%}", flush=True)
        if alarms > MOST_FALSE_ALARMS:
            raise SystemExit(
                f"more than {MOST_FALSE_ALARMS:.0%} of the trials raised a false alarm"
            )


if __name__ == "__main__":
    main()
