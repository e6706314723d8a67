import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ranks import ten_steps

import faltung as ft

BUILD = Path(__file__).parents[2] / "build" / "dev"


def test_exchanges_between_three_ranks(mpirun):
    job = mpirun(3, "exchanges")
    assert (job.returncode, job.stdout) == (0, "done\n" * 3), job.stderr


def test_two_ranks_follow_one_process_on_the_doubled_batch(mpirun, tmp_path):
    job = mpirun(2, "train", tmp_path)
    assert job.returncode == 0, job.stderr
    first, second = (np.load(tmp_path / f"{rank}.npy") for rank in (0, 1))
    assert first.tobytes() == second.tobytes()
    np.testing.assert_allclose(first, ten_steps(ft.Group()), rtol=0, atol=1e-4)


def test_a_program_may_start_and_stop_mpi_itself(mpirun):
    job = mpirun(2, "with_its_own_mpi")
    assert job.returncode == 0, job.stderr


def test_the_launcher_of_another_mpi_is_refused(mpirun, monkeypatch, tmp_path):
    monkeypatch.setenv("PMI_SIZE", "2")
    job = mpirun(1, "train", tmp_path)
    assert "started 2 processes, but MPI sees one" in job.stderr


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("kill", "signal 9"),
        ("raise", "RuntimeError: a bad batch"),
        ("exit", "rank 1 has exited"),
        ("exit before joining", "process rank 1"),
    ],
)
def test_a_rank_that_goes_ends_the_job(mpirun, how, message, tmp_path):
    job = mpirun(2, "fail", how, tmp_path)
    assert job.returncode != 0
    assert message in job.stderr
    assert "carried on" not in job.stdout


@pytest.mark.parametrize("make", [ft.Group, ft.mpi_world])
def test_a_process_alone_is_a_group_of_one(make, rng):
    group, values = make(), rng.standard_normal(4, np.float32)
    assert not ft.started_by_mpirun()
    assert (group.rank, group.size) == (0, 1)
    w = ft.parameter(values)
    group.broadcast([w])
    np.testing.assert_array_equal(ft.function([], group.mean(w))(), values)
    with pytest.raises(ft.Error, match=r"int64\[3\] is not a float"):
        group.mean([w, ft.arange(3)])


def test_the_library_works_without_the_module(tmp_path):
    library = shutil.copy(BUILD / "bin" / "libfaltung.so", tmp_path)
    code = "import faltung as ft; print(ft.Group(), 'mpi.so' in open('/proc/self/maps').read())"
    job = subprocess.run(
        [sys.executable, "-c", f"{code}; ft.mpi_world()"],
        env={"LD_PRELOAD": library},
        capture_output=True,
        text=True,
        check=False,
    )
    assert job.stdout == "Group(rank=0, size=1) False\n"
    assert "DeviceError: mpi_world: cannot load the mpi module" in job.stderr
    assert str(tmp_path / "libfaltung_mpi.so") in job.stderr
