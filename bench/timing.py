"""Timing contestants fairly: checked first, then taken in turn with pauses between them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import faltung as ft

Array = NDArray[Any]

# Idle workers spin for up to 200 ms (Intel's OpenMP), and would take cores from the next in turn.
PAUSE_SECONDS = 0.3
TOLERANCE = 1e-4


@dataclass
class Contestant:
    """One library in one mode, ready to do the work once for each call of `run`."""

    library: str
    mode: str
    run: Callable[[], Array]
    seconds: list[float] = field(default_factory=list)

    def milliseconds(self, percentile: float = 50) -> float:
        return 1e3 * float(np.percentile(self.seconds, percentile))


def cpu() -> str:
    return next(device.description for device in ft.devices() if device.name == "cpu")


def relative_error(result: Array, expected: Array) -> float:
    if result.shape != expected.shape:
        raise SystemExit(f"a result has the shape {result.shape}, not {expected.shape}")
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


def check(contestant: Contestant, expected: Array) -> float:
    """The contestant's error. A wrong result ends the benchmark."""
    error = relative_error(contestant.run(), expected)
    if not error <= TOLERANCE:
        raise SystemExit(f"{contestant.library} ({contestant.mode}) is wrong by {error:.1e}")
    return error


def race(contestants: list[Contestant], rounds: int, seconds: float) -> None:
    """Gives each contestant `rounds` turns of about `seconds`, and records every call's time."""
    for _ in range(rounds):
        for contestant in contestants:
            time.sleep(PAUSE_SECONDS)
            contestant.run()  # wakes its workers and refills the caches
            end = time.perf_counter() + seconds
            while True:
                start = time.perf_counter()
                contestant.run()
                stop = time.perf_counter()
                contestant.seconds.append(stop - start)
                if stop >= end:
                    break
