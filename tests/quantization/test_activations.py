"""Activations stay bytes between int8 layers, and only where that is harmless."""

import re

import pytest
import torch
from quantized import calibrated, q, snr, with_statistics
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import tensorscript as ts


class Between(nn.Module):
    def __init__(self, middle, channels):
        super().__init__()
        self.middle = middle
        self.first, self.norm = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16)
        self.inner, self.last = nn.Conv2d(16, 16, 1), nn.Conv2d(channels, 8, 1)

    def forward(self, x):
        return self.last(self.middle(self.inner, self.norm(self.first(x))))


def max_pool(inner, x):
    return inner(F.max_pool2d(x, 3, 2, 1))


def cat(inner, x):
    return F.max_pool2d(torch.cat([inner(x).relu(), F.max_pool2d(x, 3, 1, 1)], 1), 2)


def residual(inner, x):
    y = inner(x)
    y += x
    return y.relu_()


def average(inner, x):
    return torch.cat([inner(x), F.avg_pool2d(x, 3, 1, 1)], 1)


def changed_between(inner, x):
    y = inner(x)
    x[:, :8] *= 0.5
    return y + inner(x) + x


def float_activations(converted, x):
    text = str(ts.lower(converted, x, stage="tensor")).split("func.func")[1]
    return len(re.findall(r"aten\.allocate .*: !aten\.tensor<2x\d+x\d+x\d+xf32", text)) - 1


@pytest.mark.parametrize(
    ("middle", "channels", "floats"),
    [(max_pool, 16, 0), (cat, 32, 0), (residual, 16, 0), (average, 32, 0), (changed_between, 16, 1)],
)
def test_only_bytes_are_stored(middle, channels, floats):
    model, x = with_statistics(Between(middle, channels)), torch.randn(2, 3, 9, 9)
    converted = q.convert_jit(calibrated(model, x))
    assert float_activations(converted, x) == floats
    assert snr(converted(x), model(x)) > 28
    if middle is max_pool:
        layer_by_layer = Between.forward(converted, x)
        assert snr(converted(x), layer_by_layer) > 55
    if middle is cat:
        smaller = x[:1, :, 1:, 2:].contiguous()
        assert snr(converted(smaller), model(smaller)) > 25


class Exit(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 16)

    def forward(self, x):
        x = x.sin()
        return self.layer(x), x + x.cos(), F.avg_pool1d(x, 2)


def test_what_leads_to_no_int8_layer_is_not_rounded():
    model, x = Exit().eval(), torch.randn(8, 16)
    assert_close(q.convert_jit(calibrated(model, x))(x)[1:], model(x)[1:])
