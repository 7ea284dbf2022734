"""Random pi sessions for property tests."""

import random
from datetime import timedelta

from tests.pi_log import START, PiLog, tokens


def random_log(seed, name=None):
    rng = random.Random(seed)
    start = START + timedelta(hours=rng.randrange(100))
    log = PiLog(name or f"s{seed}", start, cwd=rng.choice(["/app", "/web"]))
    return grow(log, rng, rng.randrange(60))


def grow(log, rng, steps):
    def reply():
        log.reply(
            rng.choice([0, 9_000, 20_000]),
            rng.choice([0, 500, 12_000]),
            after=rng.choice([5, 100, 400, 2_000]),
            model=rng.choice(["claude-sonnet-4-5"] * 6 + ["gpt-5.4", "homegrown"]),
            thinkingLevel=rng.choice(["low"] * 6 + ["high"]),
            priced=rng.random() < 0.9,
        )

    moves = {
        reply: 12,
        log.user: 8,
        log.baseline: 1,
        log.start: 1,
        lambda: log.event("end"): 0.5,
        lambda: log.delta(spFull=f"{rng.getrandbits(64):016x}"): 2,
        lambda: log.v2(error="boom"): 0.5,
        lambda: log.warm(20_000): 0.5,
        lambda: log.add("compaction", usage=tokens(input=5_000)): 0.5,
        lambda: log.system(sections={"rules": "x"}): 1,
        lambda: log.add("context_edit", targetId="x"): 1,
        lambda: len(log.lines) > 1 and log.back_to(rng.randint(2, len(log.lines))): 1,
    }
    for move in rng.choices(list(moves), list(moves.values()), k=steps):
        log.wait(1)
        move()
    return log
