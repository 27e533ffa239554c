"""Operators whose derivative is not that of their formula, at the points where the two differ."""

from math import inf

import pytest
import torch
import torch.nn.functional as F
from derivatives import leaf, same_derivatives
from torch import nn

import tensorscript as ts

FIRST = (1,)


def at(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def each_at(count, *values):
    """Leaves of their own, so that a NaN in one gradient hides no other."""
    return tuple(at(*values) for _ in range(count))


def test_special_functions_at_zero():
    def program(a, b, c, d, e):
        return a.erfinv(), torch.special.ndtri(b + 0.5), torch.special.i1(c), d.i0(), F.elu(e)

    same_derivatives(program, each_at(5, 0, -0.3, 0.4))


def test_singular_points():
    def program(a, b, c, d, e, other):
        return torch.special.entr(a), b.logit(), c.logit(0.25), d.frexp()[0], e.xlogy(other)

    same_derivatives(program, (*each_at(5, 0, 0.25, 0.75, 1, 5), at(2, 2, 3, 4, 5)), orders=FIRST)


def test_equal_operands():
    def program(a, b):
        return a.logaddexp(b), a.fmax(b), a.fmin(b) * 3, F.smooth_l1_loss(a, b), F.huber_loss(a, b)

    same_derivatives(program, (at(1, 2, 3), at(1, 0, 3.5)))


def test_equal_bounds_and_a_polar_length_of_zero():
    def program(x, low, high, length):
        return x.clamp(low, high), torch.polar(length, low).real

    same_derivatives(program, (at(0, 1, 2), *each_at(2, 1, 1, 1), at(0, 1, 2)), orders=FIRST)


def test_an_empty_part_of_a_concatenation_is_reached():
    def program(nothing, other, x, count):
        return torch.cat([nothing, x], 1), torch.cat([other] + [x] * count, 1)

    same_derivatives(program, *[(leaf(0), leaf(0), leaf(2, 2), count) for count in (1, 2)], orders=FIRST)


def test_ties_in_reductions():
    def program(x, matrix, points, table):
        bags = F.embedding_bag(torch.tensor([[1, 0, 2]]), table, mode="max")
        return x.median(), torch.linalg.matrix_norm(matrix, 2), torch.pdist(points, inf), bags

    arguments = at(1, 2, 2, 3), at([1, 0], [0, 1]), at([1, 1], [0, 0]), at([1, 2], [1, 0], [0, 2])
    zero = (arguments[0], at([0, 0], [0, 0]), *arguments[2:])
    same_derivatives(program, arguments, zero, orders=FIRST)


def test_losses_at_their_kinks():
    def program(a, b, c, sure, labels):
        signs = labels.detach()
        ranking, hinge = F.margin_ranking_loss(a, b, signs), F.hinge_embedding_loss(c, labels)
        return ranking, hinge, F.binary_cross_entropy(sure, (signs + 1) / 2)

    same_derivatives(program, (*each_at(3, 1, 1), at(0, 0.3), at(1, -1)), orders=FIRST)


def test_lengths_of_zero():
    def program(x, y, real, imag):
        distances = torch.cdist(x, x, compute_mode="use_mm_for_euclid_dist")
        z = torch.complex(real, imag)
        return distances, F.cosine_similarity(y[0], y[1], 0, eps=1.0), z.abs(), z.exp().imag

    same_derivatives(program, (at([1, 2], [3, 5]), at([0.3, 0.4], [1, 2]), at(0, 1), at(0, 0)), orders=FIRST)


def test_a_complex_result_passes_on_both_parts():
    def in_parts(transform):
        return lambda x: torch.view_as_real(transform(x))

    same_derivatives(in_parts(torch.fft.rfft), (leaf(5),), compile=lambda _: in_parts(ts.script(torch.fft.rfft)))


def test_a_grid_on_the_border():
    def program(image, grid):
        return F.grid_sample(image, grid, padding_mode="border", align_corners=True)

    same_derivatives(program, (leaf(1, 1, 3, 3), at([[[1, -1], [0.3, 1]]])), orders=FIRST)


def test_fake_quantization_passes_the_gradient_straight_through():
    def program(x):
        return torch.fake_quantize_per_tensor_affine(x, 0.5, 1, 0, 7)

    same_derivatives(program, (at(-3, -0.6, 0.2, 3.1, 9),), orders=FIRST)


@pytest.mark.parametrize(("reduce", "include_self"), [("amax", False), ("prod", True)])
def test_stores_that_compare_or_multiply(reduce, include_self):
    def program(x, index, source):
        return x.scatter_reduce(0, index, source, reduce, include_self=include_self)

    x, index = at(2, 0, 3, 4), torch.tensor([0, 0, 1, 2, 2])
    compiled = same_derivatives(program, (x, index, at(2, 2, 5, 0, 3)))
    same_derivatives(program, (x, index, at(0, 0, 0, -1, 0)), orders=FIRST, compile=lambda _: compiled)


def test_a_position_that_is_filled_twice():
    def program(x, value):
        return x.index_fill(0, torch.tensor([1, 1]), value)

    same_derivatives(program, (leaf(3), leaf(())), orders=FIRST)


def test_the_dispatchers_embedding_keeps_its_padding():
    def program(table):
        return torch.embedding(table, torch.tensor([0, 1, 1]), 0, True)

    same_derivatives(program, (leaf(3, 2),), orders=FIRST)


def test_ctc_loss():
    def program(scores):
        labels = torch.tensor([[1, 1], [2, 0], [1, 1]])
        return F.ctc_loss(scores, labels, [4, 3, 2], [2, 1, 2], reduction="none", zero_infinity=True)

    same_derivatives(program, (leaf(4, 3, 3),), orders=FIRST)


def test_factorizations():
    def program(tall, wide, factor, right):
        return *torch.linalg.qr(tall), *torch.linalg.qr(wide), torch.cholesky_solve(right, factor)

    same_derivatives(program, (leaf(3, 2), leaf(2, 3), at([2, 0], [1, 3]), leaf(2, 1)), orders=FIRST)


def test_degenerate_matrices():
    def program(singular, negative, rank_one, zero):
        return singular.det(), negative.logdet().nan_to_num(), torch.linalg.eigvalsh(rank_one), zero.matrix_exp()

    arguments = at([[1, 2], [2, 4]], [[1, 2], [3, 4]]), at([1, 2], [3, 4]), at([-1, 0], [0, 0]), at([0, 0], [0, 0])
    same_derivatives(program, arguments, orders=FIRST)


def test_cofactors_of_a_singular_matrix_are_refused():
    singular = at([1, 2], [2, 4])
    with pytest.raises(NotImplementedError, match="singular matrix"):
        torch.autograd.grad(ts.script(torch.det)(singular), singular, create_graph=True)

    def program(x):
        return torch.autograd.grad(x.det(), x, create_graph=True)

    with pytest.raises(NotImplementedError, match="singular matrix"):
        ts.script(program)(singular)


@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_what_requires_grad_and_what_is_reached():
    def program(a, b, c, d, e, f, g):
        nothing = torch.zeros(0, 2, dtype=torch.long)
        zero = a.matrix_power(0), b.gather(0, nothing), torch.addmm(c, a, a, beta=0), a.scatter_add(0, nothing, d[:0])
        none = e.norm(0), e.slogdet()[0]
        constant = torch.special.modified_bessel_i0(f), torch.tensor([f[0, 0]]), torch.linalg.matrix_norm(f[:0], 1)
        return *zero, *none, *constant, torch.normal(g, 0.0)

    arguments = tuple(leaf(2, 2) for _ in range(7))
    found = []
    for run in (program, ts.script(program)):
        results = run(*arguments)
        gradients = torch.autograd.grad(sum(y.sum() for y in results), arguments, allow_unused=True)
        found.append([[y.requires_grad for y in results], [g if g is None else g.any().item() for g in gradients]])
    assert found[0] == found[1]


def test_regions_of_an_image():
    ops = pytest.importorskip("torchvision.ops")

    def program(flat, image, boxes):
        return ops.roi_pool(flat, boxes, 1), ops.roi_align(image, boxes, 1)

    same_derivatives(program, (at([[[1, 1], [1, 1]]]), leaf(1, 1, 2, 2), at([0, 0, 0, 1.2, 1.1])), orders=FIRST)


def test_a_quantized_layer_refuses_a_gradient():
    model = ts.quantization.quantize_dynamic_jit(
        ts.script(nn.Linear(4, 2).eval()), {"": ts.quantization.default_dynamic_qconfig}
    )
    result = model(torch.randn(3, 4, requires_grad=True))
    with pytest.raises(NotImplementedError, match="quantized"):
        result.sum().backward()
