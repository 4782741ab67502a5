"""Times runners side by side: each in its own process, taking turns."""

import math
import statistics
import time
from dataclasses import dataclass

import lamella as lm
from benchmarks.worker import Worker, timed

# Long enough for the last runner's threads to stop spinning.
_PAUSE = 0.25
# By this share, rounding may move the losses of the first steps.
_TOLERANCE = 2e-4


@dataclass
class Timing:
    """`turns` holds the median step of each turn, in seconds."""

    runner: str
    report: dict
    turns: list[float]

    @property
    def median(self):
        return statistics.median(self.turns)

    @property
    def spread(self):
        """Half of the range between the quartiles, as a share of the median."""
        low, _, high = statistics.quantiles(self.turns, n=4, method="inclusive")
        return (high - low) / 2 / self.median

    def __str__(self):
        milliseconds = self.median * 1e3
        digits = max(0, 2 - math.floor(math.log10(milliseconds)))
        return f"{milliseconds:.{digits}f} ±{self.spread:.0%}"


def _far_behind(timing, peers):
    return min(timing.turns) > 2 * min(peer.median for peer in peers)


def check_alike(ours, theirs, steps=None):
    pairs = list(zip(ours.report["losses"], theirs.report["losses"], strict=False))[:steps]
    if len(pairs) < 2 or not all(math.isclose(*pair, rel_tol=_TOLERANCE) for pair in pairs):
        raise RuntimeError(f"the losses of {ours.runner} and {theirs.runner} differ: {pairs}")


def compare(entries, turns, seconds, *, alike=False, **options):
    """A Timing for each (runner, task), the first being ours.

    If they are `alike`, they begin with the same weights, and their first losses must agree.
    A peer that takes twice as long as the best peer stops after three turns.
    """
    workers = []
    try:
        for runner, task in entries:
            workers.append(Worker(runner, task, **options))
        timings = [Timing(worker.runner, worker.report, []) for worker in workers]
        for timing in timings[1:] if alike else ():
            check_alike(timings[0], timing)
        peers = [timing for timing in timings if "lamella" not in timing.runner]
        for turn in range(turns):
            for worker, timing in zip(workers, timings, strict=True):
                if turn >= 3 and timing in peers and _far_behind(timing, peers):
                    continue
                time.sleep(_PAUSE)
                timing.turns.append(statistics.median(worker.times(seconds)))
        return timings
    finally:
        for worker in workers:
            worker.close()


def compare_threads(step, counts, seconds):
    """A Timing of one Lamella step for each thread count. A turn is a single step."""
    timings = [Timing(f"{count} threads", {}, []) for count in counts]
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(timings[0].turns) < 4:
        for count, timing in zip(counts, timings, strict=True):
            lm.set_threads(count)
            timing.turns.append(timed(step))
    # The first step at each count makes a plan.
    return [Timing(timing.runner, {}, timing.turns[1:]) for timing in timings]
