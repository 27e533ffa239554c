"""Statistics, norms and long sums on numbers that are hard for them, with float64 as the judge."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from accuracy import assert_accurate
from torch import nn

import tensorscript as ts


def hard_numbers(*shape):
    noise = torch.randn(shape)
    yield noise
    yield (1.7e9 + 3600 * noise.double()).float()
    yield 1000 + noise / 100
    for constant in (0.1, 2024.3, -3.3e12):
        yield torch.full(shape, constant)
    for outlier in (1e6, math.inf, math.nan):
        yield noise.flatten().index_fill(0, torch.tensor([0]), outlier).view(shape)
    yield noise * 1e-12


def spreads(x):
    return *torch.std_mean(x, 0), *torch.var_mean(x, 1, correction=0), x.std(), x.var(0, keepdim=True)


def sums(x):
    return x.sum(0), x.mean(1), x.sum(), x.cumsum(0), x.norm(dim=0), (x * x).sum(0), x.nanmean(0)


def exponentials(x):
    return x.logsumexp(0), x.softmax(0), x.log_softmax(0), x.softmax(1)


def products(x):
    return torch.cov(x.t()), x.t() @ x.abs(), torch.cdist(x.t(), x.t() / 2), F.cosine_similarity(x, x.abs(), 0)


def norms(x):
    image = x.t()[None]
    return (
        F.layer_norm(x, x.shape[1:]),
        F.layer_norm(x.t(), x.shape[:1]),
        F.group_norm(image, 4),
        F.instance_norm(image),
    )


@pytest.mark.parametrize("program", [spreads, sums, exponentials, products, norms])
def test_at_fixed_and_then_any_size(program):
    compiled = ts.script(program)
    for shape in [(2000, 16), (4501, 4), (7, 900)]:
        for x in hard_numbers(*shape):
            assert_accurate(compiled(x), program, x)


class Normalized(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(16, momentum=1.0)

    def forward(self, x):
        return self.norm(x), self.norm.running_mean.clone(), self.norm.running_var.clone()


def test_batch_norm_in_training():
    for x in [*hard_numbers(3000, 16), torch.randn(3000, 16) * 1e18]:
        assert_accurate(ts.script(Normalized())(x), Normalized(), x)


@pytest.mark.parametrize("step", [1, 2])
def test_batch_norm_with_a_large_running_mean(step):
    def normalize(x, mean, variance):
        return F.batch_norm(x[:, :, ::step], mean, variance)

    arguments = 1e4 + torch.randn(5, 16, 40), torch.full([16], 1e4), torch.rand(16) + 1
    got, want = ts.script(normalize)(*arguments), normalize(*arguments)
    truth = normalize(*(argument.double() for argument in arguments))
    assert (got - truth).abs().max() <= 4 * (want - truth).abs().max()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_equal_elements_are_their_mean_and_have_no_variance(dtype):
    def statistics(x):
        return *torch.var_mean(x, 0), F.layer_norm(x.t(), x.shape[:1])

    x = (torch.randn(19, dtype=torch.float64) * 1000).to(dtype).repeat(901, 1)
    variance, mean, normalized = ts.script(statistics)(x)
    assert mean.equal(x[0]) and not variance.any() and not normalized.any()


def test_a_long_sum_of_float64():
    x = torch.full((100_000, 8), 0.1, dtype=torch.float64)
    torch.testing.assert_close(ts.script(lambda x: x.sum(0))(x), x[0] * len(x), rtol=2e-15, atol=0)


def test_numpy():
    def statistics(x):
        return np.std(x, axis=0), x.var(axis=1, ddof=1), np.var(x), x.mean(axis=0), np.linalg.norm(x, axis=0)

    compiled = ts.script(statistics)
    for x in hard_numbers(4000, 16):
        with np.errstate(invalid="ignore"):
            assert_accurate(compiled(x.numpy()), lambda x: statistics(x.numpy()), x)
