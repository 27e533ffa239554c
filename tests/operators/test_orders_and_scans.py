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


def test_long_scans_of_each_dtype():
    def program(x):
        near_one = 1 + x / 64 if x.is_floating_point() else x
        return x.cumsum(0), x.cumsum(1), x.cumsum(2), near_one.cumprod(1), near_one.cumprod(2), x.mT.cumsum(2)

    x = torch.randn(2, 9, 1100) * 3
    agrees(program, (x,), (x.double(),), (x.long(),), (x[:, :0],), (x[:1, :5, :513].contiguous(),))


def test_medians_of_long_rows_pick_eagers_position():
    def program(x):
        return x.median(1), x.median(0, True), x.median(), x.topk(3)

    x = torch.randn(40, 150)
    agrees(program, (x,), (x.round(),), ((x * 30).round(),), (x.sort().values[:, 1:],), (x * 0,))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
def test_rows_that_are_mirrored_clamped_or_wrapped(dtype):
    def program(x, n):
        padded = [F.pad(x, (n, 3, 1, 0), mode) for mode in ("reflect", "replicate", "circular")]
        return padded, x.roll(n, -1), (x > 9).roll((1, -n), (1, 2)), F.pad(x.flip(-1), (n, 2))

    agrees(program, *[((torch.rand(2, 3, size) * 99).to(dtype), n) for size, n in ((70, 20), (5, 4), (131, -3))])


def test_distances_by_products_and_by_differences():
    def program(x, y):
        return torch.cdist(x, y), torch.cdist(y, x, compute_mode="use_mm_for_euclid_dist"), torch.cdist(x, x, 1)

    agrees(program, *[(torch.randn(2, rows, 7), torch.randn(5, 7)) for rows in (40, 3, 0, 26)])
    exact = agrees(lambda x: torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist"))
    assert not exact(torch.randn(40, 7) + 100).diagonal().any()


def test_pad_takes_its_value_as_a_float():
    x = torch.ones(2, dtype=torch.int64)
    agrees(lambda x, value: F.pad(x, (1, 1), value=value), (x, 2**53 + 1), (x, 2**53 + 3), (x > 0, 2), (x.byte(), 256))
