"""What the figures were measured on."""

import subprocess
from functools import cache
from importlib.metadata import distributions

import faltung as ft

from .libraries import PEERS, TINYGRAD
from .models import BUILD
from .report import Record

PROGRAMS = BUILD.parent / "dev" / "bin"


def describe(threads: int) -> Record:
    cpu = next(device.description for device in ft.devices() if device.name == "cpu")
    cpu = cpu.rsplit(",", 1)[0]  # less the number of threads that it has
    versions = {"Faltung": ft.__version__}
    for peer in (*PEERS, TINYGRAD):
        for installed in distributions(name=peer.distribution):
            versions[peer.title] = installed.version
    return {"cpu": cpu, "threads": threads, "versions": versions}


def run_program(name: str, *arguments: object) -> str:
    """What one of the benchmarks' C++ programs prints."""
    program = PROGRAMS / name
    if not program.exists():
        raise SystemExit(f"{program} is missing: `make bench` builds it")
    return subprocess.check_output([str(program), *map(str, arguments)], text=True)


@cache
def peak_gflops(threads: int) -> float:
    return float(run_program("fma_peak", threads))
