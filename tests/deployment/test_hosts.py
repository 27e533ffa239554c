"""The potential of the examples, built by CMake and called from C++ and Fortran."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import torch
from oracle import assert_close
from test_c_programs import needs

import tensorscript as ts

EXAMPLE = Path(__file__).parents[2] / "examples" / "molecular_dynamics"


def numbers_from(program):
    return torch.tensor(list(map(float, subprocess.check_output(program).split())), dtype=torch.float64)


@needs("cmake", "c++", "gfortran")
def test_cpp_and_fortran_agree_with_eager(tmp_path):
    strict = [f"-DCMAKE_{language}_FLAGS=-Wall -Wextra -Werror -pedantic" for language in ("C", "CXX", "Fortran")]
    subprocess.run(
        ["cmake", "-S", EXAMPLE, "-B", tmp_path, f"-DPython_EXECUTABLE={sys.executable}", *strict], check=True
    )
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    eager = runpy.run_path(str(EXAMPLE / "potential.py"))["make_potential"]()

    positions = torch.tensor([[0, 0, 0], [1.2, 0, 0], [0.3, 1.1, 0.2]], dtype=torch.float64)
    energy, forces = eager(positions, torch.combinations(torch.arange(3)))
    assert_close(numbers_from(tmp_path / "forces"), torch.cat([energy[None], forces.flatten()]), 1e-8)

    positions, energies = (
        torch.tensor([[0, 0, 0], [1.2, 0, 0], [0.3, 1.1, 0], [0.4, 0.2, 0.9]], dtype=torch.float64),
        [],
    )
    for _ in range(401):
        energy, forces = eager(positions, torch.combinations(torch.arange(4)))
        positions, energies = positions + 0.01 * forces, [*energies, energy]
    assert_close(numbers_from(tmp_path / "relax")[1::2], torch.stack(energies[::100]), 1e-8)


OWNERSHIP = """
#include <cstdio>
#include "libone.h"
#include "libtwo.h"

int main() {
    const float x[] = {1, -2};
    ts::result kept(nullptr, nullptr);
    {
        ts::one_handle first;
        ts::one_handle moved = std::move(first);
        kept = moved(ts::tensor<const float>(x, {2}));
    }
    for (float each : ts::tensor<float>(*kept)) std::printf("%g ", each);
    try { ts::two_handle().call("absent"); } catch (const ts::error &error) { std::printf("%d %.6s ", error.code, error.what()); }
    try { ts::tensor<double> wrong(*kept); } catch (const ts::error &error) { std::printf("%d", error.code); }
}
"""


@needs("c++")
def test_cpp_handles_own_what_they_hold_and_throw(tmp_path):
    for name in ("one", "two"):
        ts.export_library(ts.script(torch.nn.ReLU()), torch.ones(2), tmp_path / f"lib{name}.so", cpu="native")
    (tmp_path / "main.cpp").write_text(OWNERSHIP)
    flags = ["-std=c++11", "-Wall", "-Wextra", "-Werror", "-fsanitize=address", "-L.", "-lone", "-ltwo"]
    subprocess.run(["c++", "main.cpp", *flags], cwd=tmp_path, check=True)
    printed = subprocess.check_output("./a.out", cwd=tmp_path, env=os.environ | {"LD_LIBRARY_PATH": "."}, text=True)
    assert printed == "1 0 4 absent 4"
