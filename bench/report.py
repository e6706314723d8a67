"""Results as Markdown on standard output, and as JSON in build/bench/results."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from .models import BUILD

Record = dict[str, Any]
# A benchmark's record of each case, by the case's name.
Results = dict[str, Record]


def progress(message: str) -> None:
    print(f"  {message}", file=sys.stderr, flush=True)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(str(cell).replace("|", "\\|") for cell in row), "|")
    print(flush=True)


def number(value: float) -> str:
    """Three significant digits, or the whole number."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def milliseconds(record: Record | None, spread: bool = False) -> str:
    if record is None:
        return "-"
    if "failure" in record:
        return "failed"
    bounds = "{} to {}".format(*(number(record[end]) for end in ("low", "high")))
    return number(record["ms"]) + f" ({bounds if record['calls'] > 1 else 'one call'})" * spread


def share(record: Record | None, case: Record) -> str:
    """Of the peak, counting the plain algorithm's operations: fewer can take it past 100%."""
    if record is None or "failure" in record:
        return "-"
    return f"{case['flops'] / (record['ms'] * 1e6) / case['peak_gflops']:.0%}"


def failures(results: Results, library: str | None = None) -> list[str]:
    return [
        f"{name}, {record['library']} ({record['mode']}): {record['failure']}"
        for name, case in results.items()
        for record in case.get("entries", [])
        if "failure" in record and library in (None, record["library"])
    ]


def load(benchmark: str) -> Results:
    path = BUILD / "results" / f"{benchmark}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save(benchmark: str, results: Results, context: Record) -> None:
    """Keeps the latest result of each case, so that a run of a few loses none of the others."""
    merged = load(benchmark) | {name: case | context for name, case in results.items()}
    (BUILD / "results").mkdir(parents=True, exist_ok=True)
    (BUILD / "results" / f"{benchmark}.json").write_text(json.dumps(merged, indent=1) + "\n")
