"""Models whose graphs depend on their data, each with a stream of different inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

from .timing import Array

Feed = dict[str, Array]


@dataclass
class Stream:
    title: str
    path: Path
    feeds: list[Feed]
    # For each input that is a state, the output that gives its next value.
    states: dict[str, int] = field(default_factory=dict)

    def results(self, call: Callable[[Feed], list[Array]]) -> Iterator[list[Array]]:
        """Each input's results, and then those of the first again, without end."""
        carried: Feed = {}
        for feed in cycle(self.feeds):
            outputs = call(feed | carried)
            carried = {name: outputs[i] for name, i in self.states.items()}
            yield outputs
