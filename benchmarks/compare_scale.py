"""At a million requests: the time of `compare` and `redact`, and the size of the HTML report."""

import time
from collections.abc import Callable

from compare_trials import pool

import cacheprobe

SESSIONS = 20_500
MOST_HTML_BYTES = 5_000_000


def best_of_three(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    data = pool(SESSIONS)
    middle = data.sessions["started_at"][SESSIONS // 2]
    print(data)
    print(f"compare: {best_of_three(lambda: cacheprobe.compare(data, at=middle)):.1f} s")
    print(f"redact: {best_of_three(lambda: cacheprobe.redact(data)):.1f} s")
    size = len(cacheprobe.report(data).render("html").encode())
    print(f"HTML report: {size / 1e6:.2f} MB")
    if size > MOST_HTML_BYTES:
        raise SystemExit("the HTML report is over 5 MB")


if __name__ == "__main__":
    main()
