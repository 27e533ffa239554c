"""The border between Python and compiled code."""

import json
import math

import numpy as np
import pytest
import torch
import torchvision
from oracle import agrees, assert_close, frozen
from torch import nn

import tensorscript as ts


def small():
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4)).eval()


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small"])
def test_a_torchvision_network_as_it_is(name):
    model = torchvision.models.get_model(name)
    for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
        norm.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(8, 3, 64, 64))
    agrees(model.eval(), (torch.randn(2, 3, 64, 64),), compile=frozen, tolerance=1e-3)


def test_arrays_give_arrays_and_tensors_give_tensors():
    model, x = small(), torch.randn(2, 3, 8, 8)
    compiled = ts.script(model)
    assert isinstance(compiled(x.numpy()), np.ndarray) and isinstance(compiled(x), torch.Tensor)
    assert_close(torch.from_numpy(compiled(x.numpy())), model(x))


def test_a_view_of_an_argument_shares_its_memory_and_keeps_it_alive():
    def views(x):
        return x, x[1:].t()

    x = torch.arange(6.0).view(3, 2)
    same, view = ts.script(views)(x)
    assert same is x and view.data_ptr() == x[1:].data_ptr()
    del x, same
    assert view.tolist() == [[2, 4], [3, 5]]


def test_a_result_outlives_its_model():
    model, x = small(), torch.randn(2, 3, 8, 8)
    assert_close(frozen(model)(x), model(x))


def test_sizes_that_change_stop_causing_compiles():
    compiled = frozen(small())
    for size in range(5, 25):
        compiled(torch.randn(2 + size % 3, 3, size, 40 - size + size % 2))
    assert len(compiled._tensorscript_call.variants()) <= 4


def test_arguments_keep_their_places_while_several_variants_are_tried():
    def mix(a, b, rest):
        a += 1
        return a - 2 * b + sum(rest)

    def calls():
        for dtype in (torch.float32, torch.int64, torch.float64):
            a, b = torch.arange(3).to(dtype), torch.arange(3, 6).to(dtype)
            yield from [(a.clone(), b.float(), [b]), (a.clone(), b, []), (a.clone(), b, [b, b.numpy().item(0)])]

    agrees(mix, *calls(), *calls())


def test_a_tensor_made_of_constants_works_without_freezing():
    def scaled(x):
        weights = torch.arange(4.0)
        return x * weights, x + weights.sum()

    agrees(scaled, (torch.randn(3, 4),))


def test_children_of_a_frozen_module_keep_their_own_weights():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)).eval(), torch.randn(2, 8)
    first, second = frozen(model).children()
    assert_close((first(x), second(x)), (model[0](x), model[1](x)))


def test_a_frozen_module_is_a_snapshot():
    model, x = small(), torch.randn(1, 3, 8, 8)
    want, snapshot = model(x), frozen(model)
    model[0].weight.data.zero_()
    assert_close(snapshot(x), want)


def test_a_wrong_size_names_both_and_the_line():
    with pytest.raises(RuntimeError, match=r"(?s)1x7 and 5x2.*linear\.py"):
        ts.script(nn.Linear(5, 2))(torch.ones(1, 7))


def test_an_unknown_cpu_is_named(monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CPU", "pentium")
    with pytest.raises(ValueError, match="pentium"):
        ts.script(small())(torch.ones(1, 3, 4, 4))


def test_code_for_a_cpu_that_this_is_not_does_not_run(monkeypatch):
    import platform

    monkeypatch.setenv("TENSORSCRIPT_CPU", "aarch64" if platform.machine() == "x86_64" else "haswell")
    with pytest.raises(RuntimeError, match="cannot run here"):
        ts.script(small())(torch.ones(1, 3, 4, 4))


def test_a_profile_names_each_kernel_and_counts_its_work(tmp_path):
    profile = ts.profile(frozen(small()), torch.randn(1, 3, 10, 10), repeat=2)
    convolution = next(kernel for kernel in profile.kernels if "conv2d" in kernel.operators)
    assert convolution.module == "self.0" and convolution.operations == 2 * math.prod((16, 8, 8, 3, 3, 3))
    assert "conv2d" in str(profile)
    profile.export_chrome_trace(tmp_path / "trace.json")
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == len(profile.kernels)
