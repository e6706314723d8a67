"""Timing contestants fairly: checked first, and then taken in turn."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# Does the work once, and returns the result.
Run = Callable[[], Array]

TOLERANCE = 1e-4
# After a call this long, waking the workers and refilling the caches no longer shows.
LONG_CALL_SECONDS = 0.1


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int = 5  # turns for each contestant
    pace: float = 1  # scales the length of every turn
    batch: int = 1
    without: tuple[str, ...] = ()  # peers, and "compile" for torch.compile
    runs: int = 1  # of a training contest, each in new processes


def relative_error(result: Array, expected: Array) -> float:
    if result.shape != expected.shape:
        raise ValueError(f"the result has the shape {result.shape}, not {expected.shape}")
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


def check(name: str, result: Array, expected: Array) -> None:
    """A wrong result ends the benchmark."""
    error = relative_error(result, expected)
    if not error <= TOLERANCE:
        raise SystemExit(f"{name} is wrong by {error:.1e}")


def timed(run: Run) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def turn(run: Run, seconds: float) -> list[float]:
    """The time of each call in about `seconds`, after one that warms up."""
    first = timed(run)
    times = [first if first > LONG_CALL_SECONDS else timed(run)]
    end = time.perf_counter() + seconds - times[0]
    while time.perf_counter() < end:
        times.append(timed(run))
    return times
