"""What the int8 and bfloat16 benchmarks share: a race with peers, and with Faltung's float32."""

from statistics import geometric_mean

from .contest import Entry, best, race, ratio
from .deployed import TURN_SECONDS, TURNS_PER_ROUND
from .deployed_networks import DEPLOYED
from .models import Model
from .report import Record, Results, milliseconds, table, times
from .timing import Settings, relative_error
from .worker import Failure, Guest, Worker


def contest(
    original: Model,
    model: Model,
    mode: str,
    bound: float,
    workers: list[Worker],
    settings: Settings,
) -> Record:
    """The first worker is Faltung's, whose error must be within `bound`."""
    entries = [Entry(worker, mode) for worker in workers]
    for entry in entries:
        with entry.recording_failure():
            entry.worker.call(Guest.enter, "inference", model, settings.threads, entry.mode)
            result = entry.worker.call(Guest.result, entry.mode)[0]
            entry.error = relative_error(result, model.array("expected"))
            # A peer that saturates is timed all the same.
            if entry is entries[0] and not entry.error <= bound:
                raise Failure(f"wrong by {entry.error:.1e}")
    in_float = Entry(workers[0], "float32")
    in_float.worker.call(Guest.enter, "inference", original, settings.threads, in_float.mode)
    in_float.worker.call(Guest.result, in_float.mode)
    race([*entries, in_float], TURNS_PER_ROUND * settings.rounds, TURN_SECONDS * settings.pace)
    records = [entry.record() for entry in entries]
    title = DEPLOYED[original.name].title
    return {"title": title, "entries": records, "float32": in_float.record()}


def report(results: Results, main: tuple[str, ...]) -> None:
    for heading, is_main in ("Network", True), ("Other networks", False):
        cases = [case for name, case in results.items() if (name in main) == is_main]
        if not cases:
            continue
        titles = [record["library"] for record in cases[0]["entries"]]
        ratios = [ratio(case["entries"], *titles[1:]) for case in cases]
        rows = []
        for case, speed in zip(cases, ratios, strict=True):
            ours = case["entries"][0].get("ms")
            over_float = case["float32"]["ms"] / ours if ours else None
            spreads = [milliseconds(best(case["entries"], title), spread=True) for title in titles]
            rows.append([case["title"], times(speed), times(over_float), *spreads])
        mean = geometric_mean(filter(None, ratios)) if all(ratios) else None
        rows.append(["Geometric mean", times(mean), *[""] * (len(titles) + 1)])
        table([heading, "Ratio", "Over own float32", *(f"{title}, ms" for title in titles)], rows)
