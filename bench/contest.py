"""One case, contested by several libraries in each of their modes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from .libraries import FALTUNG
from .report import Record, progress
from .timing import TOLERANCE, Array, relative_error
from .worker import Failure, Guest, Worker

# A mode whose best call in the trial takes this much longer than another mode's cannot win.
CLEARLY_SLOWER = 1.25
# MNN's large Winograd tiles round to a few 1e-4. That is still float32, so a peer has more room.
PEER_TOLERANCE = 1e-3


@dataclass(eq=False)
class Entry:
    """One library in one mode."""

    worker: Worker
    mode: str
    trial: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    error: float | None = None
    failure: str | None = None

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        try:
            yield
        except (Failure, ValueError) as failure:
            self.failure = str(failure)
            progress(f"{self.worker.library.title} ({self.mode}): {failure}")

    def check(self, result: Array, expected: Array) -> None:
        self.error = relative_error(result, expected)
        if not self.error <= (
            TOLERANCE if self.worker.library.title == FALTUNG.title else PEER_TOLERANCE
        ):
            raise Failure(f"wrong by {self.error:.1e}")

    def try_out(self, first_call: float, seconds: float, budget: float) -> None:
        """A trial of about `seconds`, unless the first call alone has used the whole budget."""
        if first_call > budget:
            self.seconds = self.trial = [first_call]
        else:
            self.trial = self.worker.call(Guest.turn, self.mode, seconds)

    def record(self) -> Record:
        record: Record = {"library": self.worker.library.title, "mode": self.mode}
        if self.failure:
            return record | {"failure": self.failure}
        times = self.seconds or self.trial
        low, median, high = 1e3 * np.percentile(times, [10, 50, 90])
        record |= {"ms": median, "low": low, "high": high, "calls": len(times)}
        return record | {"error": self.error, "raced": bool(self.seconds)}


def finalists(entries: list[Entry]) -> list[Entry]:
    """Of each library, the two modes that did best in the trial, unless one is clearly slower."""
    result = []
    for library in dict.fromkeys(entry.worker.library for entry in entries):
        modes = [each for each in entries if each.worker.library == library and not each.failure]
        modes.sort(key=lambda each: min(each.trial))
        result += [e for e in modes[:2] if min(e.trial) <= CLEARLY_SLOWER * min(modes[0].trial)]
    return result


def race(entries: list[Entry], rounds: int, seconds: float, budget: float = np.inf) -> None:
    """Gives each `rounds` turns of about `seconds`, or fewer once it has used its budget."""
    for _ in range(rounds):
        for entry in entries:
            if not entry.failure and sum(entry.seconds) < budget:
                with entry.recording_failure():
                    entry.seconds += entry.worker.call(Guest.turn, entry.mode, seconds)


def best(records: list[Record], *libraries: str) -> Record | None:
    """The fastest mode of these libraries, or else a failure, or None if they took no part."""
    theirs = [record for record in records if record["library"] in libraries]
    return min(theirs, key=lambda r: (not r.get("raced"), r.get("ms", np.inf)), default=None)


def ratio(records: list[Record], *libraries: str) -> float | None:
    """The median time of the fastest of these libraries over Faltung's."""
    ours, theirs = best(records, FALTUNG.title), best(records, *libraries)
    if ours is None or theirs is None or "failure" in ours or "failure" in theirs:
        return None
    return float(theirs["ms"] / ours["ms"])
