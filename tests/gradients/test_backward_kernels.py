"""Gradients at sizes where the passes tune them, also where those sizes are not known when compiling."""

import copy

import pytest
import torch
import torch.nn.functional as F
from derivatives import derivatives, leaf, same_derivatives
from oracle import assert_close
from torch import nn

import tensorscript as ts

LAYERS = {
    "convolution": (lambda: nn.Conv2d(16, 24, 3, padding=1), (16, 13, 12)),
    "strided": (lambda: nn.Conv2d(12, 16, 3, 2, 1), (12, 21, 20)),
    "stem": (lambda: nn.Conv2d(3, 16, 7, 2, 3), (3, 30, 33)),
    "pointwise": (lambda: nn.Conv2d(24, 40, 1), (24, 11, 13)),
    "depthwise": (lambda: nn.Conv2d(40, 40, 3, 2, 1, groups=40), (40, 17, 18)),
    "grouped": (lambda: nn.Conv1d(32, 32, 5, padding=4, dilation=2, groups=2), (32, 150)),
    "transposed": (lambda: nn.ConvTranspose2d(16, 12, 4, 2, 1), (16, 9, 10)),
    "batch norm": (lambda: nn.Sequential(nn.Conv2d(8, 48, 1, bias=False), nn.BatchNorm2d(48)), (8, 14, 15)),
    "linear": (lambda: nn.Sequential(nn.Flatten(0, 1), nn.Linear(20, 33), nn.LayerNorm(33)), (151, 20)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_between_two_others(name):
    make, shape = LAYERS[name]
    model = nn.Sequential(nn.Tanh(), make(), nn.Tanh())
    exact, compiled = copy.deepcopy(model).double(), ts.script(model)
    with torch.enable_grad():
        for batch in (8, 7):
            x = leaf(batch, *shape)
            got, want = derivatives(compiled, (x.float(),), 1), derivatives(exact, (x,), 1)
            assert_close(tuple(each.double() for each in got[1]), want[1], 1e-4)


def messages(states, source, target):
    return torch.zeros_like(states).index_add(0, target, states[source].sin())


@pytest.mark.parametrize("width", [3, 136])
def test_scattered_sums_have_the_same_bits_on_any_number_of_threads(width):
    calls = [(leaf(rows, width), *torch.randint(rows, (2, 300_001 // width))) for rows in (20, 9_000 // width)]
    compiled, threads = same_derivatives(messages, *calls, orders=(1,)), ts.get_num_threads()
    with torch.enable_grad():
        found = []
        for count in (1, 2, 3, threads):
            ts.set_num_threads(count)
            found.append(derivatives(compiled, calls[0], 1))
    assert_close(found[1:], found[:1] * 3, 0)


def attend(query, key, value, mask):
    return F.scaled_dot_product_attention(query, key, value, mask), F.scaled_dot_product_attention(
        query, key[:1], value, is_causal=True
    )


def test_attention_computes_its_weights_again():
    def call(queries, keys):
        return leaf(2, queries, 4), leaf(2, keys, 4), leaf(2, keys, 3), torch.rand(queries, keys) < 0.8

    same_derivatives(attend, call(256, 260), call(5, 7), orders=(1,))
    same_derivatives(attend, call(256, 257), orders=(2,))


def test_attention_drops_the_same_weights_on_the_way_back():
    compiled = ts.script(lambda *sources: F.scaled_dot_product_attention(*sources, dropout_p=0.4))

    def seeded(*sources):
        torch.manual_seed(1)
        return compiled(*sources)

    with torch.enable_grad():
        assert torch.autograd.gradcheck(seeded, (leaf(256, 2), leaf(258, 2), leaf(258, 3)), fast_mode=True)


def test_attention_never_holds_its_whole_matrix():
    compiled = ts.script(lambda *sources: F.scaled_dot_product_attention(*sources, is_causal=True))
    with torch.enable_grad():
        kernels = ts.profile(compiled, *torch.randn(3, 2, 2048, 16, requires_grad=True), repeat=1).kernels
    assert any("backward" in kernel.operators for kernel in kernels)
    assert all(kernel.shape.count(2048) < 2 for kernel in kernels)


def test_the_terms_of_a_norm_cancel_before_they_meet_those_of_other_operators():
    def both(x):
        return F.group_norm(x, 2, eps=1e-12).sum() + x.sin().sum()

    with torch.enable_grad():
        x = leaf(3, 2).float()
        assert_close(torch.autograd.grad(ts.script(both)(x), x)[0], x.cos(), 1e-6)


def test_padding_spreads_no_nan_into_the_second_derivative_of_a_convolution():
    def second(program):
        torch.manual_seed(0)
        x, weight, seed = leaf(1, 2, 6, 5), leaf(3, 2, 3, 3), torch.randn(1, 2, 6, 5).double()
        seed[0, 0, 0, 0] = torch.nan
        (first,) = torch.autograd.grad(program(x, weight).sum(), x, create_graph=True)
        return torch.autograd.grad(first, weight, seed)

    def convolve(x, weight):
        return F.conv2d(x, weight, padding=1)

    with torch.enable_grad():
        assert_close(second(ts.script(convolve)), second(convolve), 1e-8)
