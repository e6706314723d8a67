"""What `cmake --install` puts down serves a project outside this one."""

import subprocess
from pathlib import Path

import faltung as ft

ROOT = Path(__file__).parents[2]

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(user CXX)
find_package(faltung 0.1 REQUIRED)
add_executable(user user.cc)
target_link_libraries(user faltung::faltung)
"""

PROGRAM = """
#include <faltung/faltung.h>
#include <iostream>
namespace ft = faltung;
int main() {
  const ft::Expr x = ft::input("x", {"n"});
  const ft::Function f = ft::function({x}, {ft::sum(ft::relu(x))});
  std::cout << f({ft::Tensor::from<float>({3, -2, 4}, {3})})[0].values<float>()[0] << '\\n';
  try {
    f({ft::Tensor::from<float>({1}, {1, 1})});
  } catch (const ft::ShapeError&) {
    std::cout << "ShapeError\\n";
  }
  try {
    ft::function({x}, {x}, {.device = "opencl"});
  } catch (const ft::DeviceError& error) {
    std::cout << error.what();
  }
}
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_a_project_finds_links_and_runs_the_library(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    run("cmake", "--install", ROOT / "build/dev", "--prefix", tmp_path / "first", "--strip")
    (tmp_path / "first").rename(prefix)
    assert ft.__version__ in run(prefix / "bin" / "faltung", "--version")
    assert list(prefix.glob("lib*/libfaltung_mpi.so"))
    (library,) = prefix.glob(f"lib*/libfaltung.so.{ft.__version__}")
    assert library.stat().st_size < 8e6

    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "user.cc").write_text(PROGRAM)
    run("cmake", "-S", tmp_path, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    # Without drivers the module throws, and the library catches that by its type.
    (tmp_path / "no drivers").mkdir()
    printed = run(build / "user", env={"OCL_ICD_VENDORS": tmp_path / "no drivers"})
    assert printed.startswith("7\nShapeError\n")
    assert "no OpenCL driver" in printed


def test_missing_libraries_are_named_by_their_debian_packages(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("hwy", "PNG")]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", *hidden]
    job = subprocess.run(command, capture_output=True, text=True, check=False)
    assert job.returncode != 0
    assert "apt-get install libhwy-dev libpng-dev\n" in job.stderr


def test_cpp17_is_told_first_that_it_needs_cpp20():
    command = [
        "g++",
        "-std=c++17",
        "-fsyntax-only",
        "-Wfatal-errors",
        f"-I{ROOT}/include",
        "-xc++",
        "-",
    ]
    job = subprocess.run(
        command, input="#include <faltung/faltung.h>", capture_output=True, text=True, check=False
    )
    assert "needs C++20" in next(line for line in job.stderr.splitlines() if "error" in line)
