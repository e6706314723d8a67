"""Each GEMM micro-kernel, as a share of the machine's float32 peak."""

from . import machine
from .report import Results, table
from .timing import Settings


def run(_settings: Settings, _names: list[str]) -> Results:
    peak = machine.peak_gflops(1)
    lines = [line.split("\t") for line in machine.run_program("micro_kernels").splitlines()]
    most_rows = max(map(len, lines)) - 3
    rows = [[*line[:3], *(f"{float(each) / peak:.0%}" for each in line[3:])] for line in lines]
    table(
        ["Instructions", "Types", "Columns", *(f"Rows: {i + 1}" for i in range(most_rows))],
        [row + [""] * (most_rows + 3 - len(row)) for row in rows],
    )
    return {" ".join(line[:3]): {"gflops": list(map(float, line[3:]))} for line in lines}
