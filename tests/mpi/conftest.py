import subprocess
import sys
from pathlib import Path

import pytest

# On this machine alone: shared memory for the data, and loopback for the launcher.
MPIRUN = """mpirun --allow-run-as-root --oversubscribe --bind-to none --timeout 120
    --mca pml ob1 --mca btl self,vader --mca btl_vader_single_copy_mechanism none
    --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 --mca odls_base_sigkill_timeout 0"""


@pytest.fixture
def mpirun():
    """Runs a function of ranks.py on several processes."""

    def run(ranks, *arguments):
        script = Path(__file__).with_name("ranks.py")
        command = [*MPIRUN.split(), "-n", str(ranks), sys.executable, script, *arguments]
        job = subprocess.run(command, capture_output=True, text=True, check=False)
        assert "time limit" not in job.stderr, "the job hung"
        return job

    return run
