"""What `cmake --install` puts down serves a project outside this one."""

import subprocess
from pathlib import Path

import faltung as ft

BUILD = Path(__file__).parents[2] / "build" / "dev"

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
  std::cout << f({ft::Tensor::from<float>({3, -2, 4}, {3})})[0].values<float>()[0];
}
"""


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_a_project_finds_links_and_runs_the_library(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    assert ft.__version__ in run(prefix / "bin" / "faltung", "--version")
    assert list(prefix.glob("lib*/libfaltung_mpi.so"))

    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "user.cc").write_text(PROGRAM)
    run("cmake", "-S", tmp_path, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    assert run(build / "user") == "7"
