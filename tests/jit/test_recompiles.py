"""Calls that keep changing must not keep compiling."""

import random
import warnings

import pytest
import torch
from oracle import agrees, assert_close
from torch import nn

import tensorscript as ts
from tensorscript.jit import compile_log


def compiles(program, *calls):
    return ts.explain(agrees(program, *calls)).compiles


def sums(xs):
    return [x.sum() for x in xs]


def test_a_tuple_compiles_once_for_each_length():
    draw = random.Random(0).randint
    calls = [(tuple(torch.randn(draw(1, 5)) for _ in range(draw(2, 4))),) for _ in range(60)]
    assert compiles(sums, *calls) <= 5
    numbers = [(tuple(draw(1, 5) for _ in range(draw(2, 4))),) for _ in range(60)]
    assert compiles(lambda sizes: sum(sizes), *numbers) <= 5


def test_sizes_that_were_once_unequal_are_not_taken_for_equal_again():
    sizes = [(2, 3, 4), (5, 5, 6), (7, 8, 7), (9, 4, 4), (2, 3, 5)]
    assert compiles(sums, *[(tuple(map(torch.randn, each)),) for each in sizes]) == 2


def test_sizes_of_one_do_not_double_the_variants_without_end():
    sizes = [[1 + (number >> bit & 1) for bit in range(5)] for number in range(32)]
    assert compiles(sums, *[(tuple(map(torch.randn, each)),) for each in sizes]) <= 10


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_a_list_of_images_opens_its_length_and_its_sizes_at_once(order):
    batches = [[torch.randn(3, 8, 9)], [torch.randn(3, 8, 9), torch.randn(3, 8, 9)], [torch.randn(3, 6, 7)]]
    assert compiles(sums, *[(batches[position],) for position in order]) == 2


@pytest.mark.parametrize("options", [{}, {"batch_first": True, "padding_value": -1.0, "padding_side": "left"}])
def test_pad_sequence_takes_a_list_of_any_length(options):
    def padded(xs):
        return nn.utils.rnn.pad_sequence(xs, **options)

    lengths = [(2, 3), (4, 1, 2), (0, 5, 3, 3), (1,), (2, 2, 6, 1, 3)]
    compiled = agrees(padded, *[([torch.randn(n, 2) for n in each],) for each in lengths], ([],))
    assert ts.explain(compiled).compiles == 2


def spectra(x, n):
    z = torch.fft.fft(x, norm="ortho")
    return z, torch.fft.rfft(x), torch.fft.irfft(z, n), torch.fft.ifft2(z)


def test_a_fourier_transform_takes_any_length():
    lengths = (6, 2, 3, 4, 30, 37, 64, 74, 128, 31 * 5, 1000, 1009)
    calls = [(torch.randn(3, n, dtype=torch.float64), n + 3) for n in lengths]
    assert ts.explain(agrees(spectra, *calls, tolerance=1e-12)).compiles == 2


def test_a_fourier_transform_of_any_length_has_gradients_and_exactly_real_bins():
    def loss(x):
        spectrum = torch.fft.rfft(x)
        return (spectrum.abs() * spectrum.real).sum(), spectrum.imag

    compiled = ts.script(loss, dynamic_sizes={"x": [0]})
    for n in (1, 12, 74):
        x = torch.randn(n, requires_grad=True)
        (got, imag), (want, _) = compiled(x), loss(x)
        assert_close((got, torch.autograd.grad(got, x)), (want, torch.autograd.grad(want, x)))
        assert imag[0] == 0 and imag[-1] == 0


def test_a_storm_is_warned_of_once(monkeypatch):
    monkeypatch.setattr(compile_log, "STORM", 2)
    compiled = ts.script(lambda items: len(items))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [compiled((None,) * count) for count in range(5)] == list(range(5))
    (warning,) = caught
    assert "items was a tuple of 1, and is now a tuple of 2. Pass a list" in str(warning.message)
    assert warning.filename == __file__
