"""Operators that sort, select, search or run along a dimension, at their corners."""

import math

import pytest
import torch
import torch.nn.functional as F
from oracle import agrees

HOLES = torch.tensor([1, math.nan, 3, math.nan, -math.inf, 2, math.inf])


def test_a_gradient_skips_the_point_itself():
    def program(x):
        return torch.gradient(x), torch.gradient(x, spacing=[torch.arange(len(x)) ** 2])

    agrees(program, (HOLES,), (torch.tensor([1, 2, 1e9, 4, 5]),))
    assert agrees(program)(torch.tensor([1, 2, 1e9, 4, 5]))[0][0][2] == 1


def test_nans_in_searches_and_modes():
    def program(x):
        bounds = x.sort().values
        return (
            torch.searchsorted(bounds, x),
            torch.bucketize(x, bounds, right=True),
            torch.cat([x, x[:1]])[1:].mode()[0],
        )

    agrees(program, (torch.cat([HOLES, HOLES[:1]]),))


def test_ranks_of_quantiles_are_found_in_float64():
    def program(x):
        return [x.quantile(torch.arange(11) / 10, interpolation=way) for way in ("lower", "higher", "midpoint")]

    agrees(program, (torch.arange(11.0),))


def test_ranges_and_vectors_without_extent():
    def program(x):
        return torch.full_like(x, 1e9).histc(3), F.pdist(x[:, :0], math.inf), F.pad(x.T, (-1, 0)).stride()

    agrees(program, (torch.randn(3, 4),))


@pytest.mark.parametrize(
    "program",
    [
        lambda x: torch.trapezoid(x, x[0, :2]),
        lambda x: torch.trapezoid(x > 0),
        lambda x: torch.gradient(x.byte()),
        lambda x: torch.gradient(x[0], spacing=[x[1, :2]]),
        lambda x: x.diff(prepend=x[0, :0]),
        lambda x: torch.searchsorted(x[0], x, sorter=x[0].argsort()[:2]),
        lambda x: (x > 0).topk(1),
        lambda x: (x > 0).median(),
        lambda x: x.quantile(x[0].double().sigmoid()),
        lambda x: torch.cdist(x, x.double()),
        lambda x: torch.cdist(x, x, compute_mode="fast"),
        lambda x: F.cosine_similarity(x, x, eps=-1.0),
        lambda x: F.bilinear(x, x, x.new_ones(2, 4, 4), x[0, :1]),
    ],
)
def test_what_eager_rejects(program):
    x = torch.randn(3, 4)
    with pytest.raises((RuntimeError, ValueError)):
        program(x)
    agrees(program, (x,))
