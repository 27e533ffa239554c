"""Arguments as people pass them: each gives eager's result, or a message that names it."""

import numpy as np
import pytest
import torch
from oracle import agrees, assert_close
from torch import nn

import tensorscript as ts

BLOCK = np.arange(48, dtype=np.float32).reshape(4, 12) / 8


def misaligned(array):
    moved = np.frombuffer(bytearray(array.nbytes + 1), array.dtype, offset=1).reshape(array.shape)
    moved[...] = array
    return moved


def packed_field(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def read_only(array):
    return np.broadcast_to(array, array.shape)


LAYOUTS = {
    "strided": lambda a: a[::2, 1::3],
    "by columns": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-2],
    "other byte order": lambda a: a.astype(a.dtype.newbyteorder()),
    "misaligned": misaligned,
    "field of records": packed_field,
    "empty": lambda a: a[:0, ::-1],
}


@ts.script
def spread(x):
    return np.exp(x) @ x.T


@ts.script
def negate(x):
    x *= -1


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_an_array_in_any_layout_is_read_and_written(layout):
    x = layout(BLOCK.copy())
    assert_close(spread(read_only(x)), np.exp(x) @ x.T)
    negate(x)
    assert np.array_equal(x, -layout(BLOCK)) and np.signbit(x).all()


@pytest.mark.parametrize("x", [BLOCK, BLOCK[::-1]])
def test_a_read_only_array_is_not_written(x):
    with pytest.raises(ValueError, match="x is read-only"):
        negate(read_only(x))


def test_tensors_in_any_layout():
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten()).eval()
    compiled, x = ts.script(net), torch.randn(2, 3, 8, 8)
    for each in (x, x.to(memory_format=torch.channels_last), x[..., ::2].mT, x[:1, :1].expand(2, 3, 8, 8)):
        assert_close(compiled(each), net(each))


def test_an_expanded_tensor_is_not_written():
    compiled = ts.script(lambda x: x.add_(1))
    compiled(torch.zeros(9)[::2]), compiled(torch.zeros(15)[::3])
    with pytest.raises(RuntimeError, match="single memory location"):
        compiled(torch.zeros(1).expand(5))


def shift(a, b):
    before = b * 1
    a += 1
    return before + b


def test_arguments_that_are_one_tensor_or_overlap():
    x, y = torch.randn(6), torch.randn(7)
    agrees(shift, (x, x + 1), (x, x), (y[1:], y[:-1]), (x, x + 1))
    with pytest.raises(ValueError, match="write to a, which overlaps"):
        ts.script(shift)(BLOCK, BLOCK[::-1])


class Scaled(nn.Module):
    def forward(self, x, scale, dim, flag):
        y = torch.mul(x, scale) + scale * x if flag else x.clamp(max=scale)
        return y.sum(dim), x[dim], x.new_ones(dim), [i for i in range(dim)], scale + 1


def test_numpy_scalars_are_numbers_to_torch():
    x = torch.arange(6).view(2, 3)
    agrees(Scaled(), (x, np.float64(0.5), np.int64(1), np.True_), (x, np.float32(1.5), np.int32(0), np.False_))


UNUSABLE = {
    r"x\[0\] has negative": lambda: [BLOCK[::-1]],
    "x is a MaskedArray": lambda: np.ma.masked_less(BLOCK, 1),
    "x has the dtype complex64": lambda: BLOCK * 1j,
    "x has the dtype object": lambda: BLOCK.astype(object),
    "x is on cpu with layout torch.sparse_coo": lambda: torch.ones(4, 12).to_sparse(1),
    "x is a lazily negated view": lambda: torch.ones(4, 12)._neg_view(),
    "x: an object of type builtins.bytearray": lambda: bytearray(2),
}


@pytest.mark.parametrize("message", UNUSABLE)
def test_what_cannot_be_taken_is_named(message):
    compiled = ts.script(lambda x: x[0] + 1)
    compiled(BLOCK), compiled(torch.ones(4, 12))
    with pytest.raises(ts.CompileError, match=message):
        compiled(UNUSABLE[message]())


def test_autograd_learns_of_a_write():
    weight, x = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * x).sum()
    negate(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_whether_two_objects_or_containers_are_one_is_guarded():
    class Thing:
        pass

    for make in (Thing, list, lambda: {"a": 1}):
        outside = make()
        compiled = ts.script(lambda a, b: (a is b, a is outside))
        for a, b in ((make(), make()), (same := make(), same), (outside, make()), (make(), make())):
            assert compiled(a, b) == (a is b, a is outside)
