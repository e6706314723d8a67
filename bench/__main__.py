"""Runs the benchmarks that are named: networks beside the peers, or Faltung's own overheads."""

import sys

from .overhead import BENCHMARKS
from .timing import cpu


def main() -> None:
    words = sys.argv[1:]
    if BENCHMARKS.keys().isdisjoint(words):
        from . import compare  # only here, since it needs the peers installed

        compare.main()
        return
    if others := [word for word in words if word not in BENCHMARKS]:
        raise SystemExit(f"{' and '.join(BENCHMARKS)} take no option or network: {others[0]}")
    print("CPU:", cpu())
    for name in words:
        print(f"\n{name}", flush=True)
        BENCHMARKS[name]()


if __name__ == "__main__":
    main()
