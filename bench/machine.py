"""What the figures were measured on."""

import subprocess
from functools import cache
from importlib.metadata import distributions

import faltung as ft

from .libraries import PEERS, TINYGRAD
from .models import BUILD
from .report import Record

PEAK_PROGRAM = BUILD.parent / "dev" / "bin" / "fma_peak"


def describe(threads: int) -> Record:
    cpu = next(device.description for device in ft.devices() if device.name == "cpu")
    cpu = cpu.rsplit(",", 1)[0]  # less the number of threads that it has
    versions = {"Faltung": ft.__version__}
    for peer in (*PEERS, TINYGRAD):
        for installed in distributions(name=peer.distribution):
            versions[peer.title] = installed.version
    return {"cpu": cpu, "threads": threads, "versions": versions}


@cache
def peak_gflops(threads: int) -> float:
    if not PEAK_PROGRAM.exists():
        raise SystemExit(f"{PEAK_PROGRAM} is missing: `make bench` builds it")
    return float(subprocess.check_output([PEAK_PROGRAM, str(threads)]))
