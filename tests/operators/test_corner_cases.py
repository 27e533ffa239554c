"""Calls at the edge of what an operator takes, where torch's own samples do not reach. Each is one expression."""

import inspect
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from oracle import agrees, assert_close, raised_by

import tensorscript as ts

ARGUMENTS = {
    "x": torch.arange(12.0).view(3, 4).sin(),
    "image": torch.arange(120.0).view(2, 3, 4, 5).cos(),
    "half": torch.tensor([0.1, 0.2, 0.3, 2048, 60000]).half(),
    "brain": torch.tensor([0.1, 0.2, 0.3, 256, 258]).bfloat16(),
    "double": torch.tensor(0.1, dtype=torch.float64),
    "ints": torch.arange(12).view(3, 4) - 5,
    "octets": torch.tensor([0, 1, 44, 200, 255], dtype=torch.uint8),
    "mask": torch.arange(12).view(3, 4) % 3 == 0,
    "wide": torch.tensor([1, 2, 3], dtype=torch.uint16),
    "rows": torch.tensor([2, 0, 1]),
}
"""A case names its parameters after those that it wants."""

ROUNDED_TO_HALF = [
    lambda half: (half == 0.1, half <= 0.3, half < 2049, (half - 70000).isinf(), half % 0.1 == 0),
    lambda brain, rows: (brain > 0.2, brain >= 257, brain == rows[:1] + 255, brain.fmod(0.1) == 0),
    lambda half, double: (half == double, torch.xlogy(half, 1e-10)),
    lambda half: ((half / 1e5)[3:], (half * 1e-8)[3:]),  # but a factor is not
    lambda image: F.grid_sample(image.repeat(1, 1, 5, 9).bfloat16(), image[..., :2].bfloat16(), "nearest"),
    lambda brain: F.linear(brain[3:4] + 2, brain[4:, None], -(brain[4:] * 258)),  # a bias comes before the rounding
    lambda half: torch.addmm(-half[4], half[4:, None], half[4:, None] / 30000),
]
PROMOTED = [
    lambda ints, double: (ints.clamp(0, double), ints.clamp(min=double)),
    lambda x: (F.mse_loss(x.half(), x[0, 1]), F.huber_loss(x, x.double() * 3), F.huber_loss(x, -x, weight=x.double())),
    lambda ints, rows: torch.einsum("ij,k->i", ints.int(), rows.int()),
    lambda x: torch.addr(x, x[:, 0].double(), x[0]),
    lambda x, rows: rows[:0].bincount(x[0, :0]),
    lambda x: torch.complex(x * 0, x).to(torch.bool),
    lambda: (torch.arange(0.5, 5, 1.5, dtype=torch.long), torch.arange(-0.5, 3, dtype=torch.int32)),
    lambda: (torch.range(0.5, 7, 1.5, dtype=torch.long), torch.logspace(0.5, 2.5, 3, dtype=torch.long)),
]
AT_THE_LIMITS = [
    lambda x, ints: (torch.ldexp(x / 64, ints * 0 + 130), torch.ldexp(x * 0, ints * 999)),
    lambda rows: torch.isclose(rows + 2**40, rows + 2**40 + rows, 0, 0),
    lambda x: (x[0, 1] * 1e30).norm(),
    lambda octets: (torch.isin(octets, 300), octets.clamp(min=-1), octets.clone().fill_(255.5)),
    lambda octets, rows: octets.fill_(rows[0] * 200),
    lambda x: (x[0].expand(3, 4).fill_(1), x[1].expand(3, 4).zero_()),
    lambda x: (F.hardtanh_(x, 0.5, 0.25), x[0, 0].mT),
    lambda octets: F.hardtanh(octets, -0.5, 44.5),
    lambda x: (x.clone().random_(2**24 - 9, None) > 9, x.clone().random_(1), x.clone().random_(4, 5)),
    lambda x: torch.fake_quantize_per_channel_affine(x, x[:, 1].abs() / 4, x[:, 2] * 3, 0, -9, 9),
    lambda x: F.linear(x[0], x, x[:1, :3]),
    lambda x: x.t().to(memory_format=torch.contiguous_format).add_(1),
    lambda image: image[..., :2].to(memory_format=torch.contiguous_format).add_(1),
    lambda image: image.to(memory_format=torch.channels_last).add_(1),
    lambda image: torch.ops.aten.upsample_bilinear2d(image, [6, 7], False, 1.6, None),
    lambda x: (torch.addmm(x, x[:, :3] * nan, x, alpha=0), torch.addr(x, x[:, 0] * nan, x[0], alpha=0)),
    lambda rows: (rows[:0].median(), rows[:0].int().median(), rows[:0].short().median(), torch.trapezoid(rows[:0])),
    lambda x: torch.linalg.cholesky_ex(x[:, :3] + 2 * torch.eye(3) * torch.tensor([1, -1, 1])),
    lambda x: (torch.linalg.svdvals(x.double() * 1e200), torch.linalg.qr(x[:2].double() * 1e-200)),
    lambda x: (torch.linalg.eigvalsh(x[:, :3].double() * 1e200), torch.linalg.pinv(x[:2].double() * 1e200)),
    lambda x: (x.__setitem__(True, x.double() + 1), x.view(12, True), x.clamp_(0, x[0, 1])),
    lambda x, rows: (x.view(rows[:1], 6), x.topk(rows[:1]).values, F.relu(x, 1), x.sum(dim=None, keepdim=True)),
    lambda wide: (wide + 0.5, wide * wide),
]
LAID_OUT = [
    lambda image: (torch.einsum("bhij,bhkj->bihk", image, image), torch.einsum("bhij,bhkj->bhki", image, image)),
    lambda x: (
        torch.linalg.inv(x[:, :3] + torch.eye(3)),
        torch.linalg.cholesky(x @ x.T + torch.eye(3)),
        *torch.linalg.qr(x),
    ),
    lambda image: (F.max_pool1d(image[0].mT, 2), F.avg_pool3d(image.movedim(-1, 1), 1), image.mT.rot90(0)),
    lambda image, rows: (torch.cat([image.movedim(-1, 1) for _ in range(int(rows[0]))], 1),),
]
OVERLAPPING = [
    lambda x: x[1:].add_(x[:-1]),
    lambda x: x.sub_(x[0]),
    lambda x: x.div_(x[0, 1]),
    lambda x: x.clamp_(x[0, 0], x[0, 1]),
    lambda x: x.view(-1)[:9].view(3, 3).copy_(x.view(-1)[:9].view(3, 3).T),
    lambda x: x.__setitem__(slice(1, None), x[:-1]),
    lambda x: torch.add(x[1:], 1, out=x[:-1]),
    lambda x, rows: x.__setitem__(rows, x),
    lambda rows: rows.__setitem__(rows, 0),
    lambda x, rows: x.index_add_(0, rows, x),
    lambda rows: rows.scatter_(0, rows, 1),
]
OVERFLOWING = [
    lambda octets: octets.clamp(max=300),
    lambda half: half.clamp(max=1e9),
    lambda half, double: half.masked_fill(half > 1, double * -1e9),
    lambda octets: octets**256,
    lambda octets: octets // 256,
    lambda octets: octets.add(octets, alpha=300),
    lambda octets: torch.where(octets > 1, octets, 300),
    lambda octets: octets.__setitem__(0, 300),
    lambda ints: ints.__setitem__(ints > 0, nan),
    lambda octets: octets.fill_(-1.0),
    lambda octets, rows: octets.scatter(0, rows, 300),
    lambda octets, rows: octets.index_fill(0, rows, 300),
    lambda ints: ints.fill_diagonal_(inf),
    lambda octets: F.threshold(octets, 300, 3),
    lambda octets: F.hardtanh(octets, -1, 3),
    lambda: torch.tensor([300], dtype=torch.uint8),
    lambda: torch.randint(300, (2,), dtype=torch.uint8),
    lambda: torch.randperm(300, dtype=torch.uint8),
]
OF_ANOTHER_DTYPE = [
    lambda ints: ints.add(ints, alpha=0.5),
    lambda x: x - True,
    lambda mask: mask.abs(),
    lambda mask: mask.relu(),
    lambda mask: mask << mask,
    lambda ints: ints.frac(),
    lambda ints: ints.round(decimals=-1),
    lambda ints: ints.hypot(ints),
    lambda ints: F.dropout(ints),
    lambda x: x.lerp(x, x.double()),
    lambda x: x.double().norm(dtype=torch.float32),
    lambda ints, rows, double: ints.index_put((rows,), double),
    lambda x, rows: x.take(rows.int()),
    lambda x, rows: F.multi_margin_loss(x, rows.int()),
    lambda x: F.layer_norm(x.half(), (4,), x[0], x[0].half()),
    lambda x, double: x.__setitem__(double > 0, double),
    lambda x, mask, double: x.index_put_((mask,), double, accumulate=True),
    lambda wide: wide + 1,
    lambda ints: F.avg_pool1d(ints.int(), 2),
    lambda half: torch.special.erfcx(half),
]
MISFITTING = [
    lambda x: x.clamp(0.1, x),
    lambda x, double: x.clamp(0.1, double.requires_grad_()),
    lambda x: x.clamp(x[0, :1], 2),
    lambda x: x.fill_(x[0, :1]),
    lambda x: F.linear(x[:1], x, x[:, :3]),
    lambda x: F.soft_margin_loss(x[0], x),
    lambda x: F.batch_norm(x, x[0].clone(), None, training=True),
    lambda x: x.renorm(2, 0, -1),
    lambda image: F.max_pool2d(image, 3, 1, 2, 2),
    lambda x: torch.asarray(x, dtype=torch.half, copy=False),
    lambda x: x.sum(True),
    lambda x: x.view(True, 12),
    lambda x: x.sum(0, 1),
    lambda x: x.sum(keepdim=True),
    lambda x, rows: x.unsqueeze(rows[:1]),
    lambda x: x.add(x, alpha=x[0, :1]),
]
REFUSED = [
    (lambda x: x.to(0), "only strided tensors on the CPU"),
    (lambda x: x.to(1.5), "expected a dtype, a device or a tensor"),
    (lambda x: torch.complex(x, x).view(torch.float32), "cannot take a real dtype"),
    (lambda x: torch.complex(x, x).sum(dtype=torch.float32), "cannot take a real dtype"),
    (lambda x, rows: F.embedding_bag(rows, x, rows[1:], include_last_offset=True), "the last offset must be"),
    (lambda x, rows: F.embedding_bag(rows, x, rows[[1, 0, 2]]), "offsets must not decrease"),
]


def arguments_of(case):
    return tuple(ARGUMENTS[name].clone() for name in inspect.signature(case).parameters)


def line_of(case):
    return f"line {case.__code__.co_firstlineno}" if callable(case) else ""


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", ROUNDED_TO_HALF + PROMOTED + AT_THE_LIMITS, ids=line_of)
def test_results(case):
    assert raised_by(case, *arguments_of(case)) is None
    agrees(case, arguments_of(case))


@pytest.mark.parametrize("case", OVERFLOWING + OF_ANOTHER_DTYPE + MISFITTING + OVERLAPPING, ids=line_of)
def test_what_eager_rejects_is_rejected(case):
    assert raised_by(case, *arguments_of(case)) is not None
    agrees(case, arguments_of(case))


@pytest.mark.parametrize("case, message", REFUSED, ids=line_of)
def test_what_would_differ_from_eager_is_refused(case, message):
    with pytest.raises(RuntimeError, match=message):
        ts.script(case)(*arguments_of(case))


def test_numbers_that_are_known_only_at_run_time():
    def store(x, number):
        x[0] = number
        return x.clamp(max=number), x == number

    agrees(store, *[(ARGUMENTS["octets"], number) for number in (1, 2, 255, 256, -3)])
    agrees(store, *[(ARGUMENTS["half"], number) for number in (1.0, 0.2, 0.1, inf, nan)])


@pytest.mark.parametrize("case", LAID_OUT, ids=line_of)
def test_strides_are_eagers(case):
    got, want = ts.script(case)(*arguments_of(case)), case(*arguments_of(case))
    assert_close(got, want)
    assert [tensor.stride() for tensor in got] == [tensor.stride() for tensor in want]


def test_operands_that_share_memory_and_are_allowed_to():
    def program(x, mask):
        x += x
        x[0] += x[1]
        x[:, 0] *= x[:, 1]
        x[:] = x[1]
        x[None][0] = x
        x[mask] = x[0, 0]
        x.masked_fill_(~mask, x[0, 1])
        mask[mask] = False
        return x.fill_(x[1, 1])

    agrees(program, arguments_of(program))


def test_an_overlap_that_shows_only_at_run_time():
    def shift(x, start):
        x[start : start + 2] += x[1:3]

    agrees(shift, *[(torch.arange(6.0), start) for start in (3, 4, 1, 2, 0)])
    add, x = ts.script(lambda a, b: a.add_(b)), torch.ones(8)
    assert add(x[:4], x[4:]).tolist() == [2] * 4 and add(x[:4], x[:4]).tolist() == [4] * 4
    for pair in ((x[1:5], x[:4]), (x[:4], x[3:7])):
        with pytest.raises(RuntimeError, match="refer to a single memory location"):
            add(*pair)


def test_bicubic_sampling_rounds_its_weights_to_half_precision():
    image = ARGUMENTS["image"].bfloat16()
    agrees(lambda x: F.grid_sample(x, x[..., :2], "bicubic", align_corners=False), (image,), tolerance=6e-3)


def test_a_tensor_that_stands_for_a_number_keeps_its_gradient():
    x, value = ARGUMENTS["x"], torch.tensor(0.5, requires_grad=True)
    fill = ts.script(lambda x, rows, value: (x.masked_fill(x > 0, value), x.index_fill(0, rows, value)))
    assert [result.requires_grad for result in fill(x, ARGUMENTS["rows"], value)] == [True, True]
    with pytest.raises(TypeError, match="'negative_slope' must be a number, not a tensor that requires grad"):
        ts.script(lambda x, slope: F.leaky_relu(x, slope))(x, value)
