"""Statistics, norms and long sums on numbers that are hard for them, with float64 as the judge."""

import math

import mpmath
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from accuracy import assert_accurate
from oracle import agrees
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


def exactly(function, *columns):
    with mpmath.workprec(200):
        return torch.tensor(
            [float(function(*map(mpmath.mpf, row))) for row in zip(*(c.tolist() for c in columns))], dtype=torch.float64
        )


def test_special_functions_of_float64_to_a_few_last_places():
    def program(x, wide, base, exponent):
        return x.erf(), wide.erfc(), x.hypot(wide), base**exponent

    x = torch.randn(3000, dtype=torch.float64) * torch.logspace(-3, 0.6, 3000, dtype=torch.float64)
    wide, base = torch.linspace(-6, 26.5, 3000, dtype=torch.float64), torch.cat([x[::2].exp(), (x[::2] * 40).exp()])
    exponent = ((torch.rand(3000, dtype=torch.float64) * 2 - 1) * 700 / base.log()).clamp(-1e8, 1e8)
    want = (
        exactly(mpmath.erf, x),
        exactly(mpmath.erfc, wide),
        exactly(mpmath.hypot, x, wide),
        exactly(mpmath.power, base, exponent),
    )
    compiled = ts.script(program)
    for got, exact in zip(compiled(x, wide, base, exponent), want):
        torch.testing.assert_close(got, exact, rtol=4 * 2.0**-52, atol=0)
    edges = torch.tensor(
        [0.0, -0.0, 5e-324, 1e-310, 1e-200, 0.5, 1, -1, 2, 30, -30, 1e200, math.inf, -math.inf, math.nan],
        dtype=torch.float64,
    )
    first, second = (each.repeat_interleave(16) for each in torch.cartesian_prod(edges, edges).unbind(1))
    for got, eager in zip(compiled(first, second, first, second), program(first, second, first, second)):
        torch.testing.assert_close(got, eager, rtol=1e-15, atol=1e-323, equal_nan=True)


def test_a_power_that_float64_can_hold_is_exact():
    base, exponent = torch.cartesian_prod(torch.arange(1.0, 40), torch.arange(0.0, 11)).double().unbind(1)
    want = torch.tensor([int(b) ** int(e) for b, e in zip(base, exponent)], dtype=torch.float64)
    assert torch.equal(ts.script(torch.pow)(base.contiguous(), exponent.contiguous()), want)


def test_lgamma_of_negative_numbers():
    x = torch.cat([torch.linspace(-30, 3, 4001), -torch.arange(32.0), -torch.logspace(-40, 20, 64)])
    torch.testing.assert_close(ts.script(torch.lgamma)(x), x.double().lgamma().float(), rtol=3e-7, atol=1e-12)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_of_wide_rows_and_sums_along_them(mode):
    def program(x):
        return F.pad(x, (3, 0, 1, 2), mode), F.pad(x[0], (2, 5), mode), x.cumsum(3), x.double().cumsum_(3)

    x = torch.randn(1, 3, 7, 40)
    agrees(
        program, (x,), (x.contiguous(memory_format=torch.channels_last),), (torch.randn(2, 3, 5, 33),), (x[..., :6],)
    )


def test_erfinv_over_all_of_its_range():
    steps = torch.linspace(0, 1, 300, dtype=torch.float64)
    x = torch.cat([steps * 1.998 - 0.999, 1 - 2 ** (-53 * steps), 1e-300**steps / 2])
    compiled, edges = ts.script(torch.erfinv), torch.tensor([1, -1, 0, 1.5, math.nan, math.inf], dtype=torch.float64)
    torch.testing.assert_close(compiled(x), exactly(mpmath.erfinv, x), rtol=4 * 2.0**-52, atol=0)
    torch.testing.assert_close(compiled(edges), edges.erfinv(), equal_nan=True)
