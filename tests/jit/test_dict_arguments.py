"""A dict that the caller passes and the program fills, as the layers of a graph network do."""

import pytest
import torch
from oracle import agrees

import tensorscript as ts


def record():
    return {"x": torch.rand(4, 6), "index": torch.tensor([0, 2]), "scale": torch.tensor(2.0)}


def layers(data):
    for name in ("a", "b"):
        data["x"] = data["x"][data["index"]].repeat(2, 1) * data["scale"]
        data[name] = data["x"].view(len(data["x"]), 2, -1).sum(data["x"].dim() - 1)
        if data["x"].sum() < 0:
            raise ValueError("negative")
    data.update({"total": data.pop("a").sum() + data["b"]})
    return data


def test_it_compiles_once_and_the_caller_sees_each_change():
    compiled = agrees(layers, (record(),), (record() | {"scale": torch.tensor(-1.0)},))
    data = record()
    with torch.no_grad():
        assert compiled(data) is data and compiled._tensorscript_call.compiles == 1
        # It has more keys now.
        assert compiled(compiled(data)) is data and compiled._tensorscript_call.compiles == 2


def through_another_name(data, n):
    data["x"] = data["x"] + 1
    [data, {"x": data["x"]}][n]["x"] = data["x"] * 3
    data["y"] = data["x"] + 1
    return data["x"], data["y"]


def seen_by_another_name(data, n):
    other = data if data["x"].sum() > n * 100 else {"x": data["x"]}
    data["x"] = data["x"] + 1
    return other["x"], len(other)


def in_a_loop_and_a_branch(data, n):
    for _ in range(n):
        data["x"] = data["x"] * 2
        if data["x"].sum() > 40:
            del data["scale"]
            break
    return data["x"], list(data)


@pytest.mark.parametrize("program", [through_another_name, seen_by_another_name, in_a_loop_and_a_branch])
def test_what_the_compiler_knows_of_it_is_never_stale(program):
    agrees(program, *[(record(), n) for n in (0, 1, 3, 0)])


def test_a_gradient_passes_through_it():
    def forces(data):
        data["x"] = data["x"].detach().requires_grad_()
        data["energy"] = (data["x"].sin() * data["scale"]).sum()
        data["forces"] = -torch.autograd.grad(data["energy"], data["x"])[0]

    ts.script(forces)(data := record())
    torch.testing.assert_close(data["forces"], -2 * data["x"].detach().cos())
