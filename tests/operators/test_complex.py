"""Complex tensors and Fourier transforms."""

import math

import pytest
import torch
from oracle import agrees
from torch import fft

import tensorscript as ts


def arithmetic(x):
    z = torch.complex(x, x.flip(0))
    w = torch.exp(-2j * math.pi * x) / (z + 3) - z.conj() ** 3
    w[:, 0] *= 2j
    w.real.add_(1)
    facts = isinstance(w, torch.Tensor), w.is_complex(), w.dtype, w.shape, len(w), abs(3 + 4j), 1j * 1j
    return w, w.abs(), w.angle(), torch.cat([w, x]).sum(0), w @ z.T, w.to(torch.cdouble), facts


def views(x):
    pairs = x.clone().view(-1, 2)
    z = torch.view_as_complex(pairs)
    z *= 1j
    doubled = z * 2
    torch.view_as_real(doubled[1:])[:, 1] = 0
    return pairs, doubled


def transforms(x):
    return fft.irfft(fft.rfft(x, norm="ortho") * 1j, 7), fft.ifft2(x), fft.rfftn(x).angle(), fft.fftfreq(5)


def spectrogram(x):
    window = torch.hann_window(6)
    spectrum = torch.stft(x.flatten(), 8, 2, 6, window, return_complex=True)
    return spectrum, torch.istft(spectrum, 8, 2, 6, window)


@pytest.mark.parametrize("program", [arithmetic, views, transforms, spectrogram])
def test_programs(program):
    agrees(program, (torch.randn(3, 4, generator=torch.manual_seed(0)),))


@pytest.mark.parametrize("length", [130, 521], ids=["composite", "prime"])
def test_long_transforms(length):
    agrees(lambda x: fft.fft(x), (torch.randn(2, length),))


class Spectral(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(3, 2, 2, dtype=torch.cfloat))

    def forward(self, z):
        mixed = torch.zeros(len(z), 2, 4, dtype=torch.cfloat)
        mixed[..., :2] = torch.einsum("bix,iox->box", z[..., :2], self.weight)
        z.imag.zero_()
        return mixed


def test_arguments_and_parameters():
    agrees(Spectral(), *[(torch.randn(rows, 3, 4, dtype=torch.cfloat),) for rows in (2, 3)])


def test_a_missing_operator_is_named():
    with pytest.raises(ts.CompileError, match="complex.tanh is not supported"):
        ts.script(lambda x: fft.fft(x).tanh())(torch.ones(2))


def test_infinities_and_division_by_zero():
    parts = torch.tensor([0, 1, -2, math.inf, -math.inf])
    z = torch.complex(*torch.cartesian_prod(parts, parts).T)
    agrees(lambda a, b: (a / b, a / b.real, a / 0, a + b, a - b, a * b, b.exp()), (z[:, None], z))


def test_a_conjugate_is_a_view():
    def program(z):
        mirror = z.conj()
        z *= 2j
        mirror[0] = 1 + 2j
        mirror[1:].cfloat().add_(3j)
        return mirror * 1, mirror.sum(0), mirror.is_conj(), mirror.conj().is_conj(), mirror.resolve_conj().imag

    agrees(program, (torch.randn(3, 2, dtype=torch.cfloat),))


def test_a_complex_result_shares_the_memory_that_eagers_does():
    z, pairs = torch.zeros(3, dtype=torch.cfloat), torch.zeros(3, 2)
    tail, mirror, viewed = ts.script(lambda z, x: (z[1:], z.conj(), torch.view_as_complex(x)))(z, pairs)
    z += 1j
    pairs += 1
    assert (tail.tolist(), mirror.tolist(), viewed.tolist()) == ([1j] * 2, [-1j] * 3, [1 + 1j] * 3)


class Mirrored(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.tensor([1 + 2j])

    def forward(self, z):
        result, self.last = z * self.last, z.conj()
        return result


def test_conjugates_as_arguments_and_attributes(tmp_path):
    z, eager, compiled = torch.tensor([3 - 1j]), Mirrored(), ts.script(Mirrored())
    for given in (z, z.conj(), z):
        assert compiled(given) == eager(given)
    ts.save(compiled, tmp_path / "mirrored")
    assert ts.load(tmp_path / "mirrored")(z) == eager(z)


def selections(z, x):
    chosen = torch.where(x > 0, z, 2.0), z.where(x > 0, x), z.masked_fill(x > 0, 1j), z.tril()
    return *chosen, z.log(), z.square(), z.reciprocal(), z == z.T, z != 1, (z / x.round()).isfinite()


def test_selections_and_tests():
    agrees(selections, (torch.randn(3, 3, dtype=torch.complex64), torch.randn(3, 3)))
